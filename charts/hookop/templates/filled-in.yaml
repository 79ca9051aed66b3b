{{- /*
The operator fills these in. Made here, they go with the release, and the operator needs no right to create their
like. An upgrade leaves their content alone, because the chart never sets it.
*/}}
{{- $manager := include "hookop.manager" . -}}
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "hookop.metadata" (list . $manager) }}
{{- if and .Values.split.enabled .Values.split.watch }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "hookop.metadata" (list . (printf "%s-watch" $manager)) }}
{{- end }}
{{- if eq .Values.tls.source "generated" }}
---
apiVersion: v1
kind: Secret
{{ include "hookop.metadata" (list . (include "hookop.tlsSecret" .)) }}
{{- end }}
{{- if .Values.webhook.enabled }}
{{- range list "Mutating" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: {{ $manager }}
  labels: {{- include "hookop.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
