apiVersion: extensions.gardener.cloud/v1alpha1
kind: Worker
metadata:
  name: orchard
  namespace: shoot--demo--orchard
  annotations: {gardener.cloud/operation: reconcile}
spec:
  type: local
  region: local
  secretRef: {name: cloudprovider, namespace: shoot--demo--orchard}
  pools:
    - name: plums
      machineType: local
      machineImage: {name: local, version: 1.0.0}
      minimum: 1
      maximum: 1
      maxSurge: 1
      maxUnavailable: 0
      userData: IyEvYmluL3NoCg==
