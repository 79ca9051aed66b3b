apiVersion: postgres.example.com/v1
kind: Database
metadata:
  name: orders
spec:
  image: shop:1.0
  migrate: [shop, migrate]
---
apiVersion: postgres.example.com/v1
kind: Grant
metadata:
  name: reports
spec:
  database: orders
  role: analyst
