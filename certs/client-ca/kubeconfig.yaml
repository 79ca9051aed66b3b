# The certificate that the API server presents. A user's name is the webhook's host: RELEASE.NAMESPACE.svc, or "*".
apiVersion: v1
kind: Config
users:
  - name: "*"
    user:
      client-certificate: /etc/kubernetes/webhooks/tls.crt
      client-key: /etc/kubernetes/webhooks/tls.key
