apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop
resources:
  - namespace.yaml
  - web.yaml
  - api.yaml
  - payments.yaml
  - search.yaml
  - etcd.yaml
  - orders.yaml
  - report.yaml
# The name gets a hash of the final content, so a change of a variable restarts the pods.
configMapGenerator:
  - name: shop-settings
    literals:
      - CLUSTER=${fleet.cluster}
      - LOG_LEVEL=${fleet.vars.LOG_LEVEL}
      - CURRENCY=EUR
images:
  - {name: api, newName: "${fleet.vars.REGISTRY}/shop/api", newTag: 2.4.0}
  - {name: payments, newName: "${fleet.vars.REGISTRY}/shop/payments", newTag: 1.9.2}
  - {name: search, newName: "${fleet.vars.REGISTRY}/shop/search", newTag: 3.1.0}
  - {name: worker, newName: "${fleet.vars.REGISTRY}/shop/worker", newTag: 2.4.0}
  - {name: web, newName: "${fleet.vars.REGISTRY}/shop/web", newTag: 2.4.0}
