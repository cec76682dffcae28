"""How etcd, kube-apiserver and kube-controller-manager are run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from controllers.nestedcontrolplane.certificates import CERT, KEY, KUBECONFIG
from controllers.nestedcontrolplane.names import (
    API_PORT,
    ETCD_CLIENT_PORT,
    ETCD_PEER_PORT,
    FRONT_PROXY_USER,
    SERVICE_RANGE,
    Names,
)
from ctrlpy.api.core_v1 import HTTPGetAction, Probe, TCPSocketAction

_ETCD_TAG = "3.6.5-0"
_KUBERNETES_TAG = "v1.34.3"
_ETCD_METRICS_PORT = 2381
_CONTROLLER_MANAGER_PORT = 10257


class File(NamedTuple):
    """One key of a Secret. A Pod is given the files that its flags name, and no others."""

    suffix: str
    key: str

    @property
    def folder(self) -> str:
        return f"/etc/kubernetes/secrets/{self.suffix}"

    def __str__(self) -> str:
        return f"{self.folder}/{self.key}"


@dataclass(frozen=True, kw_only=True)
class Program:
    command: str
    default_tag: str
    replicas: int
    flags: Mapping[str, str | File]
    ports: Mapping[str, int]
    readiness: Probe
    liveness: Probe | None = None
    pod_fields: Mapping[str, str] = field(default_factory=dict)
    """Environment variables, each with the path of the Pod's field that it holds."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Environment variables, each with its key in the ConfigMap named as the StatefulSet is."""
    data_folder: str | None = None
    service_ports: Sequence[str] = ()
    """The ports of its Service. With none, it has no Service."""
    headless: bool = False

    @property
    def files(self) -> list[File]:
        return sorted({value for value in self.flags.values() if isinstance(value, File)})


def etcd(names: Names, size: int, tag: str | None = None) -> Program:
    host = names.etcd_host("$(HOSTNAME)")
    tls: dict[str, str | File] = {
        "client-cert-auth": "true",
        "trusted-ca-file": File("etcd", CERT),
        "cert-file": File("etcd-client", CERT),
        "key-file": File("etcd-client", KEY),
    }
    return Program(
        command="etcd",
        default_tag=tag or _ETCD_TAG,
        replicas=size,
        flags={
            "name": "$(HOSTNAME)",
            "data-dir": "/var/lib/etcd/data",
            "listen-client-urls": f"https://0.0.0.0:{ETCD_CLIENT_PORT}",
            "listen-peer-urls": f"https://0.0.0.0:{ETCD_PEER_PORT}",
            "listen-metrics-urls": f"http://0.0.0.0:{_ETCD_METRICS_PORT}",
            "advertise-client-urls": f"https://{host}:{ETCD_CLIENT_PORT}",
            "initial-advertise-peer-urls": f"https://{host}:{ETCD_PEER_PORT}",
            "initial-cluster": "$(INITIAL_CLUSTER)",
            "initial-cluster-state": "$(INITIAL_CLUSTER_STATE)",
            "initial-cluster-token": "vc-etcd",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        },
        ports={"client": ETCD_CLIENT_PORT, "peer": ETCD_PEER_PORT, "metrics": _ETCD_METRICS_PORT},
        readiness=_get("HTTP", _ETCD_METRICS_PORT, "/health"),
        pod_fields={"HOSTNAME": "metadata.name"},
        settings={
            "INITIAL_CLUSTER": "initial-cluster",
            "INITIAL_CLUSTER_STATE": "initial-cluster-state",
        },
        data_folder="/var/lib/etcd",
        service_ports=["client", "peer"],
        headless=True,
    )


def apiserver(replicas: int, etcd_urls: Sequence[str], *, drains: bool = True) -> Program:
    # A Pod is told to stop before its Service has ceased to send it requests.
    draining = (
        {"shutdown-delay-duration": "5s", "shutdown-send-retry-after": "true"} if drains else {}
    )
    return Program(
        command="kube-apiserver",
        default_tag=_KUBERNETES_TAG,
        replicas=replicas,
        flags={
            "bind-address": "0.0.0.0",
            "advertise-address": "$(POD_IP)",
            "secure-port": str(API_PORT),
            "etcd-servers": ",".join(etcd_urls),
            "etcd-cafile": File("etcd", CERT),
            "etcd-certfile": File("etcd-client", CERT),
            "etcd-keyfile": File("etcd-client", KEY),
            "client-ca-file": File("ca", CERT),
            "tls-cert-file": File("apiserver-client", CERT),
            "tls-private-key-file": File("apiserver-client", KEY),
            "kubelet-certificate-authority": File("ca", CERT),
            "kubelet-client-certificate": File("kubelet-client", CERT),
            "kubelet-client-key": File("kubelet-client", KEY),
            "service-account-key-file": File("sa", CERT),
            "service-account-signing-key-file": File("sa", KEY),
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "service-cluster-ip-range": SERVICE_RANGE,
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "allow-privileged": "true",
            "enable-bootstrap-token-auth": "true",
            "proxy-client-cert-file": File("proxy-client", CERT),
            "proxy-client-key-file": File("proxy-client", KEY),
            "requestheader-client-ca-file": File("proxy", CERT),
            "requestheader-allowed-names": FRONT_PROXY_USER,
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            **draining,
        },
        ports={"api": API_PORT},
        readiness=_get("HTTPS", API_PORT, "/readyz"),
        liveness=_patient(Probe(tcp_socket=TCPSocketAction(port=API_PORT))),
        pod_fields={"POD_IP": "status.podIP"},
        service_ports=["api"],
    )


def controller_manager(replicas: int) -> Program:
    kubeconfig = File("kubeconfig", KUBECONFIG)
    return Program(
        command="kube-controller-manager",
        default_tag=_KUBERNETES_TAG,
        replicas=replicas,
        flags={
            "bind-address": "0.0.0.0",
            "secure-port": str(_CONTROLLER_MANAGER_PORT),
            "kubeconfig": kubeconfig,
            "authentication-kubeconfig": kubeconfig,
            "authorization-kubeconfig": kubeconfig,
            "root-ca-file": File("ca", CERT),
            "cluster-signing-cert-file": File("ca", CERT),
            "cluster-signing-key-file": File("ca", KEY),
            "cluster-signing-duration": "87600h",
            "service-account-private-key-file": File("sa", KEY),
            "use-service-account-credentials": "true",
            "cluster-cidr": "10.200.0.0/16",
            "service-cluster-ip-range": SERVICE_RANGE,
            "node-monitor-grace-period": "200s",
            "leader-elect": "false" if replicas == 1 else "true",
        },
        ports={"health": _CONTROLLER_MANAGER_PORT},
        readiness=_get("HTTPS", _CONTROLLER_MANAGER_PORT, "/healthz"),
        liveness=_patient(_get("HTTPS", _CONTROLLER_MANAGER_PORT, "/healthz")),
    )


def _get(scheme: str, port: int, path: str) -> Probe:
    action = HTTPGetAction(scheme=scheme, port=port, path=path)
    return Probe(http_get=action, period_seconds=5, timeout_seconds=5)


def _patient(probe: Probe) -> Probe:
    """A program that is still waiting for the one it depends on should not be restarted."""
    probe.initial_delay_seconds, probe.period_seconds, probe.failure_threshold = 15, 10, 8
    return probe
