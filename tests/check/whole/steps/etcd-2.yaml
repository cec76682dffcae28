apiVersion: druid.gardener.cloud/v1alpha1
kind: Etcd
metadata: {name: ledger, namespace: stores}
spec:
  replicas: 3
  selector: {matchLabels: {store: ledger}}
  labels: {store: ledger}
  etcd: {quota: 4Gi}
  storageCapacity: 5Gi
  backup: {}
