# What a gardenlet would put into a seed for one shoot: its namespace, its Cluster, and an object
# for each of provider-local's small controllers. providerlocal-shoot.yaml adds the larger ones.
apiVersion: v1
kind: Namespace
metadata: {name: garden}
---
apiVersion: v1
kind: Namespace
metadata: {name: gardener-extension-provider-local-coredns}
---
apiVersion: v1
kind: Namespace
metadata:
  name: shoot--demo--local
  labels:
    gardener.cloud/role: shoot
    seed.gardener.cloud/provider: local
    shoot.gardener.cloud/provider: local
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Cluster
metadata: {name: shoot--demo--local}
spec:
  cloudProfile:
    spec:
      providerConfig:
        machineImages:
          - name: local
            versions: [{version: 1.0.0, image: example.com/node:1.0.0}]
  seed:
    spec:
      provider: {zones: ["0"]}
      networks: {nodes: 172.18.0.0/16}
  shoot:
    spec:
      kubernetes: {version: 1.27.1}
---
apiVersion: v1
kind: Secret
metadata: {name: cloudprovider, namespace: shoot--demo--local}
---
apiVersion: v1
kind: Secret
metadata: {name: backup-credentials, namespace: garden}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom, namespace: gardener-extension-provider-local-coredns}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: BackupBucket
metadata: {name: demo-backups}
spec:
  type: local
  region: local
  secretRef: {name: backup-credentials, namespace: garden}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: BackupEntry
metadata: {name: shoot--demo--local--0001}
spec:
  type: local
  region: local
  bucketName: demo-backups
  secretRef: {name: backup-credentials, namespace: garden}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Infrastructure
metadata: {name: network, namespace: shoot--demo--local}
spec:
  type: local
  region: local
  secretRef: {name: cloudprovider, namespace: shoot--demo--local}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: DNSRecord
metadata: {name: api-server, namespace: shoot--demo--local}
spec:
  type: local
  name: api.demo.local.gardener.cloud
  recordType: A
  values: [127.0.0.1]
  secretRef: {name: cloudprovider, namespace: shoot--demo--local}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: OperatingSystemConfig
metadata: {name: first-boot, namespace: shoot--demo--local}
spec:
  type: local
  purpose: provision
  files:
    - path: /etc/motd
      permissions: 0644
      content: {inline: {encoding: "", data: "A node of the demo shoot\n"}}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Extension
metadata: {name: seed-add-on, namespace: shoot--demo--local}
spec: {type: local-ext-seed}
---
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Extension
metadata: {name: shoot-add-on, namespace: shoot--demo--local}
spec: {type: local-ext-shoot}
---
apiVersion: v1
kind: Service
metadata:
  name: nginx-ingress-controller
  namespace: garden
  labels: {app: nginx-ingress, component: controller}
spec:
  type: LoadBalancer
  ports: [{name: https, port: 443}]
---
# An ingress controller reports the status; in a sandbox, --apply writes the one given here.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: dashboard, namespace: shoot--demo--local}
spec:
  rules: [{host: dashboard.demo.local.gardener.cloud}]
status:
  loadBalancer:
    ingress: [{ip: 127.0.0.1}]
