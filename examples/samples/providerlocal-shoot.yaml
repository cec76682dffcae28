# The control plane and the machines of a shoot, and what a gardenlet would set up before them.
apiVersion: v1
kind: Namespace
metadata:
  name: shoot--demo--orchard
  labels:
    gardener.cloud/role: shoot
    seed.gardener.cloud/provider: local
    shoot.gardener.cloud/provider: local
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gardener-system-300
value: 999998300
---
apiVersion: v1
kind: Secret
metadata:
  name: cloudprovider
  namespace: shoot--demo--orchard
---
apiVersion: v1
kind: Secret
metadata:
  name: user-data
  namespace: shoot--demo--orchard
data:
  cloud_config: IyEvYmluL3NoCg==
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Cluster
metadata:
  name: shoot--demo--orchard
spec:
  cloudProfile:
    spec:
      providerConfig:
        machineImages:
          - name: local
            versions:
              - {version: 1.0.0, image: example.com/node:1.0.0}
  seed: {}
  shoot:
    spec:
      kubernetes: {version: 1.27.1}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: ControlPlane
metadata:
  name: orchard
  namespace: shoot--demo--orchard
spec:
  type: local
  region: local
  secretRef: {name: cloudprovider, namespace: shoot--demo--orchard}
---
# No shoot runs here, so the condition EveryNodeReady stays Unknown.
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Worker
metadata:
  name: orchard
  namespace: shoot--demo--orchard
spec:
  type: local
  region: local
  secretRef: {name: cloudprovider, namespace: shoot--demo--orchard}
  pools:
    - name: pears
      machineType: local
      machineImage: {name: local, version: 1.0.0}
      minimum: 2
      maximum: 3
      maxSurge: 1
      maxUnavailable: 0
      # On today's Gardener CRDs, write instead:
      #   userDataSecretRef: {name: user-data, key: cloud_config}
      userData: IyEvYmluL3NoCg==
