apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/platform
  - ../../base/shop
configMapGenerator:
  - name: shop-settings
    namespace: shop
    behavior: merge
    literals:
      - PAYMENTS_SANDBOX=true
patches:
  - target: {kind: CronJob, name: nightly-report}
    patch: |
      - {op: add, path: /spec/suspend, value: true}
