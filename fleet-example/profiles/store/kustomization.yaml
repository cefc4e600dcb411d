apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/platform
  - ../../base/shop
  - policies.yaml
  - node-hosts.yaml
configMapGenerator:
  - name: shop-settings
    namespace: shop
    behavior: merge
    literals:
      - STORE=${fleet.vars.STORE}
      - OFFLINE_CHECKOUT=true
