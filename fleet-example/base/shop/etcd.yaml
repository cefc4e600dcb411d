apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  annotations:
    fleetloop.dev/prune: disabled # it holds the baskets; removing this file must not delete it
spec:
  serviceName: etcd
  replicas: 3
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      tolerations:
        - operator: Exists # as many upstream manifests have it
      containers:
        - name: etcd
          image: ${fleet.vars.REGISTRY}/mirror/etcd:3.6.5
          ports:
            - {name: client, containerPort: 2379}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  clusterIP: None
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379, targetPort: client}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: etcd}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcd
spec:
  podSelector:
    matchLabels: {app: etcd}
  ingress:
    - from:
        - podSelector: {matchLabels: {app: api}}
