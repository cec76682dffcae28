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
        spec = LeaseSpec(
            holder_identity="provider-local",
            lease_duration_seconds=seconds,
            renew_time=datetime.now(UTC),
        )
        next_beat = anyio.current_time() + seconds
        try:
            await client.apply(
                Lease(metadata=ObjectMeta(name=LEASE_NAME, namespace=namespace), spec=spec)
            )
        except ApiError as error:
            log.warning("cannot renew the heartbeat", error=str(error))
            await anyio.sleep(min(seconds, _LONGEST_RETRY))
        else:
            await anyio.sleep_until(next_beat)
