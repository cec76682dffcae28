"""The network of a shoot's machines, which are Pods: four NetworkPolicies in its namespace."""

from collections.abc import Sequence

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler
from controllers.providerlocal.kinds import Infrastructure
from controllers.providerlocal.names import (
    COREDNS_NAMESPACE,
    EXTENSION,
    PROVIDER,
    SHOOT_PROVIDER_LABEL,
)
from ctrlpy import Builder, LabelSelector, ObjectMeta, Reconciler
from ctrlpy.api.core_v1 import Namespace
from ctrlpy.api.networking_v1 import (
    NetworkPolicy,
    NetworkPolicyEgressRule,
    NetworkPolicyIngressRule,
    NetworkPolicyPeer,
    NetworkPolicyPort,
    NetworkPolicySpec,
)

_MACHINE = {"app": "machine"}


class InfrastructureReconciler(ExtensionReconciler[Infrastructure]):
    name = "infrastructure"
    finalizer = "extensions.gardener.cloud/infrastructure"
    kind = Infrastructure
    concurrency = 5
    migration_drops_all_finalizers = False

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        builder.needs(NetworkPolicy, "apply", "delete")

    async def on_reconcile(self, infrastructure: Infrastructure, _: Cluster) -> None:
        for policy in machine_policies(infrastructure.namespace):
            await self.client.apply(policy)

    async def on_delete(self, infrastructure: Infrastructure, cluster: Cluster) -> None:
        for policy in machine_policies(infrastructure.namespace) + seed_policies(cluster):
            await self.client.delete(policy)


class NetworkPolicyReconciler(Reconciler[Namespace]):
    name = "networkpolicy"

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.reconciles(
            Namespace,
            labels={SHOOT_PROVIDER_LABEL: PROVIDER},
            where=lambda namespace: namespace.name.startswith("shoot-"),
        )
        # The policies are not watched: they must stay gone once the Infrastructure removes them.
        builder.watches(
            Cluster,
            lambda cluster: [cluster.key],
            when=lambda old, new: old.seed.spec.provider != new.seed.spec.provider,
        )
        builder.needs(NetworkPolicy, "apply")

    async def reconcile(self, namespace: Namespace) -> None:
        if cluster := await self.client.find(Cluster, namespace.name):
            for policy in seed_policies(cluster):
                await self.client.apply(policy)


def machine_policies(namespace: str) -> list[NetworkPolicy]:
    ingress_controller = _peer({"app": "nginx-ingress", "component": "controller"}, role="garden")
    registry = _peer({"app": "registry"}, app="registry")
    machines = _egress(
        "allow-machine-pods", namespace, _MACHINE, [_peer(_MACHINE), ingress_controller, registry]
    )
    machines.spec.policy_types = ["Ingress", "Egress"]
    sources = [_peer(_MACHINE), _peer({"app": "vpn-seed-server"})]
    machines.spec.ingress = [NetworkPolicyIngressRule(from_=sources)]
    clients = _allowed_to("shoot-networks")
    return [_egress("allow-to-machine-pods", namespace, clients, [_peer(_MACHINE)]), machines]


def seed_policies(cluster: Cluster) -> list[NetworkPolicy]:
    """What lets a shoot's control plane reach the seed's DNS server and gateways."""
    gateways = [_gateway("ingressgateway", "istio-ingress")]
    for zone in cluster.seed.spec.provider.zones if cluster.multi_zone else ():
        gateways.append(_gateway(f"ingressgateway--zone--{zone}", f"istio-ingress--{zone}"))
    return [
        _egress(
            "allow-to-provider-local-coredns",
            cluster.name,
            _allowed_to("dns"),
            [_peer_in(COREDNS_NAMESPACE, {"app": "coredns"})],
            [("TCP", 9053), ("UDP", 9053)],
        ),
        _egress(
            "allow-to-istio-ingress-gateway",
            cluster.name,
            _allowed_to("istio-ingressgateway"),
            gateways,
            [("TCP", 8132), ("TCP", 8443), ("TCP", 9443)],
        ),
    ]


def _allowed_to(target: str) -> dict[str, str]:
    return {f"networking.gardener.cloud/to-{target}": "allowed"}


def _peer(pods: dict[str, str], **namespaces: str) -> NetworkPolicyPeer:
    return NetworkPolicyPeer(
        pod_selector=LabelSelector(match_labels=pods),
        namespace_selector=LabelSelector(match_labels=namespaces) if namespaces else None,
    )


def _peer_in(namespace: str, pods: dict[str, str]) -> NetworkPolicyPeer:
    return _peer(pods, **{"kubernetes.io/metadata.name": namespace})


def _gateway(istio: str, namespace: str) -> NetworkPolicyPeer:
    return _peer_in(namespace, {"app": "istio-ingressgateway", "istio": istio})


def _egress(
    name: str,
    namespace: str,
    pods: dict[str, str],
    to: list[NetworkPolicyPeer],
    ports: Sequence[tuple[str, int]] = (),
) -> NetworkPolicy:
    rule = NetworkPolicyEgressRule(to=to)
    rule.ports.extend(NetworkPolicyPort(protocol=protocol, port=port) for protocol, port in ports)
    return NetworkPolicy(
        metadata=ObjectMeta(name=name, namespace=namespace),
        spec=NetworkPolicySpec(
            pod_selector=LabelSelector(match_labels=pods), policy_types=["Egress"], egress=[rule]
        ),
    )
