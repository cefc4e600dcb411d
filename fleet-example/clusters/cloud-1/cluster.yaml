apiVersion: fleetloop.dev/v1alpha1
kind: Cluster
metadata:
  name: cloud-1
  labels: {env: prod, region: eu}
spec:
  vars:
    DOMAIN: shop.example.com
    API_REPLICAS: 4
