"""Changing the number of shards, so that replicas which disagree never work on one key together.

The leader first marks the old number as closing, then reads the old shards' Leases until all are
free, and only then announces its own. A replica first takes a shard's Lease, and then reads the
announcement before it starts work. So either the leader sees that Lease held and waits, or the
replica sees the mark and gives it up. No announcement means that the leader does all the work.
"""

import anyio

from ctrlpy.manager import lease as records
from ctrlpy.manager.election import Elector
from ctrlpy.manager.lease import Lease, Observer, clock
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.rest import ApiError, Conflict
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_ANNOTATION = "shards.ctrlpy/count"
_CLOSING = " closing"


def announced(lease: Lease | None) -> str:
    """The number in force, that number with a mark, or nothing."""
    annotations = (lease or {}).get("metadata", {}).get("annotations") or {}
    return str(annotations.get(_ANNOTATION, ""))


async def establish(leases: Leases, leader: Elector, count: int | None) -> None:
    """Return once `count` is in force. Only the leader calls this."""
    wanted, observers = str(count or ""), dict[str, Observer]()
    if announced(leader.record) == wanted:
        return
    while True:
        try:
            lease = await leases.find(leases.leader.name)
            found = announced(lease)
            if found == wanted:
                return
            old = found.removesuffix(_CLOSING)
            if old.isdecimal() and old == found:
                log.info("waiting for the old shards to be given up", old=old, new=count)
                await _announce(leases, leader, lease, old + _CLOSING)
                continue
            if not old.isdecimal() or await _all_free(leases, int(old), observers):
                await _announce(leases, leader, lease, wanted)
                return
        except Conflict:
            pass
        except ApiError as error:
            log.warning("cannot change the number of shards yet", error=error)
        await anyio.sleep(min(leases.timers.retry_period / 2, 1))


async def _announce(leases: Leases, leader: Elector, lease: Lease | None, value: str) -> None:
    leader.check()
    if lease is None or records.holder(lease) != leader.identity:
        raise Conflict(f"the Lease {leases.leader} is not ours at the moment")
    annotations = (lease["metadata"].get("annotations") or {}) | {_ANNOTATION: value}
    if not value:
        del annotations[_ANNOTATION]
    await leases.update(lease | {"metadata": lease["metadata"] | {"annotations": annotations}})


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
