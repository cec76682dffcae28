"""Getting two of the webhooks into every shoot, and keeping their CA bundle current there."""

import contextlib

import anyio

from controllers.providerlocal import managedresources
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.names import EXTENSION, PROVIDER, SHOOT_PROVIDER_LABEL
from controllers.providerlocal.webhooks.nodes import KubeProxyWebhook, ShootNodeWebhook
from ctrlpy import ApiError, Client, NotFound, ObjectMeta, Resource, get_logger, manifests
from ctrlpy.api.core_v1 import Namespace, Secret
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.webhook import Webhooks

log = get_logger(__name__)

SHOOT_RESOURCE = "extension-controlplane-shoot-webhooks"

_CONFIGURATION = f"{EXTENSION}-shoot"
_FILE = f"mutatingwebhookconfiguration____{_CONFIGURATION}.yaml"
_SHOOTS = {"gardener.cloud/role": "shoot"}
_API_SERVERS = {"app": "kubernetes", "role": "apiserver"}
_OUR_PODS = {"app.kubernetes.io/name": EXTENSION}
_REFRESH_SECONDS = 300


class ShootWebhooks:
    def __init__(self, webhooks: Webhooks) -> None:
        self._webhooks = webhooks
        self.hooks = (ShootNodeWebhook(), KubeProxyWebhook())

    async def deliver(self, client: Client, namespace: str) -> None:
        configuration = await self._configuration()
        if configuration is None:
            await self.withdraw(client, namespace)
            return
        if home := self._webhooks.options.namespace:
            await client.apply(self._egress_policy(namespace, home))
        await managedresources.apply(client, SHOOT_RESOURCE, namespace, {_FILE: [configuration]})

    async def withdraw(self, client: Client, namespace: str) -> None:
        # The shoot's API server calls the webhooks until their configuration is gone.
        await managedresources.remove(client, SHOOT_RESOURCE, namespace)
        await client.delete(NetworkPolicy(metadata=ObjectMeta(name=EXTENSION, namespace=namespace)))

    async def refresh(self, client: Client) -> None:
        """Only patches, so it cannot bring back what a ControlPlane's deletion has just removed."""
        configuration = await self._configuration()
        if configuration is None:
            return
        if home := self._webhooks.options.namespace:
            await client.apply(self._ingress_policy(home))
        if not await client.live.served(ManagedResource):
            return
        ours = await client.live.keys(Namespace, labels=_SHOOTS | {SHOOT_PROVIDER_LABEL: PROVIDER})
        namespaces = {key.name for key in ours}
        wanted = Secret(data={_FILE: manifests.dump([configuration]).encode()})
        for key in await client.live.keys(
            ManagedResource, fields=f"metadata.name={SHOOT_RESOURCE}"
        ):
            if key.namespace in namespaces:
                with contextlib.suppress(NotFound):
                    secret = await client.live.get(Secret, SHOOT_RESOURCE, key.namespace)
                    if secret.data != wanted.data:
                        await client.patch(secret, {"data": wanted.to_dict()["data"]})

    async def keep_refreshing(self, client: Client) -> None:
        """Repairs drift, and a delivery that crossed a change of the bundle."""
        while True:
            await anyio.sleep(_REFRESH_SECONDS)
            try:
                await self.refresh(client)
            except ApiError as error:
                log.warning("the shoots' webhooks were not refreshed", error=error)

    async def _configuration(self) -> Resource | None:
        return await self._webhooks.configuration(*self.hooks, name=_CONFIGURATION)

    def _egress_policy(self, namespace: str, home: str) -> NetworkPolicy:
        peer = _peer({"kubernetes.io/metadata.name": home}, _OUR_PODS)
        return self._policy(EXTENSION, namespace, _API_SERVERS, "Egress", {"to": [peer]})

    def _ingress_policy(self, home: str) -> NetworkPolicy:
        name, peer = "ingress-from-all-shoots-kube-apiserver", _peer(_SHOOTS, _API_SERVERS)
        return self._policy(name, home, _OUR_PODS, "Ingress", {"from": [peer]})

    def _policy(
        self, name: str, namespace: str, pods: dict[str, str], way: str, peers: dict[str, object]
    ) -> NetworkPolicy:
        ports = [{"protocol": "TCP", "port": self._webhooks.options.port}]
        spec = {
            "podSelector": {"matchLabels": pods},
            "policyTypes": [way],
            way.lower(): [{"ports": ports, **peers}],
        }
        metadata = {"name": name, "namespace": namespace}
        return NetworkPolicy.from_dict({"metadata": metadata, "spec": spec})


def _peer(namespaces: dict[str, str], pods: dict[str, str]) -> dict[str, object]:
    return {"namespaceSelector": {"matchLabels": namespaces}, "podSelector": {"matchLabels": pods}}
