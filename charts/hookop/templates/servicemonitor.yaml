{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "hookop.metadata" (list . (include "hookop.name" .)) }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hookop
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      tlsConfig:
        serverName: {{ include "hookop.host" . }}
        ca:
          secret: {name: {{ include "hookop.tlsSecret" . | quote }}, key: ca.crt}
    {{- if and .Values.split.enabled .Values.split.watch }}
    - port: watch
      scheme: https
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      # The loop's certificate lasts no longer than its process. Nothing is sent to it, and its metrics are open.
      tlsConfig: {insecureSkipVerify: true}
    {{- end }}
{{- end }}
