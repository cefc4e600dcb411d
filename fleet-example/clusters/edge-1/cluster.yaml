apiVersion: fleetloop.dev/v1alpha1
kind: Cluster
metadata:
  name: edge-1
  labels: {env: prod, region: eu, site: store}
spec:
  # Every store shares this overlay, and so its build. A new store is one file like this.
  overlay: ../../profiles/store
  connection:
    proxyURL: http://gateway.example.com:3128
    proxyHeader: {X-Site: edge-1}
    proxySecret: store-gateway # proxies/store-gateway/ in --secrets-dir
  vars:
    STORE: 0042
    DOMAIN: store-0042.shop.example.com
    REGISTRY_IP: 192.0.2.10
