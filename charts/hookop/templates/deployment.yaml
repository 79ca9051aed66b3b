{{- $name := include "hookop.name" . }}
{{- $selector := include "hookop.selector" (list . "operator") }}
{{- $configMap := ternary .Values.handlers.configMap (printf "%s-handlers" $name) (empty .Values.handlers.source) }}
{{- /* Each is mounted at /etc/hookop/KEY. */}}
{{- $mounted := dict }}
{{- with $configMap }}{{ $_ := set $mounted "handlers" (dict "configMap" (dict "name" .)) }}{{ end }}
{{- with .Values.tls.clientCaConfigMap }}{{ $_ := set $mounted "clients" (dict "configMap" (dict "name" .)) }}{{ end }}
{{- with .Values.split.tokenSecret }}{{ $_ := set $mounted "reconcile" (dict "secret" (dict "secretName" .)) }}{{ end }}
{{- if ne .Values.tls.source "generated" }}
{{- $_ := set $mounted "tls" (dict "secret" (dict "secretName" (include "hookop.tlsSecret" .))) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "hookop.metadata" (list . $name) }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/handlers: {{ sha256sum .Values.handlers.source | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "hookop.pod" . | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}{{ toYaml . | nindent 8 }}{{ else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
        {{- end }}
      containers:
        - name: operator
          {{- include "hookop.container" . | nindent 10 }}
          args: {{- include "hookop.arguments" . | nindent 12 }}
          {{- if $configMap }}
          workingDir: /etc/hookop/handlers
          {{- end }}
          {{- with concat (include "hookop.tracingEnv" . | fromYamlArray) (.Values.env | default list) }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "hookop.probed" . | nindent 10 }}
          lifecycle:
            # Reviews keep coming until every node has seen the pod leave the Service.
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $key, $_ := $mounted }}
            - {name: {{ $key }}, mountPath: /etc/hookop/{{ $key }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $key, $source := $mounted }}
        - {{ merge (dict "name" $key) $source | toJson }}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- with .Values.handlers.source }}
---
apiVersion: v1
kind: ConfigMap
{{ include "hookop.metadata" (list $ $configMap) }}
data:
  handlers.py: {{ toJson . }}
{{- end }}
