"""Fills a controller's queue from its watches and outside sources."""

import functools
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Protocol

import anyio
import anyio.lowlevel
from anyio.abc import TaskStatus

from ctrlpy.cache.cache import Cache
from ctrlpy.cache.informer import Change, Origin
from ctrlpy.cache.watch import Watch
from ctrlpy.controller.builder import Relation, Source, Trigger
from ctrlpy.controller.causes import cause_of
from ctrlpy.controller.declaration import Declaration
from ctrlpy.controller.diagnostics.history import History
from ctrlpy.controller.reconciler import overrides
from ctrlpy.controller.sources import routing
from ctrlpy.controller.sources.batches import growing_batches
from ctrlpy.controller.sources.references import Referrers
from ctrlpy.model import MetadataOnly, Request
from ctrlpy.ownership import ByAnnotations, annotated_owner
from ctrlpy.rest import ApiError, Backoff
from ctrlpy.telemetry.logs import Logger
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import supervised

_LONGEST_FIRST_MAPPING = 2.0
"""Seconds that the first passes wait for map functions, to run once and not twice."""
_SOURCE_RECOVERY = 10.0
"""A source that has run this long counts as working again."""


class Inlet(Protocol):
    """Takes the keys. It is an `Intake`, or leads to one."""

    def add(self, key: Request, change: Change | None = None) -> None: ...


class Feed:
    """Turns the changes of a controller's watches into keys, and runs its outside sources.

    A change passes the predicates, is mapped to the keys that it concerns, and goes to the
    `Intake`.
    """

    def __init__(
        self, declaration: Declaration, cache: Cache, intake: Inlet, history: History, log: Logger
    ) -> None:
        self.watches = [(trigger, cache.share(trigger.scope)) for trigger in declaration.triggers]
        self.source_errors: dict[Source, str] = {}
        self._declaration = declaration
        self._intake = intake
        self._history = history
        self._log = log
        self._replaying = False
        self._mappers: list[routing.Mapper] = []
        self.reconciled_kinds = {(gvk.group, gvk.kind) for gvk in declaration.reconciled.kinds}
        for trigger, function in declaration.indexes:
            cache.share(trigger.scope).indexers[function] = routing.indexer(trigger, function, log)
        self._referrers = {
            id(trigger): Referrers(*self.watches[0], trigger.references, log)
            for trigger in declaration.triggers
            if trigger.references
        }

    @property
    def idle(self) -> bool:
        return not self._replaying and all(mapper.idle for mapper in self._mappers)

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Starts from all that is cached. Earlier changes are ignored, so a standby keeps none."""
        routes = [(watch, route) for t, watch in self.watches if (route := self._route(t))]
        # Every reconciled object is queued anyway, so other kinds can only add keys without one.
        reconciled_suffice = routes and not (
            self._mappers or overrides(self._declaration.reconciler, "missing")
        )
        async with anyio.create_task_group() as tasks:
            for mapper in self._mappers:
                tasks.start_soon(mapper.run)
            if reconciled_suffice:
                for watch, route in routes:
                    watch.handlers.append(route)
                # No key comes twice, so the first passes need not wait until all are queued.
                self._replaying = True
                tasks.start_soon(self._replay, *routes[0])
            else:
                for watch, route in routes:
                    watch.handlers.append(route)
                    await self._replay(watch, route)
                with anyio.move_on_after(_LONGEST_FIRST_MAPPING):
                    while not self.idle:  # noqa: ASYNC110 - brief, and only at the start
                        await anyio.sleep(0.005)
            for source in self._declaration.sources:
                tasks.start_soon(self._keep_running, source)
            task_status.started()
            await anyio.sleep_forever()

    async def _replay(self, watch: Watch, route: Callable[[Change], None]) -> None:
        stores = [informer.store for informer in watch.informers.values()]
        cached = list(chain.from_iterable(store.observed.values() for store in stores))
        for batch in growing_batches(cached, largest=100):
            for entry in batch:
                route(Change(None, entry, Origin.FIRST_LIST))
            await anyio.lowlevel.checkpoint()
        self._replaying = False

    def _route(self, trigger: Trigger) -> Callable[[Change], None] | None:
        if trigger.relation is Relation.RECONCILED:
            forward: Callable[[Change], None] = self._to_itself
        elif trigger.relation is Relation.OWNED:
            forward = functools.partial(self._to_controllers, trigger)
        elif trigger.references:
            forward = functools.partial(self._to_referrers, self._referrers[id(trigger)])
        elif trigger.to_requests:
            self._mappers.append(routing.Mapper(trigger, self._intake.add, self._log))
            return functools.partial(self._filter, trigger, self._mappers[-1].submit)
        else:
            return None
        return functools.partial(self._filter, trigger, forward)

    def _filter(self, trigger: Trigger, forward: Callable[[Change], None], change: Change) -> None:
        if routing.lets_through(trigger, change, self._log):
            forward(change)
        elif trigger.relation is Relation.RECONCILED:
            self._history.note_ignored(change.subject.key, str(cause_of(change)))

    def _to_itself(self, change: Change) -> None:
        self._intake.add(change.subject.key, change)

    def _to_referrers(self, referrers: Referrers, change: Change) -> None:
        for key in referrers.of(change.subject.key):
            self._intake.add(key, change)

    def _to_controllers(self, trigger: Trigger, change: Change) -> None:
        keys = {
            Request(owner.name, entry.key.namespace)
            for entry in filter(None, (change.old, change.new))
            for owner in entry.owners
            if owner.controller
            and (owner.api_version.rpartition("/")[0], owner.kind) in self.reconciled_kinds
        }
        if isinstance(trigger.ownership, ByAnnotations):
            keys.update(self._annotated_owners(trigger, trigger.ownership, change))
        for key in keys:
            self._intake.add(key, change)

    def _annotated_owners(
        self, trigger: Trigger, ownership: ByAnnotations, change: Change
    ) -> Iterator[Request]:
        for entry in filter(None, (change.old, change.new)):
            # Entries keep no annotations. Metadata alone decodes even if the model does not fit.
            obj = entry.try_decode(MetadataOnly.of(trigger.kinds[entry.gvk]))
            for _, kind in self.reconciled_kinds:
                if obj and (key := annotated_owner(ownership, obj, kind)):
                    yield key

    async def _keep_running(self, source: Source) -> None:
        def enqueue(request: Request) -> None:
            if not isinstance(request, Request):
                raise TypeError(f"enqueue takes a Request, not {type(request).__name__}")
            self._intake.add(request)

        async def recover() -> None:
            await anyio.sleep(_SOURCE_RECOVERY)
            self.source_errors.pop(source, None)
            backoff.reset()

        backoff = Backoff(0.2, 10.0)
        while True:
            async with anyio.create_task_group() as timer:
                timer.start_soon(recover)
                try:
                    await supervised(lambda: contained(lambda: source(enqueue)), name="source")
                    self.source_errors.pop(source, None)
                    return
                except Exception as error:
                    self.source_errors[source] = describe_failure(error)
                    trace = not isinstance(error, ApiError)
                    self._log.error(
                        "event source failed", error=describe_failure(error), exc_info=trace
                    )
                finally:
                    timer.cancel_scope.cancel()
            await anyio.sleep(backoff.next())
