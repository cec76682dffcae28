"""The node ports and IPs of LoadBalancer Services."""

from controllers.providerlocal import ProviderLocalOptions
from controllers.providerlocal.loadbalancers import PINNED_PORTS, ServiceReconciler
from ctrlpy import ObjectMeta
from ctrlpy.api.core_v1 import Namespace, Service
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.parts.objects import (
    create,
    fresh,
)

GATEWAY = {"app": "istio-ingressgateway", "istio": "ingressgateway"}


async def service(client, namespace, name, labels, *ports, type="LoadBalancer"):
    await client.apply(Namespace(metadata=ObjectMeta(name=namespace)))
    ports = [{"port": 443 + at, **port} for at, port in enumerate(ports)]
    metadata = {"labels": labels}
    return await create(client, Service, name, namespace, metadata=metadata, type=type, ports=ports)


async def balanced(client, obj):
    async def check():
        found = await fresh(client, obj)
        ips = [point.ip for point in found.status.load_balancer.ingress]
        return ips and ({port.name: port.node_port for port in found.spec.ports}, ips)

    return await eventually(check)


async def test_gateways_take_their_ports_and_only_the_occupant_moves(client, run, shoot):
    # Node ports are all given, since the server's random choice could be a reserved one.
    ports = {"name": "a", "nodePort": 30443}, {"name": "b", "nodePort": 30445}
    occupant = await service(client, shoot, "occupant", {}, *ports, type="NodePort")
    options = ProviderLocalOptions(host_ip="127.0.0.2", zone_0_ip="127.0.0.10")
    operator = await run(ServiceReconciler(options), namespaces=())
    name, tcp = "istio-ingressgateway", {"name": "tcp", "nodePort": 32001}
    main = await service(client, "istio-ingress", name, GATEWAY, tcp)
    assert await balanced(client, main) == ({"tcp": 30443}, ["127.0.0.2"])
    moved, kept = (port.node_port for port in (await fresh(client, occupant)).spec.ports)
    assert moved not in [port for _, port in PINNED_PORTS.values()]
    assert kept == 30445

    zonal_labels = GATEWAY | {"istio": "ingressgateway--zone--0"}
    own_port = {"name": "status", "nodePort": 30444}
    zonal = await service(client, "istio-ingress--0", name, zonal_labels, own_port, tcp)
    ports, ips = await balanced(client, zonal)
    assert (ports["tcp"], ips) == (30444, ["127.0.0.10"])

    unknown = await service(client, shoot, "unknown", GATEWAY, tcp)
    assert await balanced(client, unknown) == ({"tcp": 32001}, ["127.0.0.2"])
    nginx = {"app": "nginx-ingress", "component": "controller"}
    internal = await service(
        client, "garden", "nginx-ingress-controller", nginx, {"name": "https"}, type="ClusterIP"
    )
    await operator.settle(quiet=0.05)
    assert await fresh(client, internal) == internal
