apiVersion: v1
kind: ConfigMap
metadata:
  name: milk
  labels: {example.com/note: "true"}
  annotations: {example.com/expires: "2999-01-01T00:00:00+00:00"}
data: {text: milk}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bread
  labels: {example.com/note: "true"}
  annotations: {example.com/expires: "2999-01-01T00:00:00+00:00"}
data: {text: bread}
