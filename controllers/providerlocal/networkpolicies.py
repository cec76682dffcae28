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
        for each in machine_policies(infrastructure.namespace):
            await self.client.apply(each)

    async def on_delete(self, infrastructure: Infrastructure, cluster: Cluster) -> None:
        for each in machine_policies(infrastructure.namespace) + seed_policies(cluster):
            await self.client.delete(each)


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
            for each in seed_policies(cluster):
                await self.client.apply(each)


def machine_policies(namespace: str) -> list[NetworkPolicy]:
    ingress_controller = peer({"app": "nginx-ingress", "component": "controller"}, role="garden")
    registry = peer({"app": "registry"}, app="registry")
    machines, clients = peer(_MACHINE), _allowed_to("shoot-networks")
    targets = [machines, ingress_controller, registry]
    sources = [machines, peer({"app": "vpn-seed-server"})]
    return [
        policy("allow-to-machine-pods", namespace, clients, to=[machines]),
        policy("allow-machine-pods", namespace, _MACHINE, to=targets, from_=sources),
    ]


def seed_policies(cluster: Cluster) -> list[NetworkPolicy]:
    """What lets a shoot's control plane reach the seed's DNS server and gateways."""
    gateways = [_gateway("ingressgateway", "istio-ingress")]
    for zone in cluster.seed.spec.provider.zones if cluster.multi_zone else ():
        gateways.append(_gateway(f"ingressgateway--zone--{zone}", f"istio-ingress--{zone}"))
    return [
        policy(
            "allow-to-provider-local-coredns",
            cluster.name,
            _allowed_to("dns"),
            to=[peer_in(COREDNS_NAMESPACE, {"app": "coredns"})],
            ports=[("TCP", 9053), ("UDP", 9053)],
        ),
        policy(
            "allow-to-istio-ingress-gateway",
            cluster.name,
            _allowed_to("istio-ingressgateway"),
            to=gateways,
            ports=[("TCP", 8132), ("TCP", 8443), ("TCP", 9443)],
        ),
    ]


def _allowed_to(target: str) -> dict[str, str]:
    return {f"networking.gardener.cloud/to-{target}": "allowed"}


def peer(pods: dict[str, str], **namespaces: str) -> NetworkPolicyPeer:
    return NetworkPolicyPeer(
        pod_selector=LabelSelector(match_labels=pods),
        namespace_selector=LabelSelector(match_labels=namespaces) if namespaces else None,
    )


def peer_in(namespace: str, pods: dict[str, str]) -> NetworkPolicyPeer:
    return peer(pods, **{"kubernetes.io/metadata.name": namespace})


def _gateway(istio: str, namespace: str) -> NetworkPolicyPeer:
    return peer_in(namespace, {"app": "istio-ingressgateway", "istio": istio})


def policy(
    name: str,
    namespace: str,
    pods: dict[str, str],
    *,
    to: list[NetworkPolicyPeer] | None = None,
    from_: list[NetworkPolicyPeer] | None = None,
    ports: Sequence[tuple[str, int | None]] = (),
) -> NetworkPolicy:
    """It governs only the directions for which peers are given."""
    spec = NetworkPolicySpec(pod_selector=LabelSelector(match_labels=pods))
    allowed = [NetworkPolicyPort(protocol=protocol, port=port) for protocol, port in ports]
    if from_:
        spec.policy_types.append("Ingress")
        spec.ingress.append(NetworkPolicyIngressRule(from_=from_))
        spec.ingress[0].ports.extend(allowed)
    if to:
        spec.policy_types.append("Egress")
        spec.egress.append(NetworkPolicyEgressRule(to=to))
        spec.egress[0].ports.extend(allowed)
    return NetworkPolicy(metadata=ObjectMeta(name=name, namespace=namespace), spec=spec)
