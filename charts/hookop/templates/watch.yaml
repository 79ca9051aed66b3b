{{- if and .Values.split.enabled .Values.split.watch }}
{{- $selector := include "hookop.selector" (list . "watch") -}}
apiVersion: apps/v1
kind: Deployment
{{ include "hookop.metadata" (list . (printf "%s-watch" (include "hookop.name" .))) }}
spec:
  replicas: {{ min 1 .Values.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # It learns what to watch when it starts.
        checksum/operator: {{ print (include "hookop.arguments" .) .Values.handlers.source | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "hookop.pod" . | nindent 6 }}
      containers:
        - name: watch
          {{- include "hookop.container" . | nindent 10 }}
          args:
            - watch
            - --reconcile-url=https://{{ include "hookop.host" . }}:{{ .Values.service.port }}
            - --reconcile-token-file=/var/run/secrets/kubernetes.io/serviceaccount/token
            - --reconcile-ca-file=/etc/hookop/tls/ca.crt
            - --listen=:9443
            - --log-format={{ .Values.logFormat }}
          {{- with include "hookop.tracingEnv" . | fromYamlArray }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "hookop.probed" . | nindent 10 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/hookop/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "hookop.tlsSecret" . | quote }}
            # The operator may have yet to fill it in.
            optional: true
            items: [{key: ca.crt, path: ca.crt}]
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
{{ include "hookop.metadata" (list . (printf "%s-watch" (include "hookop.name" .))) }}
spec:
  clusterIP: None
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: watch, port: 9443, targetPort: https, appProtocol: https}
{{- end }}
{{- end }}
