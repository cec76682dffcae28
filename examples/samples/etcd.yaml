# Two etcd clusters: one member with the defaults, and three with some settings.
apiVersion: v1
kind: Namespace
metadata:
  name: stores
---
apiVersion: druid.gardener.cloud/v1alpha1
kind: Etcd
metadata:
  name: scratch
  namespace: stores
spec:
  replicas: 1
  selector:
    matchLabels: {store: scratch}
  labels: {store: scratch}
  etcd: {}
  backup: {} # required by the API; no backups are taken
---
apiVersion: druid.gardener.cloud/v1alpha1
kind: Etcd
metadata:
  name: ledger
  namespace: stores
spec:
  replicas: 3
  selector:
    matchLabels: {store: ledger}
  labels: {store: ledger}
  etcd:
    quota: 2Gi
    resources:
      requests: {cpu: 200m, memory: 512Mi}
  sharedConfig:
    autoCompactionRetention: 1h
  storageCapacity: 5Gi
  backup: {}
