resources: [../base]
buildMetadata: [originAnnotations]
