"""The built-in readiness checks. A kind that is not installed fails none of them.

Nor do they wait for a kind that the operator converts: the API server may need the conversion in
order to list it, and a Service sends that call only to a Pod that is ready.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from ctrlpy.cache.cache import Cache
from ctrlpy.controller.controller import Controller
from ctrlpy.manager.health import Health
from ctrlpy.manager.replica import Replica
from ctrlpy.rest import Forbidden
from ctrlpy.telemetry.tracebacks import describe_failure


class NotReady(RuntimeError):
    """Something keeps the operator from working."""


def add_checks(
    health: Health,
    cache: Cache,
    controllers: Sequence[Controller],
    replica: Replica,
    converted: Collection[tuple[str, str]],
) -> None:
    """`converted` has the group and kind of each conversion webhook."""

    def add(name: str, faults: Callable[[], Iterable[str | None]]) -> None:
        async def check() -> None:
            if found := list(filter(None, faults())):
                raise NotReady("; ".join(found))

        health.add_readiness(name, check)

    add("informer-sync", lambda: _unsynced(cache, converted))
    add("controllers", lambda: (fault for each in controllers for fault in _faults(each, cache)))
    if replica.elector:
        add("leader-election", lambda: (e.error for e in (replica.elector, replica.shards) if e))


def watch_errors(cache: Cache) -> list[str]:
    return [describe_failure(watch.error) for watch in cache.watches if watch.error]


def _unsynced(cache: Cache, converted: Collection[tuple[str, str]]) -> Iterator[str]:
    for watch in cache.watches:
        excused = any((gvk.group, gvk.kind) in converted for gvk in watch.scope.versions)
        if watch.error and (not excused or isinstance(watch.error, Forbidden)):
            yield describe_failure(watch.error)
        elif not (excused or watch.synced or watch.absent):
            yield f"{watch.scope} is not synced yet"


def _faults(controller: Controller, cache: Cache) -> list[str]:
    failing, excused = controller.retries.failing.items(), cache.namespaces.terminating
    denials = (f.message for key, f in failing if f.denied and key.namespace not in excused)
    messages = [next(denials, None), *controller.feed.source_errors.values()]
    return [f"{controller.name}: {message}" for message in messages if message]
