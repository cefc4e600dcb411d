resources: [../base]
replacements:
  - source: {kind: Deployment, fieldPath: metadata.annotations}
    targets: [{select: {kind: Thing}, fieldPaths: [spec.copied], options: {create: true}}]
