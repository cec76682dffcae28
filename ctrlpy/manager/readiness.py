"""The built-in readiness checks. A kind that is not installed fails none of them."""

from collections.abc import Sequence
from functools import partial

from ctrlpy.cache.cache import Cache
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.outcomes import describe
from ctrlpy.manager.duties import Duties
from ctrlpy.manager.health import Health


class NotReady(RuntimeError):
    """Something keeps the operator from working."""


def add_checks(
    health: Health, cache: Cache, controllers: Sequence[Controller], duties: Duties
) -> None:
    health.add_readiness("informer-sync", partial(check_watches, cache))
    health.add_readiness("controllers", partial(check_controllers, cache, controllers))
    if duties.elector:
        health.add_readiness("leader-election", partial(check_election, duties))


def watch_errors(cache: Cache) -> list[str]:
    return [describe(watch.error) for watch in cache.watches if watch.error]


async def check_watches(cache: Cache) -> None:
    unsynced = [w for w in cache.watches if not (w.synced or w.absent or w.error)]
    _fail_on(watch_errors(cache) + [f"{watch.scope} is not synced yet" for watch in unsynced])


async def check_controllers(cache: Cache, controllers: Sequence[Controller]) -> None:
    faults = []
    for controller in controllers:
        denials = (
            failure.message
            for key, failure in controller.outcomes.failing.items()
            if failure.denied and key.namespace not in cache.namespaces.terminating
        )
        messages = [next(denials, None), *controller.feed.source_errors.values()]
        faults += [f"{controller.name}: {message}" for message in messages if message]
    _fail_on(faults)


async def check_election(duties: Duties) -> None:
    _fail_on([part.error for part in (duties.elector, duties.shards) if part and part.error])


def _fail_on(faults: Sequence[str]) -> None:
    if faults:
        raise NotReady("; ".join(faults))
