resources: [app.yaml, list.yaml]
configMapGenerator:
  - {name: settings, literals: [MODE=base], files: [renamed=app.properties], envs: [app.env]}
secretGenerator:
  - {name: token, literals: [token=abc]}
