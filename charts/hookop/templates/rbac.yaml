{{- /* Takes (list $ name namespace rules); with no namespace it is cluster-wide. */}}
{{- define "hookop.grant" }}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}{{ $rules := index . 3 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "hookop.labels" $root | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "hookop.account" $root | quote }}
    namespace: {{ quote $root.Release.Namespace }}
{{- else }}
rules: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "hookop.ownRules" }}
{{- $manager := include "hookop.manager" . }}
# Creation cannot be limited by name. The webhook is checked with a dry run of it.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $manager }}{{ if .Values.split.enabled }}, {{ $manager }}-watch{{ end }}]
  # Sharded replicas patch it, also during an upgrade that ends the sharding.
  verbs: [get, update, patch]
{{- if .Values.shards }}
# Of every possible shard, since replicas with another number go on during an upgrade.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ range until 256 }}{{ if . }}, {{ end }}{{ $manager }}.shard-{{ . }}{{ end }}]
  verbs: [get, update]
{{- end }}
{{- if eq .Values.tls.source "generated" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "hookop.tlsSecret" . }}], verbs: [get, update]}
{{- end }}
{{- end }}

{{- define "hookop.clusterRules" }}
# To check the callers of the REST API.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if .Values.webhook.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "hookop.manager" . }}]
  verbs: [get, update]
{{- end }}
{{- if and .Values.split.enabled .Values.split.watch }}
- {nonResourceURLs: [/reconcile, /customize, /watches], verbs: [get, post]}
{{- end }}
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "hookop.metadata" (list . (include "hookop.account" .)) }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $manager := include "hookop.manager" . }}
{{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create" "patch") }}
{{- $watched := concat .Values.rbac.rules .Values.rbac.extraRules (list $events) }}
{{- $everywhere := concat (include "hookop.clusterRules" . | fromYamlArray) .Values.rbac.clusterRules }}
{{- if and .Values.namespaces (not (regexMatch "[*?\\[!,]" (join " " .Values.namespaces))) }}
{{- range uniq .Values.namespaces }}
{{- include "hookop.grant" (list $ (printf "%s:watched" $manager) . $watched) }}
{{- end }}
{{- else }}
{{- $everywhere = concat $everywhere $watched }}
{{- end }}
{{- range $namespace, $rules := .Values.rbac.namespaceRules }}
{{- include "hookop.grant" (list $ (printf "%s:needed" $manager) $namespace $rules) }}
{{- end }}
{{- include "hookop.grant" (list . $manager "" $everywhere) }}
{{- include "hookop.grant" (list . $manager .Release.Namespace (include "hookop.ownRules" . | fromYamlArray)) }}
{{- end }}
