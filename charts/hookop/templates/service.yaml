apiVersion: v1
kind: Service
{{ include "hookop.metadata" (list . (include "hookop.name" .)) }}
spec:
  selector: {{- include "hookop.selector" (list . "operator") | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https, appProtocol: https}
