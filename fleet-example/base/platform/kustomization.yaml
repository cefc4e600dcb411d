apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: platform
resources:
  - namespace.yaml
  - crds.yaml
  - operator.yaml
  - log-agent.yaml
  - rules.yaml
