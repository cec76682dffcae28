# Four managed clusters, and two sets that pick among them. In a real installation Sveltos reports
# each cluster's status; in a sandbox, --apply writes the status given here.
apiVersion: v1
kind: Namespace
metadata: {name: fleet}
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: SveltosCluster
metadata: {name: amsterdam, namespace: fleet, labels: {env: prod}}
status: {ready: true, connectionStatus: Down}
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: SveltosCluster
metadata: {name: berlin, namespace: fleet, labels: {env: prod}}
status: {ready: true, connectionStatus: Healthy}
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: SveltosCluster
metadata: {name: cairo, namespace: fleet, labels: {env: prod}}
status: {ready: true, connectionStatus: Healthy}
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: SveltosCluster
metadata: {name: delhi, namespace: fleet, labels: {env: staging}}
status: {ready: true, connectionStatus: Healthy}
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: ClusterSet
metadata: {name: production}
spec:
  clusterSelector:
    matchLabels: {env: prod}
  maxReplicas: 1
---
apiVersion: lib.projectsveltos.io/v1beta1
kind: Set
metadata: {name: canary, namespace: fleet}
spec:
  clusterSelector:
    matchExpressions:
      - {key: env, operator: NotIn, values: [prod]}
  clusterRefs:
    - {apiVersion: lib.projectsveltos.io/v1beta1, kind: SveltosCluster, name: cairo}
  maxReplicas: 2
