"""The built-in readiness checks. A kind that is not installed fails none of them."""

from collections.abc import Callable, Iterable, Sequence

from ctrlpy.cache.cache import Cache
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.failures import describe_failure
from ctrlpy.manager.health import Health
from ctrlpy.manager.replica import Replica


class NotReady(RuntimeError):
    """Something keeps the operator from working."""


def add_checks(
    health: Health, cache: Cache, controllers: Sequence[Controller], replica: Replica
) -> None:
    def add(name: str, faults: Callable[[], Iterable[str | None]]) -> None:
        async def check() -> None:
            if found := list(filter(None, faults())):
                raise NotReady("; ".join(found))

        health.add_readiness(name, check)

    add("informer-sync", lambda: [*watch_errors(cache), *_unsynced(cache)])
    add("controllers", lambda: (fault for each in controllers for fault in _faults(each, cache)))
    if replica.elector:
        add("leader-election", lambda: (e.error for e in (replica.elector, replica.shards) if e))


def watch_errors(cache: Cache) -> list[str]:
    return [describe_failure(watch.error) for watch in cache.watches if watch.error]


def _unsynced(cache: Cache) -> list[str]:
    return [
        f"{w.scope} is not synced yet"
        for w in cache.watches
        if not (w.synced or w.absent or w.error)
    ]


def _faults(controller: Controller, cache: Cache) -> list[str]:
    failing, excused = controller.retries.failing.items(), cache.namespaces.terminating
    denials = (f.message for key, f in failing if f.denied and key.namespace not in excused)
    messages = [next(denials, None), *controller.feed.source_errors.values()]
    return [f"{controller.name}: {message}" for message in messages if message]
