"""A reconciler with its queue and workers."""

import asyncio
import operator
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import Any

import anyio
import anyio.lowlevel

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.declaration import declare
from ctrlpy.controller.feed import Feed
from ctrlpy.controller.journal import Journal
from ctrlpy.controller.outcomes import Outcomes
from ctrlpy.controller.reconciler import Reconciler, overrides
from ctrlpy.controller.runner import Runner
from ctrlpy.controller.slips import likely_slips
from ctrlpy.controller.tenure import Share, shard_of
from ctrlpy.events import Events, EventSink
from ctrlpy.model import Request
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.workqueue import QueueClosed, WorkItem, WorkQueue

_MOST_MISSING = 10_000


class Controller:
    def __init__(
        self, reconciler: Reconciler[Any], cluster: Cluster, sink: EventSink, *, concurrency: int
    ) -> None:
        name = self.name = reconciler.name
        self.reconciler = reconciler
        self.started = False
        self.share: Share | None = None
        """Set if replicas share this controller's keys."""
        self._cluster = cluster
        self.concurrency = reconciler.concurrency or concurrency
        self._log = reconciler.log = get_logger(type(reconciler).__module__, controller=name)
        own_watches: list[Watch] = []
        reconciler.client = Client(cluster, name, own_watches)
        reconciler.events = Events(sink, name)
        self.declaration = declare(reconciler)
        self.queue: WorkQueue[Request] = WorkQueue(
            name=name, group=operator.attrgetter("namespace")
        )
        self.outcomes = Outcomes(reconciler, self.queue)
        self.journal = Journal(reconciler)
        self.feed = Feed(self.declaration, cluster.cache, self.queue, self._log)
        self.feed.on_ignored = self.journal.history.note_ignored
        self.feed.admits = self._ours_or_noted
        own_watches.extend(watch for _, watch in self.feed.watches)
        self.watch = self.feed.watches[0][1]
        """The watch on the reconciled kind."""
        self.watch.on_left.append(self.forget_foreign)
        self._missing: OrderedDict[Request, None] = OrderedDict()
        """The latest keys of others' shards that had no object, for which no list would ask."""
        self._held_back: dict[str, set[Request]] = {}
        """By namespace, the keys that wait until every watched kind is listed there."""
        self._announced: list[str] = []
        self._stopping = False
        self._tried: set[Request] = set()
        self._runner = Runner(self, cluster)
        self.running = self._runner.running
        metrics.MAX_WORKERS.labels(name).set(self.concurrency)

    @property
    def absent_kinds(self) -> list[str]:
        """The kinds without which no pass runs."""
        return [
            str(w.scope) for trigger, w in self.feed.watches if w.absent and not trigger.optional
        ]

    @property
    def idle(self) -> bool:
        if self.absent_kinds:
            return True
        return self.started and self._can_work() and self.queue.idle and self.feed.idle

    def entries(self) -> Iterator[Entry]:
        for informer in self.watch.informers.values():
            yield from informer.store.visible.values()

    def entry(self, key: Request) -> Entry | None:
        informer = self.watch.informer_for(key.namespace)
        return informer.store.visible.get(key) if informer else None

    async def run(self) -> None:
        """Returns after `stop`, once the running passes have ended."""
        for slip in likely_slips(self.reconciler):
            self._log.warning("this looks like a mistake", hint=slip)
        if not await self._wait_until_able():
            return
        async with anyio.create_task_group() as feeding:
            await feeding.start(self.feed.run)
            feeding.start_soon(self._release_held_back)
            self.started = True
            self._log.debug("controller started", workers=self.concurrency)
            async with anyio.create_task_group() as workers:
                for _ in range(self.concurrency):
                    workers.start_soon(self._work)
            feeding.cancel_scope.cancel()

    async def take_over(self, shards: Collection[int]) -> None:
        """Queue the keys of these shards, which were dropped while others held them."""
        assert self.share is not None
        for count, key in enumerate([*(entry.key for entry in self.entries()), *self._missing], 1):
            if shard_of(key, self.share.count) in shards:
                self._missing.pop(key, None)
                self.queue.add(key, reason="shard taken over", fresh=False)
            if count % 500 == 0:
                await anyio.lowlevel.checkpoint()

    def forget_foreign(self) -> None:
        """Drop the failures of keys whose shard or namespace has left: no pass would clear them."""
        for key in list(self.outcomes.failing):
            unwatched = key.namespace and not self.watch.informer_for(key.namespace)
            if unwatched or (self.share and not self.share.tenure_for(key)):
                self.outcomes.failing.pop(key)
                self.queue.forget(key)

    def stop(self) -> None:
        self._stopping = True
        self.queue.close()
        self._cluster.cache.state.notify()

    def _can_work(self) -> bool:
        return all(w.current or (w.absent and t.optional) for t, w in self.feed.watches)

    async def _wait_until_able(self) -> bool:
        """False if stopped meanwhile."""

        def able() -> bool:
            if self._stopping or self._can_work():
                self._announced = []
                return True
            if (absent := self.absent_kinds) and not set(absent) <= set(self._announced):
                self._announced = absent
                hint = "install the CRD, or pass --install-crds if it is this operator's"
                self._log.warning("waiting for a kind", kind=", ".join(absent), hint=hint)
            return False

        await self._cluster.cache.state.until(able)
        return not self._stopping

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

    async def _work(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        while True:
            try:
                item = await self.queue.get()
            except QueueClosed:
                return
            try:
                if await self._wait_until_able() and self._admit(item):
                    # The watchdog's thread can read a task's name, but not its context.
                    task.set_name(f"pass {self.name} {item.key}")
                    await self._run_pass(item)
            finally:
                task.set_name(f"worker {self.name}")
                self.queue.done(item.key)

    async def _run_pass(self, item: WorkItem[Request]) -> None:
        if self.share is None:
            await self._runner.run(item)
        elif tenure := self.share.tenure_for(item.key):
            with tenure.guarding():
                await self._runner.run(item)
        else:
            self._ours_or_noted(item.key)
            self.queue.forget(item.key)

    def _ours_or_noted(self, key: Request) -> bool:
        """False if the key is another replica's, which may not get to it before a handover."""
        if self.share is None or self.share.tenure_for(key):
            return True
        if overrides(self.reconciler, "missing") and self.entry(key) is None:
            self._missing[key] = None
            self._missing.move_to_end(key)
            if len(self._missing) > _MOST_MISSING:
                self._missing.popitem(last=False)
        return False

    def _admit(self, item: WorkItem[Request]) -> bool:
        key = item.key
        if self._holds_back(key.namespace):
            self._held_back.setdefault(key.namespace, set()).add(key)
            return False
        if self._cluster.dry_run:
            # Nothing that a dry pass writes is stored, so a second would only plan it again.
            first = key not in self._tried
            self._tried.add(key)
            return first
        entry = self.entry(key)
        generation = entry.generation if entry and not entry.deleting else None
        if wait := self.journal.hot_loops.wait(key, generation):
            for reason in item.reasons or ("",):
                self.queue.add(key, reason=reason, after=wait)
        return not wait
