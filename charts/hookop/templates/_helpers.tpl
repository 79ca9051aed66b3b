{{/* Short enough for a suffix, within a label's 63 characters. A Service's name must start with a letter. */}}
{{- define "hookop.name" -}}
{{ regexReplaceAll "^([0-9])" .Release.Name "hookop-${1}" | replace "." "-" | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* What the operator calls its Lease and its webhook configurations. */}}
{{- define "hookop.manager" -}}
hookop-{{ .Values.operatorName }}
{{- end }}

{{- define "hookop.host" -}}
{{ include "hookop.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "hookop.account" -}}
{{ .Values.serviceAccount.name | default (include "hookop.name" .) }}
{{- end }}

{{- define "hookop.tlsSecret" -}}
{{- if eq .Values.tls.source "secret" -}}
{{ required "tls.source=secret needs tls.secretName" .Values.tls.secretName }}
{{- else if .Values.tls.secretName -}}
{{ fail "tls.secretName needs tls.source=secret" }}
{{- else if eq .Values.tls.source "certManager" -}}
{{ include "hookop.manager" . }}-certificate
{{- else -}}
{{ include "hookop.manager" . }}-tls
{{- end }}
{{- end }}

{{- define "hookop.labels" -}}
app.kubernetes.io/name: hookop
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "hookop.selector" -}}
app.kubernetes.io/name: hookop
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ name), for an object in the release's namespace. */}}
{{- define "hookop.metadata" -}}
metadata:
  name: {{ last . | quote }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels: {{- include "hookop.labels" (first .) | nindent 4 }}
{{- end }}

{{/* What the operator's pods and the watch loop's have in common. */}}
{{- define "hookop.pod" -}}
serviceAccountName: {{ include "hookop.account" . | quote }}
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
{{- $security := deepCopy (.Values.podSecurityContext | default dict) }}
{{- /* OpenShift gives each namespace a range of ids, and refuses the image's. Any other id is somebody's choice. */}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- range $key := list "runAsUser" "runAsGroup" }}
{{- if eq (get $security $key | int64) 65532 }}{{ $_ := unset $security $key }}{{ end }}
{{- end }}
{{- end }}
securityContext: {{- toYaml $security | nindent 2 }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "hookop.container" -}}
{{- $image := .Values.image }}
{{- $repository := required "Set image.repository to an image that has hookop in it" $image.repository }}
{{- $tag := ternary $image.tag (int64 $image.tag | toString) (kindIs "string" $image.tag) | default .Chart.AppVersion -}}
image: {{ ternary (printf "%s:%s" $repository $tag) (printf "%s@%s" $repository $image.digest) (empty $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
command: [hookop]
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* The operator's arguments, as a YAML list. */}}
{{- define "hookop.arguments" -}}
{{- $handlers := .Values.handlers }}
{{- if and $handlers.source $handlers.configMap }}
{{- fail "Give handlers.source or handlers.configMap, not both" }}
{{- end }}
{{- if and (include "hookop.sharded" .) .Values.split.enabled }}
{{- fail "Give shards or split.enabled, not both" }}
{{- end }}
{{- if and $handlers.kopf .Values.split.enabled }}
{{- fail "Give handlers.kopf or split.enabled, not both" }}
{{- end }}
{{- if not (or $handlers.source $handlers.files $handlers.modules) }}
{{- required "Name your handlers in handlers.files, handlers.modules or handlers.source" "" }}
{{- end -}}
- {{ ternary "serve" "run" .Values.split.enabled }}
{{- if $handlers.kopf }}
- --kopf
{{- end }}
{{- range ternary $handlers.files (list "handlers.py") (empty $handlers.source) }}
- {{ quote . }}
{{- end }}
{{- range $handlers.modules }}
- {{ printf "--module=%s" . | quote }}
{{- end }}
{{- range .Values.namespaces }}
- {{ printf "--namespace=%s" . | quote }}
{{- end }}
- --name={{ .Values.operatorName }}
- --listen=:9443
- --lease-duration={{ .Values.leaseDurationSeconds }}
{{- if include "hookop.sharded" . }}
- --shards={{ int .Values.shards }}
{{- end }}
- --log-format={{ .Values.logFormat }}
{{- if .Values.webhook.enabled }}
- --webhook-service={{ .Release.Namespace }}/{{ include "hookop.name" . }}:{{ .Values.service.port }}
- --failure-policy={{ .Values.webhook.failurePolicy }}
{{- if .Values.webhook.systemNamespaces }}
- --stamp-system-namespaces
{{- end }}
{{- else }}
- --no-webhook
{{- end }}
{{- if eq .Values.tls.source "generated" }}
- --tls-secret={{ include "hookop.tlsSecret" . }}
- --tls-host={{ include "hookop.host" . }}
{{- else }}
- --tls-dir=/etc/hookop/tls
{{- end }}
{{- if .Values.tls.clientCaConfigMap }}
- --client-ca=/etc/hookop/clients/ca.crt
{{- end }}
{{- if .Values.split.tokenSecret }}
- --reconcile-token-file=/etc/hookop/reconcile/token
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The port of a container that listens on 9443, and its probes. */}}
{{- define "hookop.probed" -}}
ports:
  - {name: https, containerPort: 9443}
startupProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: https, scheme: HTTPS}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{/* For both containers, as a YAML list. The endpoint comes last, so that it can refer to the others as $(NAME). */}}
{{- define "hookop.tracingEnv" -}}
{{- $tracing := .Values.tracing | default dict }}
{{- $env := $tracing.env | default list }}
{{- with $tracing.endpoint }}{{ $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_ENDPOINT" "value" .) }}{{ end }}
{{- toYaml $env }}
{{- end }}

{{/* PromQL matchers for this release's series. A ServiceMonitor names each job after its Service. */}}
{{- define "hookop.series" -}}
{{- $name := include "hookop.name" . }}
{{- $jobs := ternary (printf "%s|%s-watch" $name $name) $name (and .Values.split.enabled .Values.split.watch) }}
{{- .Values.metricsSelector | default (printf "namespace=%q, job=~%q" .Release.Namespace $jobs) }}
{{- end }}

{{- define "hookop.sharded" }}{{ if gt (int (.Values.shards | default 1)) 1 }}true{{ end }}{{ end }}
