"""Which certificates a control plane has, and what each says."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from controllers.nestedcontrolplane.names import FIRST_SERVICE_ADDRESS, FRONT_PROXY_USER, Names
from ctrlpy.pki import LeafSpec

CERT = "tls.crt"
KEY = "tls.key"
KUBECONFIG = "value"

AUTHORITIES = ("ca", "etcd", "proxy")
SERVICE_ACCOUNT_KEYS = "sa"
SUFFIXES = (
    *(*AUTHORITIES, SERVICE_ACCOUNT_KEYS, "kubeconfig"),
    *("etcd-client", "etcd-health-client", "apiserver-client", "kubelet-client", "proxy-client"),
)
"""Each Secret's name is the Cluster's, a dash, and one of these."""

_LOOPBACK = ("localhost", "127.0.0.1")


class WantedLeaf(NamedTuple):
    suffix: str
    issuer: str
    spec: LeafSpec


def _spec(common_name: str, *, admin: bool = False, sans: Sequence[str] = ()) -> LeafSpec:
    usages: list[Literal["server", "client"]] = ["server", "client"] if sans else ["client"]
    return LeafSpec(
        common_name=common_name,
        organizations=["system:masters"] if admin else [],
        usages=usages,
        sans=sans,
        renew_before=timedelta(days=182.5),
    )


ADMIN = _spec("kubernetes-admin", admin=True)


def etcd_leaves(names: Names, size: int) -> list[WantedLeaf]:
    hosts = [names.etcd_host(member) for member in names.etcd_members(size)]
    sans = [*(host.removesuffix(".svc") for host in hosts), *hosts, *_LOOPBACK]
    health = _spec("kube-etcd-healthcheck-client", admin=True)
    return [
        WantedLeaf("etcd-client", "etcd", _spec("kube-etcd", sans=sans)),
        WantedLeaf("etcd-health-client", "etcd", health),
    ]


def apiserver_leaves(names: Names, component: str, endpoint_host: str) -> list[WantedLeaf]:
    service = names.of("apiserver")
    sans = [
        *("kubernetes", "kubernetes.default", "kubernetes.default.svc"),
        *("kubernetes.default.svc.cluster.local", FIRST_SERVICE_ADDRESS),
        *(service, f"{service}.{names.namespace}", f"{service}.{names.namespace}.svc"),
        *(endpoint_host, *_LOOPBACK),
    ]
    return [
        WantedLeaf("apiserver-client", "ca", _spec(component, sans=sans)),
        WantedLeaf("kubelet-client", "ca", _spec("kube-apiserver-kubelet-client", admin=True)),
        WantedLeaf("proxy-client", "proxy", _spec(FRONT_PROXY_USER)),
    ]
