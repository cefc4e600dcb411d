apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: platform
value: 100000
description: What the applications depend on.
