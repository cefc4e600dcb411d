apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: {team: shop}
spec:
  selector:
    matchLabels: &labels {app: web}
  template:
    metadata: {labels: *labels}
    spec:
      affinity: {}
      containers:
        - name: web
          image: web:1
          args: [$(SERVICE), "${HOME}", yes, "0755", "<a&b>"]
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: token}}]
        - {name: sidecar, image: sidecar:1}
---
apiVersion: example.com/v1
kind: Thing
metadata: {name: thing}
spec:
  big: 9007199254740993
  ratio: 0.5
  day: 2024-01-01
  nothing: null
  parts: [{name: a, size: 1}, {name: b, size: 2}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: local
  annotations: {config.kubernetes.io/local-config: "true"}
