{{- if eq .Values.tls.source "certManager" }}
{{- $name := include "hookop.name" . -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "hookop.metadata" (list . $name) }}
spec:
  secretName: {{ include "hookop.tlsSecret" . }}
  subject:
    organizations: [hookop]
  dnsNames: [{{ include "hookop.host" . }}]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  usages: [digital signature, server auth]
  issuerRef: {{ .Values.tls.issuerRef | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- if not .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "hookop.metadata" (list . $name) }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
