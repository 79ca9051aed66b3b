# Without issuerRef, the chart makes a self-signed Issuer.
tls:
  source: certManager
  issuerRef: {kind: Issuer, name: hookop-ca}
