apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: first-one}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {example.com/roll-on-secret-change: "true"}}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "web:1", envFrom: [{secretRef: {name: login}}]}]
