"""From a change in the cache to the keys that it concerns. User code that raises is contained."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import anyio

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.index import Indexer
from ctrlpy.cache.informer import Change, Origin
from ctrlpy.controller.builder import Trigger
from ctrlpy.model import DecodeError, Request
from ctrlpy.rest import ApiError, BadRequest, Invalid, NotFound
from ctrlpy.telemetry.logs import Logger
from ctrlpy.telemetry.tracebacks import describe_error
from ctrlpy.usercode.containment import UserCode, contained
from ctrlpy.usercode.supervision import supervised
from ctrlpy.workqueue import WorkQueue

Deliver = Callable[[Request, Change], None]

_MAP_TIMEOUT = 30.0
_MAP_WORKERS = 2
_MOST_CHANGES_PER_OBJECT = 8


def lets_through(trigger: Trigger, change: Change, log: Logger) -> bool:
    """Whether the trigger's predicates let the change through. If they cannot say, it passes."""
    old, new, _ = change
    filter_update = trigger.when and old and new and old.deleting == new.deleting
    if not (trigger.where or filter_update):
        return True
    try:
        with UserCode():
            objects = [entry.decode(trigger.kinds[entry.gvk]) for entry in (old, new) if entry]
            if trigger.where and not any(map(trigger.where, objects)):
                return False
            if not (trigger.when and filter_update):
                return True
            # An object that enters or leaves `where` is, to this watch, created or deleted.
            crossed = trigger.where and not all(map(trigger.where, objects))
            return bool(crossed or trigger.when(*objects))
    except DecodeError:
        return True
    except Exception:
        log.exception("predicate failed", **_about(change.subject))
        return True


def indexer(
    trigger: Trigger, function: Callable[[Any], Iterable[Hashable]], log: Logger
) -> Indexer:
    def values(entry: Entry) -> Collection[Hashable] | None:
        try:
            with UserCode():
                found = function(entry.decode(trigger.kinds[entry.gvk]))
                # A lone string would be taken for its letters.
                return [found] if isinstance(found, str) else set(found)
        except DecodeError as error:
            log.warning("cannot index an object", error=error, **_about(entry))
        except Exception:
            log.exception("index function failed", **_about(entry))
        return None

    return values


class Mapper:
    """Runs one map function on tasks of its own, so that it never holds up an informer."""

    def __init__(self, trigger: Trigger, deliver: Deliver, log: Logger) -> None:
        self._trigger = trigger
        self._deliver = deliver
        self._log = log
        self._queue: WorkQueue[Request] = WorkQueue(base_delay=0.2, max_delay=5.0)
        self._changes: dict[Request, list[Change]] = {}

    @property
    def idle(self) -> bool:
        return self._queue.idle

    def submit(self, change: Change) -> None:
        key = change.subject.key
        self._keep(key, [*self._changes.get(key, ()), change])
        self._queue.add(key, fresh=change.origin is not Origin.FIRST_LIST)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(_MAP_WORKERS):
                tasks.start_soon(self._work)

    def _keep(self, key: Request, changes: list[Change]) -> None:
        if len(changes) > _MOST_CHANGES_PER_OBJECT:
            # Under a backlog, the first and the last state stand for those in between.
            first, last = changes[0], changes[-1]
            changes = [first._replace(origin=Origin.RELIST), last._replace(origin=Origin.RELIST)]
        self._changes[key] = changes

    async def _work(self) -> None:
        while True:
            key = (await self._queue.get()).key
            changes = self._changes.pop(key, [])
            try:
                while changes:
                    await self._map(changes[0])
                    del changes[0]
                self._queue.forget(key)
            except (ApiError, TimeoutError) as error:
                if not self._queue.failures(key):
                    about = _about(changes[0].subject)
                    self._log.warning(
                        "map function failed; retrying", error=describe_error(error), **about
                    )
                self._keep(key, changes + self._changes.get(key, []))
                self._queue.retry(key)
            finally:
                self._queue.done(key)

    async def _map(self, change: Change) -> None:
        requests: dict[Request, None] = {}
        for entry in filter(None, (change.old, change.new)):
            try:
                with UserCode():
                    requests.update(dict.fromkeys(await self._call(entry)))
            except DecodeError as error:
                self._log.warning("cannot map an object", error=error, **_about(entry))
            except Exception as error:
                # An outage passes. A missing object or a bug would only fail again.
                final = type(error) in (BadRequest, Invalid, NotFound)
                if isinstance(error, ApiError | TimeoutError) and not final:
                    raise
                self._log.exception("map function failed", **_about(entry))
        for request in requests:
            self._deliver(request, change)

    async def _call(self, entry: Entry) -> list[Request]:
        assert self._trigger.to_requests is not None
        mapped = self._trigger.to_requests(entry.decode(self._trigger.kinds[entry.gvk]))
        if inspect.isawaitable(mapped):
            call = functools.partial(contained, lambda: mapped)
            found = await supervised(call, name="map function", timeout=_MAP_TIMEOUT)
        else:
            found = mapped
        requests = [found] if isinstance(found, Request) else list(found or ())
        if not all(isinstance(request, Request) for request in requests):
            raise TypeError("a map function must return Requests, such as [obj.key]")
        return requests


def _about(entry: Entry) -> dict[str, str]:
    return {"kind": entry.gvk.kind, "watched": str(entry.key)}
