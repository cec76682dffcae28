"""The names, ports and address ranges that certificates and Pods must agree on."""

from dataclasses import dataclass

ETCD_CLIENT_PORT = 2379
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

    def etcd_members(self, size: int) -> list[str]:
        return [self.of(f"etcd-{ordinal}") for ordinal in range(size)]

    def etcd_host(self, member: str) -> str:
        return f"{member}.{self.of('etcd')}.{self.namespace}.svc"
