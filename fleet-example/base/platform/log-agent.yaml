apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: log-agent
spec:
  selector:
    matchLabels: {app: log-agent}
  template:
    metadata:
      labels: {app: log-agent}
    spec:
      serviceAccountName: log-agent
      priorityClassName: platform
      containers:
        - name: agent
          image: ${fleet.vars.REGISTRY}/mirror/fluent-bit:4.0.3
          volumeMounts:
            - {name: config, mountPath: /fluent-bit/etc}
      volumes:
        - name: config
          configMap: {name: log-agent}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: log-agent
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: log-agent
data:
  # ${HOSTNAME} is Fluent Bit's own variable, and is left alone.
  fluent-bit.conf: |
    [FILTER]
        Name   record_modifier
        Match  *
        Record cluster ${fleet.cluster}
        Record node    ${HOSTNAME}
