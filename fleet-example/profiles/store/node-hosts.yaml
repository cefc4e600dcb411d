# Image pulls use the node's own /etc/hosts, and never see hostAliases.
apiVersion: fleetloop.dev/v1alpha1
kind: NodeHosts
metadata:
  name: registry
spec:
  entries: |
    ${fleet.vars.REGISTRY_IP} harbor.store.example.com
