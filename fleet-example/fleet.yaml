apiVersion: fleetloop.dev/v1alpha1
kind: Fleet
metadata:
  name: fleet
spec:
  resync: "@every 1h"
  # Merged in order, beneath each cluster's own spec.
  clusterDefaults:
    - spec:
        vars:
          REGISTRY: registry.example.com
          LOG_LEVEL: info
          API_REPLICAS: 2
    - selector:
        matchLabels: {env: staging}
      spec:
        vars:
          LOG_LEVEL: debug
          API_REPLICAS: 1
    - selector:
        matchLabels: {site: store}
      spec:
        vars:
          REGISTRY: harbor.store.example.com
  prune:
    maxObjects: 10
    maxPercent: 25
