apiVersion: queue.example.com/v1
kind: Topic
metadata:
  name: orders
spec:
  partitions: 12
---
apiVersion: queue.example.com/v1
kind: Consumer
metadata:
  name: orders
spec:
  topic: orders
  replicas: 2
  paused: false # the operator sets this during a rebalance; see base/platform/rules.yaml
  pools:
    - name: checkout
      template:
        spec:
          serviceAccountName: orders
          containers:
            - name: worker
              image: worker
              args: [--queue=checkout]
              envFrom:
                - configMapRef: {name: orders}
              resources:
                requests: {cpu: 250m, memory: 256Mi}
    - name: refunds
      template:
        spec:
          serviceAccountName: orders
          containers:
            - name: worker
              image: worker
              args: [--queue=refunds]
              envFrom:
                - configMapRef: {name: orders}
              resources:
                requests: {cpu: 250m, memory: 256Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: orders
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders
data:
  BATCH_SIZE: "50"
