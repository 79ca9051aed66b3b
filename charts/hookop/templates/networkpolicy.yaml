{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "hookop.metadata" (list . (include "hookop.name" .)) }}
spec:
  podSelector:
    matchLabels: {{- include "hookop.selector" (list . "operator") | nindent 6 }}
  # Where handlers need to go is not for the chart to know.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: https}]
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels: {{- include "hookop.selector" (list $ "watch") | nindent 14 }}
      {{- end }}
{{- end }}
