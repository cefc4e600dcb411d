resources: [../base]
sortOptions: {order: fifo}
patches:
  - patch: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: web, image: "web:2"}]}}}}
