apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.postgres.example.com
spec:
  group: postgres.example.com
  scope: Namespaced
  names: {plural: databases, singular: database, kind: Database, shortNames: [pgdb]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Database, type: string, jsonPath: .status.provision.database}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}  # it becomes a label's value
            spec:
              type: object
              required: [image, migrate]
              properties:
                image: {type: string, description: The application. It finds its database in libpq's PG* variables.}
                migrate: {type: array, minItems: 1, items: {type: string}, description: The migration's command.}
                replicas: {type: integer, minimum: 0, default: 1}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default: {observedGeneration: -1}  # in progress until the operator has seen it
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: grants.postgres.example.com
spec:
  group: postgres.example.com
  scope: Namespaced
  names: {plural: grants, singular: grant, kind: Grant}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [database, role]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: a Grant cannot be changed; make another}
              properties:
                database: {type: string, minLength: 1, maxLength: 63, description: A Database in this namespace.}
                role:
                  type: string
                  description: A role on the server, which may then read the tables in the schema public.
                  minLength: 1
                  maxLength: 63
                  x-kubernetes-validations:
                    - {rule: size(bytes(self)) <= 63, message: PostgreSQL would cut a name of over 63 bytes short}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default: {observedGeneration: -1}
