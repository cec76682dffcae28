"""What the plugin's webhooks have in common."""

from typing import TypeVar

from controllers.providerlocal.cluster import Cluster
from ctrlpy import Resource
from ctrlpy.webhook import Denied, MutatingWebhook

T = TypeVar("T", bound=Resource)

UNPROCESSABLE = 422


class LocalWebhook(MutatingWebhook[T]):
    match_policy = "Exact"
    error_code = UNPROCESSABLE

    async def cluster(self, namespace: str) -> Cluster:
        # Gardener writes a Cluster just before the objects that need it; a cache could lag.
        if found := await self.client.live.find(Cluster, namespace):
            return found
        raise Denied(f"the Cluster {namespace} does not exist; create it first", code=UNPROCESSABLE)
