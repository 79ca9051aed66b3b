tls:
  source: secret
  secretName: operator-tls
