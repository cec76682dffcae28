"""The worker loop: take a key from the queue, run its pass, and decide when the next one is due.

Events flow one way. `sources/` fills the queue, the workers here empty it, and `passes.py` runs
each pass. The queue hands a key to one worker at a time.
"""

import contextvars
import logging
import operator
import time
from contextlib import nullcontext

import anyio

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.context import Pass, write_guard
from ctrlpy.controller.binding import Binding, bind
from ctrlpy.controller.diagnostics.hints import likely_mistakes, unwatched_children
from ctrlpy.controller.diagnostics.history import History
from ctrlpy.controller.diagnostics.hotloops import HotLoops
from ctrlpy.controller.failures import Outdated, for_event, own_origin
from ctrlpy.controller.passes import Passes
from ctrlpy.controller.reconciler import (
    AnyReconciler,
    RetryError,
    TerminalError,
    overrides,
)
from ctrlpy.controller.retries import Retries
from ctrlpy.controller.sources.feed import Feed
from ctrlpy.controller.sources.intake import Intake
from ctrlpy.controller.tasks import ObjectTasks
from ctrlpy.events import EventSink
from ctrlpy.model import GroupVersionKind, Request
from ctrlpy.telemetry import metrics, tracing
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.usercode.containment import UserCode
from ctrlpy.workqueue import QueueClosed, WorkItem, WorkQueue


