apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {plural: apps, singular: app, kind: App}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image, defaults]
              properties:
                image: {type: string}
                replicas: {type: integer, minimum: 0, default: 1}
                port: {type: integer, description: "With a port, the App gets a Service."}
                defaults: {type: string, description: The ConfigMap that holds the default settings.}
                settings: {type: object, additionalProperties: {type: string}}
            status:
              type: object
              properties:
                readyReplicas: {type: integer}
