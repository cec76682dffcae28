# In a sandbox this installs small stand-in workloads. On a real cluster, give the operator Antrea's
# release manifest with --antreainstall-manifests. The name and namespace are fixed.
apiVersion: v1
kind: Namespace
metadata: {name: antrea-operator}
---
apiVersion: operator.antrea.vmware.com/v1
kind: AntreaInstall
metadata: {name: antrea-install, namespace: antrea-operator}
spec:
  antreaPlatform: kubernetes
  antreaImage: antrea/antrea-ubuntu:v1.14.1
  antreaAgentConfig: |
    serviceCIDR: 10.96.0.0/12
    tunnelType: vxlan
  antreaCNIConfig: |
    {"cniVersion": "0.3.0", "name": "antrea", "plugins": [{"type": "antrea"}]}
  antreaControllerConfig: |
    enablePrometheusMetrics: true
