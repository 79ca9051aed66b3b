{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "hookop.metadata" (list . (include "hookop.name" .)) }}
spec:
  maxUnavailable: 1
  # A broken operator must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hookop.selector" (list . "operator") | nindent 6 }}
{{- end }}