class Controller:
    """Runs one reconciler, with a queue and workers of its own."""

    def __init__(
        self,
        reconciler: AnyReconciler,
        cluster: Cluster,
        events: EventSink,
        concurrency: int,
        binding: Binding | None = None,
    ) -> None:
        """A fleet brings the `binding`, since it runs one reconciler in many clusters."""
        self.cluster_name = cluster.name
        name = self.name = reconciler.name
        self.reconciler = reconciler
        self.concurrency = reconciler.concurrency or concurrency
        self.started = False
        self.running: set[Request] = set()
        self._cluster = cluster
        self._events = events
        own_watches: list[Watch] = []
        self.client = Client(cluster, name, own_watches)
        binding = binding or bind(reconciler, self.client, events)
        self.declaration, self.loop_access, field_manager = binding
        self._log = reconciler.log
        client = self.client.with_field_manager(field_manager)
        first, longest = self.declaration.backoff
        self.watch = cluster.cache.share(self.declaration.reconciled.scope)
        """The watch on the reconciled kind."""
        self.queue: WorkQueue[Request] = WorkQueue(
            name=name, group=operator.attrgetter("namespace"), base_delay=first, max_delay=longest
        )
        self.history, self.hot_loops = History(), HotLoops()
        self.intake = Intake(self.queue, self.watch, wants_missing=overrides(reconciler, "missing"))
        self.feed = Feed(self.declaration, cluster.cache, self.intake, self.history, self._log)
        self.passes = Passes(self.declaration, self.watch, client, events)
        self.retries = Retries(reconciler, self.queue, longest=longest)
        self._tasks = ObjectTasks(
            self.declaration, self.watch, client, events, self.intake.add, self.concurrency
        )
        own_watches.extend(watch for _, watch in self.feed.watches)
        self.watch.on_left += [self.forget_foreign, self._tasks.cancel_unwatched]

        self._held_back: dict[str, set[Request]] = {}
        """By namespace, the keys that wait until every watched kind is listed there."""
        self._announced: list[str] = []
        self._stopping = False
        self._tried: set[Request] = set()
        self._replaced: set[Request] = set()
        self._next_turn = 0.0
        self._unwatched: set[str] = set()
        self._tracer = tracing.tracer()
        self._seconds = metrics.RECONCILE_SECONDS.labels(name)
        metrics.ACTIVE_WORKERS.labels(name).set_function(self.running.__len__)
        metrics.MAX_WORKERS.labels(name).set(self.concurrency)

    async def run(self) -> None:
        """Returns after `stop`, once the running passes have ended."""
        for hint in likely_mistakes(self.reconciler):
            self._log.warning("this looks like a mistake", hint=hint)
        self.loop_access.guard = write_guard.get()
        own_origin.set(self._cluster.connection.origin)
        if not await self._wait_for_cache():
            return
        async with anyio.create_task_group() as self._background:
            await self._background.start(self.feed.run)
            self._background.start_soon(self._release_held_back)
            self.started = True
            self._log.debug("controller started", workers=self.concurrency)
            self._context = contextvars.copy_context()
            async with anyio.create_task_group() as self._workers:
                for _ in range(self.concurrency):
                    self._start_worker()
            self._background.cancel_scope.cancel()

    def stop(self) -> None:
        """Start no further pass."""
        self._stopping = True
        self.queue.close()
        self._cluster.cache.state.notify()

    def replace_worker(self, key: Request) -> None:
        """The pass of `key` has a long wait. Start another worker, and end its own with it."""
        if key in self.running and key not in self._replaced:
            self._replaced.add(key)
            self._context.copy().run(self._start_worker)

    # The worker loop, in the order in which it runs.

    def _start_worker(self) -> None:
        self._workers.start_soon(self._work, name=f"worker {self.name}")

    async def _work(self) -> None:
        while True:
            try:
                item = await self.queue.get()
            except QueueClosed:
                return
            try:
                if rate := self.declaration.passes_per_second:
                    await self._wait_for_turn(rate)
                if await self._wait_for_cache() and self._admit(item):
                    await self._process(item)
            finally:
                self.running.discard(item.key)
                self.queue.done(item.key)
            if self._replaced and item.key in self._replaced:
                self._replaced.remove(item.key)
                return

    async def _wait_for_turn(self, rate: float) -> None:
        """Keep to the reconciler's rate limit."""
        turn = max(self._next_turn, anyio.current_time())
        self._next_turn = turn + 1 / rate
        with anyio.CancelScope(deadline=turn):
            await self._cluster.cache.state.until(lambda: self._stopping)

    async def _wait_for_cache(self) -> bool:
        """Wait until every watched kind is listed. Returns False if stopped meanwhile."""

        def ready() -> bool:
            if self._stopping or self._cache_is_current():
                self._announced = []
                return True
            if (absent := self.absent_kinds) and not set(absent) <= set(self._announced):
                self._announced = absent
                hint = "install the CRD, or pass --install-crds if it is this operator's"
                if self.cluster_name:
                    hint = "install the CRD in the member; `ctrlpy generate member` writes yours"
                self._log.warning("waiting for a kind", kind=", ".join(absent), hint=hint)
            return False

        await self._cluster.cache.state.until(ready)
        return not self._stopping

    def _admit(self, item: WorkItem[Request]) -> bool:
        """Whether to run a pass now. If not, this arranges for a later one where that is needed."""
        key = item.key
        if self._holds_back(key.namespace):
            self._held_back.setdefault(key.namespace, set()).add(key)
            return False
        if self._cluster.dry_run:
            # Nothing that a dry pass writes is stored, so a second would only plan it again.
            first = key not in self._tried
            self._tried.add(key)
            return first
        entry = self.watch.entry(key)
        generation = entry.generation if entry and not entry.deleting else None
        if wait := self.hot_loops.wait(key, generation):
            for reason in item.reasons or ("",):
                self.queue.add(key, reason=reason, after=wait)
            return False
        if self._is_foreign(key):
            self.intake.note_foreign(key)
            self.queue.forget(key)
            return False
        return True

    async def _process(self, item: WorkItem[Request]) -> None:
        """Run a pass under its shard's Lease, and then start or stop the object's tasks."""
        shard = self.intake.shards.shard_for(item.key) if self.intake.shards else None
        self.running.add(item.key)
        with shard.guarding() if shard else nullcontext():
            with Pass(self.name, str(item.key)) as running:
                await (self._run_traced if self._tracer else self._run_pass)(item, running)
            entry = self.watch.entry(item.key)
            if not running.accepted and running.outcome not in ("failed", "outdated"):
                await self._tasks.stop(item.key)
            elif (
                entry
                and entry.uid == running.accepted
                and not (entry.deleting or self._cluster.dry_run)
            ):
                self._tasks.start(self._background, entry, shard)

    async def _run_traced(self, item: WorkItem[Request], running: Pass) -> str | None:
        assert self._tracer
        attributes = {f"ctrlpy.{name}": value for name, value in running.log_fields.items()}
        with tracing.span(self._tracer, f"reconcile {self.name}", attributes) as span:
            running.log_fields["trace_id"] = f"{span.get_span_context().trace_id:032x}"
            error = await self._run_pass(item, running)
            span.set_attribute("ctrlpy.triggers", tuple(map(str, item.reasons)))
            span.set_attribute("ctrlpy.outcome", running.outcome)
            if error:
                tracing.fail(span, error)
        return error

    async def _run_pass(self, item: WorkItem[Request], running: Pass) -> str | None:
        """Run the pass, schedule the next and record it. Returns the error's text if it failed."""
        key, began = item.key, time.monotonic()
        entry, failure = None, None
        try:
            with self.intake.holding(key, running), UserCode():
                if self._log.isEnabledFor(logging.DEBUG):
                    self._log.debug("pass started", triggers=item.reasons)
                entry = await self.passes.find(key)
                await self._tasks.stop(key, unless_for=None if entry and entry.deleting else entry)
                result = await self.passes.run(key, entry, running)
            self.retries.succeeded(key, result, exists=entry is not None)
        except Exception as error:
            try:
                failure = self._failed(key, entry, running, error)
            except Exception:
                # Even looking at a stranger's exception can raise.
                plain = RetryError(f"{type(error).__name__}, which cannot be shown")
                failure = self._failed(key, entry, running, plain)
        seconds = time.monotonic() - began
        self._seconds.observe(seconds)
        next_in = self.queue.due_in(key)
        self.history.add(item, running, seconds=seconds, error=failure, next_in=next_in)
        if entry and (loop := self.hot_loops.observe(entry, item.reasons, running.writes)):
            self._log.warning("hot loop; slowing this object down", cause=str(loop))
            self._events.record(self.name, entry, "Warning", "HotLoop", str(loop))
            self.hot_loops.count(self.name, loop)
        if running.children:
            self._warn_of_unwatched(running.children)
        return failure

    def _warn_of_unwatched(self, children: set[GroupVersionKind]) -> None:
        for kind in unwatched_children(self.declaration, children) - self._unwatched:
            self._unwatched.add(kind)
            hint = f"nothing repairs a {kind} that is edited or deleted: add builder.owns({kind})"
            self._log.warning("this looks like a mistake", hint=hint)

    def _failed(self, key: Request, entry: Entry | None, running: Pass, error: Exception) -> str:
        if isinstance(error, Outdated) and self._cluster.dry_run:
            # No second pass will make up for it, so the plan would be short without a word.
            error = TerminalError(f"{error}; the plan is incomplete, so run it again")
        self.retries.failed(key, error)
        # An Event about an Event would be reconciled, and fail, in its turn.
        tell = entry and entry.gvk.kind != "Event" and not running.warned
        if entry and tell and (message := for_event(error)) is not None:
            self._events.record(self.name, entry, "Warning", "ReconcileFailed", message)
        running.outcome = "outdated" if isinstance(error, Outdated) else "failed"
        return describe_failure(error)

    # Which keys this replica can work on now.

    @property
    def absent_kinds(self) -> list[str]:
        """The kinds that are not installed, and without which no pass runs."""
        return [
            str(w.scope) for trigger, w in self.feed.watches if w.absent and not trigger.optional
        ]

    @property
    def idle(self) -> bool:
        if self.absent_kinds:
            return True
        return self.started and self._cache_is_current() and self.queue.idle and self.feed.idle

    def forget_foreign(self) -> None:
        """Drop the failures of keys whose shard or namespace has left: no pass would clear them."""
        for key in list(self.retries.failing):
            unwatched = key.namespace and not self.watch.informer_for(key.namespace)
            if unwatched or self._is_foreign(key):
                self.retries.failing.pop(key)
                self.queue.forget(key)

    def _is_foreign(self, key: Request) -> bool:
        return self.intake.shards is not None and not self.intake.shards.shard_for(key)

    def _cache_is_current(self) -> bool:
        return all(w.current or (w.absent and t.optional) for t, w in self.feed.watches)

    def _holds_back(self, namespace: str) -> bool:
        return any(watch.holds_back(namespace) for _, watch in self.feed.watches)

    async def _release_held_back(self) -> None:
        def readable() -> list[str]:
            return [each for each in self._held_back if not self._holds_back(each)]

        while True:
            await self._cluster.cache.state.until(readable)
            for namespace in readable():
                for key in self._held_back.pop(namespace):
                    self.queue.add(key, reason="start", fresh=False)
