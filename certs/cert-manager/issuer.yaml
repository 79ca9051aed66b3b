# A CA that outlives its certificates, for the operator's namespace. Any Issuer that fills in ca.crt does as well.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: hookop-root
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: hookop-ca
spec:
  isCA: true
  commonName: hookop CA
  duration: 87600h
  secretName: hookop-ca
  privateKey: {algorithm: ECDSA}
  issuerRef: {kind: Issuer, name: hookop-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: hookop-ca
spec:
  ca: {secretName: hookop-ca}
