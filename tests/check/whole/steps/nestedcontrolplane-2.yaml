apiVersion: controlplane.cluster.x-k8s.io/v1alpha4
kind: NestedAPIServer
metadata: {name: acme-api, namespace: tenants}
spec: {replicas: 1}
