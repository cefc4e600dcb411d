resources: [../base]
openapi: {path: schema.json}
patches:
  - patch: |
      {apiVersion: example.com/v1, kind: Thing, metadata: {name: thing}, spec: {parts: [{name: b, size: 3}]}}
