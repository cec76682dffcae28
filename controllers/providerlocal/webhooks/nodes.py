"""The webhooks that make up for Nodes being containers on one host."""

from controllers.providerlocal.webhooks.base import UNPROCESSABLE, LocalWebhook
from ctrlpy import manifests
from ctrlpy.api.core_v1 import ConfigMap, Node
from ctrlpy.webhook import Admission, Denied

_RESOURCES = {"cpu": "100", "memory": "100Gi"}
_PROXY_CONFIG = "config.yaml"


class NodeWebhook(LocalWebhook[Node]):
    """Overstates a Node's size, so that resource requests never keep a Pod from running."""

    name = "node"
    subresources = ("status",)
    timeout = 5

    async def mutate(self, node: Node, request: Admission[Node]) -> None:
        node.status.capacity.update(_RESOURCES)
        node.status.allocatable.update(_RESOURCES)


class ShootNodeWebhook(NodeWebhook):
    name = "node-shoot"
    failure_policy = "Ignore"
    register = False


class KubeProxyWebhook(LocalWebhook[ConfigMap]):
    """Keeps a shoot's kube-proxy from sizing the conntrack table, which belongs to the host."""

    name = "shoot"
    namespace_selector = {"gardener.cloud/purpose": "kube-system"}
    register = False

    async def mutate(self, config: ConfigMap, request: Admission[ConfigMap]) -> None:
        ours = config.name.startswith("kube-proxy-config") and _PROXY_CONFIG in config.data
        if config.deleting or not ours:
            return
        try:
            settings = manifests.parse_yaml(config.data[_PROXY_CONFIG], source=_PROXY_CONFIG) or {}
        except manifests.ManifestError as error:
            raise Denied(f"{config}: {error}", code=UNPROCESSABLE) from None
        conntrack = (settings.get("conntrack") or {}) if isinstance(settings, dict) else None
        if not isinstance(conntrack, dict):
            problem = f"{config}: {_PROXY_CONFIG} and its `conntrack` must be mappings"
            raise Denied(problem, code=UNPROCESSABLE)
        if conntrack.get("maxPerCore") != 0:
            settings["conntrack"] = conntrack | {"maxPerCore": 0}
            config.data[_PROXY_CONFIG] = manifests.dump_yaml(settings)
