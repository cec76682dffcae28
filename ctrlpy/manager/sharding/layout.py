"""Changing the layout, so that replicas which disagree on it never work on one key together.

A layout is the number of shards and the set of reconcilers that are sharded.

The leader first marks the old layout as closing, then reads the old shards' Leases until all are
free, and only then announces its own. A replica first takes a shard's Lease, and then reads the
announcement before it starts work. So either the leader sees that Lease held and waits, or the
replica sees the mark and gives it up. No announcement means that the leader does all the work.
"""

import hashlib
from collections.abc import Iterable

import anyio

from ctrlpy.manager import lease as records
from ctrlpy.manager.election import Elector
from ctrlpy.manager.lease import Lease, Observer, clock
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.rest import ApiError, Conflict
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_ANNOTATION = "shards.ctrlpy/layout"
_CLOSING = " closing"


def name_of(count: int, reconcilers: Iterable[str]) -> str:
    """Replicas of every release must agree on this."""
    digest = hashlib.sha256(",".join(sorted(reconcilers)).encode()).hexdigest()
    return f"{count}-{digest[:8]}"


def announced(lease: Lease | None) -> str:
    """The layout in force, that layout with a mark, or nothing."""
    annotations = (lease or {}).get("metadata", {}).get("annotations") or {}
    return str(annotations.get(_ANNOTATION, ""))


async def establish(leases: Leases, leader: Elector, wanted: str) -> None:
    """Return once the layout `wanted` is in force. Only the leader calls this."""
    observers: dict[str, Observer] = {}
    if announced(leader.record) == wanted:
        return
    while True:
        try:
            found = announced(await leases.find(leases.leader.name))
            if found == wanted:
                return
            count = found.partition("-")[0]
            if count.isdecimal() and not found.endswith(_CLOSING):
                log.info("waiting for the old shards to be given up", old=found, new=wanted)
                await leader.annotate(_ANNOTATION, found + _CLOSING)
                continue
            if not count.isdecimal() or await _all_free(leases, int(count), observers):
                await leader.annotate(_ANNOTATION, wanted)
                return
        except Conflict:
            pass
        except ApiError as error:
            log.warning("cannot change the layout of the shards yet", error=error)
        await anyio.sleep(min(leases.timers.retry_period / 2, 1))


async def maintain(leases: Leases, leader: Elector, wanted: str) -> None:
    """Until cancelled. If an edit of the Lease dropped the announcement, all work would stop."""
    while True:
        await anyio.sleep(leases.timers.retry_period)
        await establish(leases, leader, wanted)


async def _all_free(leases: Leases, count: int, observers: dict[str, Observer]) -> bool:
    free = True
    for name in (leases.shard_name(count, shard) for shard in range(count)):
        observer = observers.setdefault(name, Observer(leases.timers.lease_duration))
        # It has expired only if it was still unchanged when asked for after its time.
        asked = clock()
        observer.see(lease := await leases.find(name), clock())
        released = lease is not None and not records.holder(lease)
        free &= released or observer.free_at <= asked
    return free
