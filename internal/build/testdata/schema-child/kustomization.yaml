resources: [../schema]
nameSuffix: -child
