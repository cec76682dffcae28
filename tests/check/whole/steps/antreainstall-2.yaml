apiVersion: operator.antrea.vmware.com/v1
kind: AntreaInstall
metadata: {name: antrea-install, namespace: antrea-operator}
spec:
  antreaPlatform: kubernetes
  antreaImage: antrea/antrea-ubuntu:v1.14.2
  antreaAgentConfig: |
    serviceCIDR: 10.96.0.0/12
  antreaCNIConfig: |
    {"cniVersion": "0.3.0", "name": "antrea", "plugins": [{"type": "antrea"}]}
  antreaControllerConfig: |
    enablePrometheusMetrics: false
