"""Plays the cloud's load balancers: a fixed node port, and this machine's IP in the status."""

import functools

from controllers.providerlocal.hostip import detect_host_ip
from controllers.providerlocal.names import EXTENSION, GARDEN_NAMESPACE
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Builder, Conflict, Reconciler, Request, Result, RetryError, Selector
from ctrlpy.api.core_v1 import Service

_GATEWAY = "istio-ingressgateway"
_ZONAL_GATEWAYS = [Request(_GATEWAY, f"istio-ingress--{zone}") for zone in range(3)]
PINNED_PORTS = {
    Request(_GATEWAY, "istio-ingress"): ("tcp", 30443),
    **{key: ("tcp", 30444 + zone) for zone, key in enumerate(_ZONAL_GATEWAYS)},
    Request("nginx-ingress-controller", GARDEN_NAMESPACE): ("https", 30448),
    Request("virtual-garden-kube-apiserver", GARDEN_NAMESPACE): ("kube-apiserver", 31443),
}
"""The node ports that the local cluster forwards, each with the name of its Service's port."""
_SPARE_PORTS = range(30449, 31443)
"""Between two pinned ports, and so within the node port range wherever pinning works."""

_NGINX = Selector.parse("app=nginx-ingress,component=controller")
_ISTIO = Selector.parse(
    f"app={_GATEWAY},istio in (ingressgateway,"
    "ingressgateway--zone--0,ingressgateway--zone--1,ingressgateway--zone--2)"
)
_API_SERVER = Selector.parse(
    "app=kubernetes,role=apiserver,core.gardener.cloud/apiserver-exposure!=gardener-managed"
)


def is_served(service: Service, *, sni: bool) -> bool:
    selectors = (_NGINX, _ISTIO if sni else _API_SERVER)
    selected = any(selector.matches(service.metadata.labels) for selector in selectors)
    return selected and service.spec.type == "LoadBalancer"


class ServiceReconciler(Reconciler[Service]):
    name = "service"
    concurrency = 5
    # It publishes the IP of its own host, and moves the node ports of other Services.
    shardable = False

    def __init__(self, options: ProviderLocalOptions) -> None:
        self._options = options
        zone_ips = (options.zone_0_ip, options.zone_1_ip, options.zone_2_ip)
        self._zone_ips = dict(zip(_ZONAL_GATEWAYS, zone_ips, strict=True))

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.reconciles(
            Service,
            labels=f"app in (nginx-ingress,{_GATEWAY},kubernetes)",
            where=functools.partial(is_served, sni=self._options.apiserver_sni),
        )

    async def reconcile(self, service: Service) -> Result | None:
        if service.key in PINNED_PORTS:
            try:
                await self._pin(service, *PINNED_PORTS[service.key])
            except Conflict:
                return Result(requeue_after=0)
        ip = self._zone_ips.get(service.key) or self._host_ip
        if _ips(service) != [ip]:
            status = {"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}
            await self.client.patch(service, status, subresource="status")
        return None

    def summary(self, service: Service) -> str:
        return f"Load balancer at {', '.join(_ips(service))}" if _ips(service) else "No IP yet"

    @functools.cached_property
    def _host_ip(self) -> str:
        ip = self._options.host_ip or detect_host_ip()
        self.log.info("load balancers get this IP", hostIP=ip)
        return ip

    async def _pin(self, service: Service, port_name: str, node_port: int) -> None:
        port = next((port for port in service.spec.ports if port.name == port_name), None)
        if port is None or port.node_port == node_port:
            return
        everyone = await self.client.live.list(Service)
        taken = {number for other in everyone for number in _node_ports(other)}
        for other in everyone:
            if any(each.node_port == node_port for each in other.spec.ports):
                spare = next((number for number in _SPARE_PORTS if number not in taken), None)
                if spare is None:
                    raise RetryError(f"{other} has node port {node_port}, and no other is free")
                changes = {p.name: spare for p in other.spec.ports if p.node_port == node_port}
                await self._set_node_ports(other, changes)
                self.log.info("moved a node port", service=str(other.key), old=node_port, new=spare)
        await self._set_node_ports(service, {port_name: node_port})

    async def _set_node_ports(self, service: Service, by_name: dict[str | None, int]) -> None:
        patch = [
            {"op": "add", "path": f"/spec/ports/{at}/nodePort", "value": by_name[port.name]}
            for at, port in enumerate(service.spec.ports)
            if port.name in by_name
        ]
        await self.client.patch(service, patch, strategy="json", if_unchanged=True)


def _ips(service: Service) -> list[str]:
    return [point.ip or "" for point in service.status.load_balancer.ingress]


def _node_ports(service: Service) -> list[int | None]:
    return [service.spec.health_check_node_port, *(port.node_port for port in service.spec.ports)]
