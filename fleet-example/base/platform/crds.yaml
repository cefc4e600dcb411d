apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topics.queue.example.com
spec:
  group: queue.example.com
  scope: Namespaced
  names: {kind: Topic, plural: topics}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                partitions: {type: integer, minimum: 1}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                phase: {type: string}
                readyReplicas: {type: integer}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: consumers.queue.example.com
spec:
  group: queue.example.com
  scope: Namespaced
  names: {kind: Consumer, plural: consumers}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                topic: {type: string}
                replicas: {type: integer}
                paused: {type: boolean}
                pools:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                phase: {type: string}
                readyReplicas: {type: integer}
