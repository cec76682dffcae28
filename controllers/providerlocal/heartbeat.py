"""The Lease by which Gardener sees that this extension is alive."""

from datetime import UTC, datetime

import anyio

from controllers.providerlocal.names import EXTENSION
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Client, Manager, ObjectMeta
from ctrlpy.api.coordination_v1 import Lease, LeaseSpec

LEASE_NAME = "gardener-extension-heartbeat"

_LONGEST_RETRY = 5


def add_to(manager: Manager, options: ProviderLocalOptions) -> None:
    client = manager.client.with_field_manager(EXTENSION)
    namespace = options.heartbeat_namespace or manager.config.namespace
    seconds = options.heartbeat_seconds

    async def beat() -> None:
        while True:
            next_beat = anyio.current_time() + seconds
            await _renew(client, namespace, seconds)
            await anyio.sleep_until(next_beat)

    manager.add_runnable(beat, name="heartbeat", max_backoff=min(seconds, _LONGEST_RETRY))
    manager.needs(Lease, "create", namespace=namespace)
    manager.needs(Lease, "get", "update", namespace=namespace, names=[LEASE_NAME])


async def _renew(client: Client, namespace: str, seconds: int) -> None:
    """Gardener's ClusterRole for the extension allows create and update on it, but no patch."""
    found = await client.live.find(Lease, LEASE_NAME, namespace)
    lease = found or Lease(metadata=ObjectMeta(name=LEASE_NAME, namespace=namespace))
    lease.spec = LeaseSpec(
        holder_identity="provider-local",
        lease_duration_seconds=seconds,
        renew_time=datetime.now(UTC),
    )
    await (client.update(lease) if found else client.create(lease))
