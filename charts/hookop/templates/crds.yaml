{{- range $given := .Values.crds }}
{{- $spec := deepCopy $given.spec }}
{{- /* With one version left it is never called, but a server-side apply cannot remove it: the operator owns its CA. */}}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $given.metadata.name }}
{{- if and $.Values.webhook.enabled (eq (len ($spec.versions | default list)) 1) (dig "spec" "conversion" "webhook" "" $live) }}
{{- $_ := set $spec "conversion" (dict "strategy" "Webhook" "webhook" (dict "conversionReviewVersions" (list "v1"))) }}
{{- end }}
{{- if eq (dig "conversion" "strategy" "" $spec) "Webhook" }}
{{- if not $.Values.webhook.enabled }}
{{- fail (printf "%s converts between its versions, which needs webhook.enabled" $given.metadata.name) }}
{{- end }}
{{- /* The operator adds its CA, which an upgrade leaves alone because the chart never sets it. */}}
{{- $service := dict "namespace" $.Release.Namespace "name" (include "hookop.name" $) "port" $.Values.service.port "path" "/convert" }}
{{- $_ := set $spec.conversion.webhook "clientConfig" (dict "service" $service) }}
{{- end }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ quote $given.metadata.name }}
  labels: {{- merge (include "hookop.labels" $ | fromYaml) ($given.metadata.labels | default dict) | toJson | nindent 4 }}
  # Deleting a CRD deletes all its objects, so an uninstall leaves it.
  annotations: {{- merge (dict "helm.sh/resource-policy" "keep") ($given.metadata.annotations | default dict) | toJson | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
