apiVersion: extensions.gardener.cloud/v1alpha1
kind: DNSRecord
metadata:
  name: api-server
  namespace: shoot--demo--local
  annotations: {gardener.cloud/operation: reconcile}
spec:
  type: local
  name: api.demo.local.gardener.cloud
  recordType: A
  values: [127.0.0.2]
  secretRef: {name: cloudprovider, namespace: shoot--demo--local}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: dashboard, namespace: shoot--demo--local}
spec: {rules: [{host: board.demo.local.gardener.cloud}]}
