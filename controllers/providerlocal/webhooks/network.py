"""The webhooks that let a local seed's workloads reach each other."""

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.names import COREDNS_NAMESPACE, PROVIDER
from controllers.providerlocal.webhooks.base import UNPROCESSABLE, LocalWebhook
from ctrlpy.api.apps_v1 import Deployment, StatefulSet
from ctrlpy.api.core_v1 import Pod, PodDNSConfig, PodDNSConfigOption, Service
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.webhook import Admission, Denied, WebhookBuilder

_LOCAL_SEED = {"seed.gardener.cloud/provider": PROVIDER}
_API_SERVER = "kube-apiserver"
_API_SERVER_NODE_PORT = 30443
_PROBER = "dependency-watchdog-prober"

Workload = Deployment | StatefulSet | Pod


class ExposureWebhook(LocalWebhook[Service]):
    """Pins an API server that Istio does not expose to the port that the host forwards."""

    name = "controlplaneexposure"
    namespace_selector = _LOCAL_SEED

    async def mutate(self, service: Service, request: Admission[Service]) -> None:
        if service.deleting or service.name != _API_SERVER:
            return
        exposure = service.metadata.labels.get("core.gardener.cloud/apiserver-exposure")
        # The server refuses a node port on any other type of Service.
        if exposure != "gardener-managed" and service.spec.type in ("LoadBalancer", "NodePort"):
            for port in service.spec.ports:
                if port.name == _API_SERVER:
                    port.node_port = _API_SERVER_NODE_PORT


class DnsConfigWebhook(LocalWebhook[Workload]):
    """Points the Pods that call a shoot by its domain at the provider's CoreDNS."""

    name = "dnsconfig"
    object_selector = f"app in (machine,{_PROBER},prometheus)"

    def setup(self, builder: WebhookBuilder) -> None:
        builder.needs(Service, "get", namespace="*", names=["coredns"])

    async def mutate(self, obj: Workload, request: Admission[Workload]) -> None:
        if obj.deleting:
            return
        # A Pod's DNS settings cannot change, and the prober's come from its Deployment.
        if isinstance(obj, Pod) and (request.old or obj.metadata.labels.get("app") == _PROBER):
            return
        coredns = await self.client.live.find(Service, "coredns", COREDNS_NAMESPACE)
        address = coredns.spec.cluster_ip if coredns else None
        if not address or address == "None":
            raise Denied(
                f"{obj.kind}s with this `app` label use the Service {COREDNS_NAMESPACE}/coredns "
                "as their name server; create it with a cluster IP first",
                code=UNPROCESSABLE,
            )
        pod = obj if isinstance(obj, Pod) else obj.spec.template
        pod.metadata.labels["networking.gardener.cloud/to-istio-ingressgateway"] = "allowed"
        pod.spec.dns_policy = "None"
        pod.spec.dns_config = PodDNSConfig(
            nameservers=[address],
            searches=[
                f"{request.namespace}.svc.cluster.local",
                "svc.cluster.local",
                "cluster.local",
            ],
            options=[PodDNSConfigOption(name="ndots", value="5")],
        )


class NetworkPolicyWebhook(LocalWebhook[NetworkPolicy]):
    """Opens the seed's node network, where local load balancers are, to control planes."""

    name = "networkpolicy"
    namespace_selector = _LOCAL_SEED

    def setup(self, builder: WebhookBuilder) -> None:
        builder.needs(Cluster, "get")

    async def mutate(self, policy: NetworkPolicy, request: Admission[NetworkPolicy]) -> None:
        if policy.name != "allow-to-private-networks":
            return
        nodes = (await self.cluster(request.namespace)).seed.spec.networks.nodes
        for block in (peer.ip_block for rule in policy.spec.egress for peer in rule.to):
            if block and nodes in block.except_:
                block.except_ = [network for network in block.except_ if network != nodes]
