apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
