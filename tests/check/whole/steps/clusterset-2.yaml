apiVersion: lib.projectsveltos.io/v1beta1
kind: SveltosCluster
metadata: {name: berlin, namespace: fleet, labels: {env: prod}}
status: {ready: true, connectionStatus: Down}
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: Set
metadata: {name: canary, namespace: fleet}
spec:
  clusterSelector: {matchLabels: {env: staging}}
  maxReplicas: 2
