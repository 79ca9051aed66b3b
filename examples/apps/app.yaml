apiVersion: v1
kind: ConfigMap
metadata:
  name: defaults
data:
  LOG_LEVEL: info
  REGION: north
---
apiVersion: example.com/v1
kind: App
metadata:
  name: shop
spec:
  image: shop:1.0
  replicas: 2
  port: 8080
  defaults: defaults
  settings:
    LOG_LEVEL: debug
