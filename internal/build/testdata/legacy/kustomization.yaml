bases: [../base]
commonLabels: {tier: web}
patchesStrategicMerge: [patch.yaml]
patches:
  - patch: |
      {apiVersion: example.com/v1, kind: Thing, metadata: {name: thing}, spec: {parts: [{name: b, size: 3}]}}
vars:
  - {name: SERVICE, objref: {apiVersion: v1, kind: Service, name: web}}
