# The manifest tolerates every taint, which would let etcd onto the tills.
apiVersion: fleetloop.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: etcd-stays-off-the-tills
spec:
  target: {kind: StatefulSet, name: etcd}
  tolerations:
    replace:
      - {key: dedicated, operator: Equal, value: etcd, effect: NoSchedule}
  replicas: 1
---
# A store has no DNS while it is offline.
apiVersion: fleetloop.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: pods-find-the-local-registry
spec:
  podSpecPaths: ["spec.pools[*].template.spec"]
  hostAliases:
    - ip: ${fleet.vars.REGISTRY_IP}
      hostnames: [harbor.store.example.com]
