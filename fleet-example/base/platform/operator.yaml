apiVersion: apps/v1
kind: Deployment
metadata:
  name: queue-operator
spec:
  replicas: 1
  selector:
    matchLabels: {app: queue-operator}
  template:
    metadata:
      labels: {app: queue-operator}
    spec:
      serviceAccountName: queue-operator
      priorityClassName: platform
      containers:
        - name: queue-operator
          image: ${fleet.vars.REGISTRY}/platform/queue-operator:0.8.1
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: queue-operator
---
apiVersion: v1
kind: Service
metadata:
  name: queue-operator
spec:
  selector: {app: queue-operator}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: queue-operator
rules:
  - {apiGroups: [queue.example.com], resources: [topics, topics/status, consumers, consumers/status], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: queue-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: queue-operator}
subjects:
  - {kind: ServiceAccount, name: queue-operator}
