resources: [x.yaml]
