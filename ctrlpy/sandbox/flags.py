"""How each server is configured. File names are relative to the sandbox's folder."""

# A Unix socket in the private folder keeps other users out and needs no port. etcd wants it
# named like a host and port; being relative, it also fits the short limit on socket paths.
ETCD_SOCKET = "etcd:2379"
ETCD_DATA = "etcd-data"
# Services lie in loopback, so a webhook or APIService never makes the server dial another network.
SERVICE_RANGE = "127.96.0.0/16"
SERVICE_ADDRESS = "127.96.0.1"

ETCD = (
    f"--data-dir={ETCD_DATA}",
    f"--listen-client-urls=unix://{ETCD_SOCKET}",
    f"--advertise-client-urls=unix://{ETCD_SOCKET}",
    "--listen-peer-urls=unix://localhost:2380",
    "--initial-advertise-peer-urls=unix://localhost:2380",
    "--initial-cluster=default=unix://localhost:2380",
    "--enable-grpc-gateway=false",
    "--unsafe-no-fsync",
    "--logger=zap",
)

API_SERVER = (
    f"--etcd-servers=unix://{ETCD_SOCKET}",
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--permit-port-sharing",
    "--endpoint-reconciler-type=none",
    f"--service-cluster-ip-range={SERVICE_RANGE}",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--client-ca-file=ca.crt",
    "--token-auth-file=tokens.csv",
    "--anonymous-auth=false",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=service-account.key",
    "--service-account-signing-key-file=service-account.key",
    # It would refuse every Pod until a controller manager has made the default ServiceAccount.
    "--disable-admission-plugins=ServiceAccount",
    # OpenShift has it on, so RBAC that passes a test must satisfy it.
    "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    "--allow-privileged",
)

AUDIT = (
    "--audit-policy-file=audit-policy.json",
    "--audit-log-path=audit.log",
    "--audit-log-mode=blocking",
    "--audit-log-maxsize=1000000",  # megabytes: the reader does not follow a rotation
)

_CONTROLLERS = (
    "garbagecollector",
    "namespace",
    "serviceaccount",
    "serviceaccount-token",
    "root-ca-cert-publisher",
    "clusterrole-aggregation",
    "statefulset",
    "deployment",
    "replicaset",
    "daemonset",
    "job",
    "pvc-protection",
)

CONTROLLER_MANAGER = (
    "--kubeconfig=controller-manager.kubeconfig",
    f"--controllers={','.join(_CONTROLLERS)}",
    "--secure-port=0",
    "--leader-elect=false",
    "--root-ca-file=ca.crt",
    "--service-account-private-key-file=service-account.key",
    # The default lies under /usr, and would be created there.
    "--flex-volume-plugin-dir=volume-plugins",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
)
