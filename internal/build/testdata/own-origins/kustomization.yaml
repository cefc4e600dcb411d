resources: [../base]
buildMetadata: [originAnnotations, managedByLabel]
