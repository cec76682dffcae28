imagePullSecrets: []

# The Deployment's name, from which all others follow. Default: <release>-<chart>, or the
# release's name if that contains the chart's.
fullnameOverride: ""

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

crds:
  # Turn it off if the CRDs are installed otherwise, or by another release. Uninstalling keeps them.
  install: true

metrics:
  service: false
  # It needs the Prometheus Operator, and implies the Service.
  serviceMonitor: false
  serviceMonitorLabels: {}

# Adds the ClusterRoles <full name>-editor and <full name>-viewer for the operator's kinds.
userRoles: false

# Has cert-manager issue the certificates of webhooks and secure metrics, in place of the operator.
certManager: false
