apiVersion: fleetloop.dev/v1alpha1
kind: Cluster
metadata:
  name: staging
  labels: {env: staging, region: eu}
spec:
  vars:
    DOMAIN: staging.shop.example.com
