# The operator runs on the control-plane node, which is tainted against everything else.
apiVersion: fleetloop.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: operator-runs-on-the-cloud-node
spec:
  target: {kind: Deployment, name: queue-operator}
  tolerations:
    add:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  nodeSelector: {pool: cloud}
---
apiVersion: fleetloop.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: consumers-use-spot-nodes
spec:
  target: {group: queue.example.com, kind: Consumer}
  podSpecPaths: ["spec.pools[*].template.spec"]
  tolerations:
    add:
      - {key: spot, operator: Exists, effect: NoSchedule}
  replicas: 6 # through the kind's ReviseReplica rule
