{{- if (.Values.dashboard).enabled }}
{{- $values := .Values.dashboard }}
{{- $series := include "hookop.series" . }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- $y := 0 }}
{{- range $row := (.Files.Get "files/dashboard.yaml" | fromYaml).rows }}
  {{- $place := dict "x" 0 "y" $y "w" 24 "h" 1 }}
  {{- $panels = append $panels (dict "id" (add1 (len $panels)) "type" "row" "title" $row.title "gridPos" $place) }}
  {{- $type := $row.type | default "timeseries" }}
  {{- $width := div 24 (len $row.panels) }}
  {{- $height := ternary 4 8 (eq $type "stat") }}
  {{- range $column, $each := $row.panels }}
    {{- $targets := list }}
    {{- range $legend, $query := $each.queries }}
      {{- $target := dict "refId" (printf "Q%d" (len $targets)) "legendFormat" $legend "expr" (replace "$series" $series $query) }}
      {{- /* A stat of a range would go on showing the last value of a leader that has gone. */}}
      {{- $targets = append $targets (merge $target (dict "instant" (eq $type "stat") "range" (ne $type "stat"))) }}
    {{- end }}
    {{- $steps := list (dict "color" (ternary "red" "text" (hasKey $each "below")) "value" nil) }}
    {{- if hasKey $each "below" }}{{ $steps = append $steps (dict "color" "green" "value" $each.below) }}{{ end }}
    {{- if hasKey $each "above" }}{{ $steps = append $steps (dict "color" "red" "value" (add1 $each.above)) }}{{ end }}
    {{- $defaults := dict "unit" ($each.unit | default "short") "min" 0 "thresholds" (dict "mode" "absolute" "steps" $steps) }}
    {{- $panel := dict "id" (add1 (len $panels)) "type" $type "datasource" $source "targets" $targets }}
    {{- $_ := set $panel "gridPos" (dict "x" (mul $column $width) "y" (add1 $y) "w" $width "h" $height) }}
    {{- $_ := set $panel "fieldConfig" (dict "defaults" $defaults "overrides" list) }}
    {{- $panels = append $panels (merge $panel (pick $each "title" "description")) }}
  {{- end }}
  {{- $y = add $y 1 $height }}
{{- end }}
{{- $resources := printf "label_values(controller_runtime_reconcile_total{%s}, controller)" $series }}
{{- $variables := list
  (dict "name" "datasource" "label" "Data source" "type" "datasource" "query" "prometheus")
  (dict "name" "resource" "label" "Resource" "type" "query" "datasource" $source "query" $resources "refresh" 2
    "multi" true "includeAll" true "allValue" ".*" "current" (dict "text" "All" "value" "$__all")) }}
{{- $uid := printf "hookop-%s" (printf "%s/%s" .Release.Namespace .Release.Name | sha256sum | trunc 16) }}
{{- $dashboard := dict "uid" $uid "title" (printf "hookop: %s/%s" .Release.Namespace .Release.Name) "tags" (list "hookop")
  "schemaVersion" 39 "graphTooltip" 1 "refresh" "1m" "time" (dict "from" "now-3h" "to" "now")
  "templating" (dict "list" $variables) "panels" $panels }}
{{- /* Releases of one name in several namespaces may share the sidecar's namespace, and do share its folder. */}}
{{- $name := printf "%s-%s-dashboard" (include "hookop.name" .) .Release.Namespace -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name | quote }}
  namespace: {{ $values.namespace | default .Release.Namespace | quote }}
  labels: {{- include "hookop.labels" . | nindent 4 }}
    {{- with $values.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ $uid }}.json: | {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
