{{- if (.Values.prometheusRule).enabled }}
{{- $values := .Values.prometheusRule }}
{{- $alerts := tpl (.Files.Get "files/alerts.yaml") . | fromYaml }}
{{- with $alerts.Error }}{{ fail . }}{{ end }}
{{- range $values.disabled }}
{{- if not (hasKey $alerts .) }}{{ fail (printf "prometheusRule.disabled: there is no alert %s" .) }}{{ end }}
{{- end }}
{{- $disabled := $values.disabled | default list }}
{{- if not (and .Values.replicas .Values.split.enabled .Values.split.watch) }}
{{- $disabled = append $disabled "HookopLoopNoLeader" }}
{{- end }}
{{- if not (include "hookop.sharded" .) }}{{ $disabled = append $disabled "HookopShardNotHeld" }}{{ end }}
{{- if not .Values.replicas }}{{ $disabled = append $disabled "HookopNoLeader" }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "hookop.metadata" (list . (include "hookop.name" .)) }}
    {{- with $values.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: {{ include "hookop.manager" . }}
      rules:
        {{- range $name, $alert := $alerts }}
        {{- if not (has $name $disabled) }}
        {{- $labels := dict "severity" $alert.severity "namespace" $.Release.Namespace "operator" $.Values.operatorName }}
        - alert: {{ $name }}
          expr: {{ $alert.expr | replace "$series" (include "hookop.series" $) | quote }}
          {{- with $alert.for }}
          for: {{ . }}
          {{- end }}
          labels: {{- mergeOverwrite $labels ($values.alertLabels | default dict) | toYaml | nindent 12 }}
          annotations:
            {{- range $key, $text := pick $alert "summary" "description" }}
            {{ $key }}: {{ $text | replace "[[" "{{" | replace "]]" "}}" | quote }}
            {{- end }}
        {{- end }}
        {{- end }}
{{- end }}
