namespace: shop
namePrefix: eu-
resources: [../base]
components: [../component]
labels: [{pairs: {region: eu}, includeSelectors: true}]
commonAnnotations: {owner: platform}
images: [{name: sidecar, newTag: "2"}]
replicas: [{name: web, count: 3}]
patches:
  - patch: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: web, image: "web:2"}]}}}}
  - target: {kind: Service}
    patch: '[{"op": "add", "path": "/metadata/annotations/exposed", "value": "true"}]'
replacements:
  - source: {kind: Service, fieldPath: metadata.name}
    targets: [{select: {kind: Thing}, fieldPaths: [spec.service], options: {create: true}}]
