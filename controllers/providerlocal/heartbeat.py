"""The Lease by which Gardener sees that this extension is alive."""

from datetime import UTC, datetime

import anyio

from controllers.providerlocal.names import EXTENSION
from ctrlpy import ApiError, Client, ObjectMeta, get_logger
from ctrlpy.api.coordination_v1 import Lease, LeaseSpec

LEASE_NAME = "gardener-extension-heartbeat"

_LONGEST_RETRY = 5

log = get_logger(__name__)


async def beat(client: Client, *, namespace: str, seconds: int) -> None:
    """Renew it until cancelled. A failure is logged and tried again."""
    client = client.with_field_manager(EXTENSION)
    while True:
        next_beat = anyio.current_time() + seconds
        try:
            await _renew(client, namespace, seconds)
        except ApiError as error:
            log.warning("cannot renew the heartbeat", error=str(error))
            await anyio.sleep(min(seconds, _LONGEST_RETRY))
        else:
            await anyio.sleep_until(next_beat)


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
