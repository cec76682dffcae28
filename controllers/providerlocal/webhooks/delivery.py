"""Getting two of the webhooks into every shoot, and keeping their CA bundle current there."""

import anyio

from controllers.providerlocal import managedresources
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.names import EXTENSION, PROVIDER, SHOOT_PROVIDER_LABEL, SHOOT_ROLE
from controllers.providerlocal.networkpolicies import peer, peer_in, policy
from controllers.providerlocal.webhooks.nodes import KubeProxyWebhook, ShootNodeWebhook
from ctrlpy import Client, ObjectMeta, Resource, ignore_not_found, manifests
from ctrlpy.api.core_v1 import Namespace, Secret
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.webhook import Webhooks

SHOOT_RESOURCE = "extension-controlplane-shoot-webhooks"

_CONFIGURATION = f"{EXTENSION}-shoot"
_FILE = f"mutatingwebhookconfiguration____{_CONFIGURATION}.yaml"
_INGRESS = "ingress-from-all-shoots-kube-apiserver"
_OUR_SHOOTS = SHOOT_ROLE | {SHOOT_PROVIDER_LABEL: PROVIDER}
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
            to = [peer_in(home, _OUR_PODS)]
            await client.apply(policy(EXTENSION, namespace, _API_SERVERS, to=to, ports=self._ports))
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
            callers = [peer(_API_SERVERS, **SHOOT_ROLE)]
            await client.apply(policy(_INGRESS, home, _OUR_PODS, from_=callers, ports=self._ports))
        if not await client.live.served(ManagedResource):
            return
        namespaces = {key.name for key in await client.live.keys(Namespace, labels=_OUR_SHOOTS)}
        wanted = Secret(data={_FILE: manifests.dump([configuration]).encode()})
        for key in await client.live.keys(
            ManagedResource, fields=f"metadata.name={SHOOT_RESOURCE}"
        ):
            if key.namespace in namespaces:
                with ignore_not_found():
                    secret = await client.live.get(Secret, SHOOT_RESOURCE, key.namespace)
                    if secret.data != wanted.data:
                        await client.patch(secret, {"data": wanted.to_dict()["data"]})

    async def keep_refreshing(self, client: Client) -> None:
        """Repairs drift, and a delivery that crossed a change of the bundle."""
        while True:
            await anyio.sleep(_REFRESH_SECONDS)
            await self.refresh(client)

    async def _configuration(self) -> Resource | None:
        return await self._webhooks.configuration(*self.hooks, name=_CONFIGURATION)

    @property
    def _ports(self) -> list[tuple[str, int | None]]:
        return [("TCP", self._webhooks.options.port)]
