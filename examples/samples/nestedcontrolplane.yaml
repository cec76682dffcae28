# A tenant's control plane, run as Pods. In a real installation Cluster API makes the Cluster the
# owner of the two objects that it names; in a sandbox, a stand-in does.
apiVersion: v1
kind: Namespace
metadata: {name: tenants}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: acme, namespace: tenants}
spec:
  controlPlaneEndpoint: {host: acme-apiserver.tenants.svc, port: 6443}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: NestedControlPlane
    name: acme
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: NestedCluster
    name: acme
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha4
kind: NestedCluster
metadata: {name: acme, namespace: tenants}
spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha4
kind: NestedControlPlane
metadata: {name: acme, namespace: tenants}
spec:
  etcd: {name: acme-store}
  apiserver: {name: acme-api}
  controllerManager: {name: acme-controllers}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha4
kind: NestedEtcd
metadata: {name: acme-store, namespace: tenants}
spec:
  replicas: 3
  # Without a request of its own, etcd starves on a busy node while the API servers start.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha4
kind: NestedAPIServer
metadata: {name: acme-api, namespace: tenants}
spec:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha4
kind: NestedControllerManager
metadata: {name: acme-controllers, namespace: tenants}
spec: {replicas: 1}
