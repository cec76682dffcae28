"""The names, ports and address ranges that certificates and Pods must agree on."""

from dataclasses import dataclass

from controllers.etcdmembers.record import Site

ETCD_CLIENT_PORT = 2379
ETCD_PEER_PORT = 2380
API_PORT = 6443
SERVICE_RANGE = "10.32.0.0/16"
FIRST_SERVICE_ADDRESS = "10.32.0.1"
FRONT_PROXY_USER = "front-proxy-client"


@dataclass(frozen=True)
class Names:
    cluster: str
    namespace: str

    def of(self, suffix: str) -> str:
        return f"{self.cluster}-{suffix}"

    @property
    def labels(self) -> dict[str, str]:
        return {"cluster.x-k8s.io/cluster-name": self.cluster}

    @property
    def etcd_site(self) -> Site:
        return Site(
            namespace=self.namespace,
            workload=self.of("etcd"),
            service=self.of("etcd"),
            claim_template="data",
            peer_port=ETCD_PEER_PORT,
        )

    def etcd_members(self, size: int) -> list[str]:
        return [self.of(f"etcd-{ordinal}") for ordinal in range(size)]

    def etcd_host(self, member: str) -> str:
        return self.etcd_site.host(member)
