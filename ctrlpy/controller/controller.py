"""A reconciler with its queue and workers."""

import asyncio
import operator
import os
import time
from collections.abc import Iterator
from typing import Any

import anyio

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.reader import Reader
from ctrlpy.controller import passes
from ctrlpy.controller.declaration import declare
from ctrlpy.controller.feed import Feed
from ctrlpy.controller.outcomes import Outcomes
from ctrlpy.controller.reconciler import Reconciler, Result
from ctrlpy.events import Events, EventSink
from ctrlpy.model import Request
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.context import Pass, current_pass
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.workqueue import Item, QueueClosed, WorkQueue


class Controller:
    def __init__(
        self, reconciler: Reconciler[Any], cluster: Cluster, sink: EventSink, *, concurrency: int
    ) -> None:
        name = self.name = reconciler.name
        self.reconciler = reconciler
        self.started = False
        self._cluster = cluster
        self._concurrency = reconciler.concurrency or concurrency
        self._log = reconciler.log = get_logger(type(reconciler).__module__, controller=name)
        own_watches: list[Watch] = []
        reconciler.client = Client(cluster, name, own_watches)
        reconciler.events = Events(sink, name)
        self.declaration = declare(reconciler)
        self.queue: WorkQueue[Request] = WorkQueue(
            name=name, group=operator.attrgetter("namespace")
        )
        self.outcomes = Outcomes(reconciler, self.queue)
        self.feed = Feed(self.declaration, cluster.cache, self.queue, self._log)
        own_watches.extend(watch for _, watch in self.feed.watches)
        self.watch = self.feed.watches[0][1]
        """The watch on the reconciled kind."""
        self._announced: list[str] = []
        self._stopping = False
        self._active = metrics.ACTIVE_WORKERS.labels(name)
        self._seconds = metrics.RECONCILE_SECONDS.labels(name)
        metrics.MAX_WORKERS.labels(name).set(self._concurrency)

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

    async def run(self) -> None:
        """Returns after `stop`, once the running passes have ended."""
        if not await self._wait_until_able():
            return
        async with anyio.create_task_group() as feeding:
            await feeding.start(self.feed.run)
            self.started = True
            self._log.info("controller started", workers=self._concurrency)
            async with anyio.create_task_group() as workers:
                for _ in range(self._concurrency):
                    workers.start_soon(self._work)
            feeding.cancel_scope.cancel()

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

    async def _work(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        while True:
            try:
                item = await self.queue.get()
            except QueueClosed:
                return
            try:
                if await self._wait_until_able():
                    # The watchdog's thread can read a task's name, but not its context.
                    task.set_name(f"pass {self.name} {item.key}")
                    await self._process(item)
            finally:
                task.set_name(f"worker {self.name}")
                self.queue.done(item.key)

    async def _process(self, item: Item[Request]) -> None:
        key, began = item.key, time.monotonic()
        running = Pass(self.name, str(key), os.urandom(4).hex())
        token = current_pass.set(running)
        self._active.inc()
        try:
            with self.feed.muting_echoes(key, running):
                self._log.debug("pass started", triggers=item.reasons)
                result, exists = await self._pass(key, running)
            self.outcomes.succeeded(key, result, exists=exists)
        except Exception as error:
            self.outcomes.failed(key, error)
        except asyncio.CancelledError:
            # Awaiting a task that someone cancelled raises this too, and must not end the worker.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            self.outcomes.failed(key, RuntimeError("the pass awaited something that was cancelled"))
        finally:
            self._active.dec()
            self._seconds.observe(time.monotonic() - began)
            current_pass.reset(token)

    async def _pass(self, key: Request, running: Pass) -> tuple[Result | None, bool]:
        watch, trigger = self.watch, self.declaration.reconciled
        await watch.wait_readable()
        informer = watch.informers.get(None) or watch.informers.get(key.namespace)
        if informer is None or watch.resource is None:
            return None, False
        if watch.resource.namespaced and not key.namespace:
            raise ValueError(f"the key {key} needs a namespace: check the map function or source")
        entry = informer.store.visible.get(key)
        gvk, metadata_only = watch.resource.gvk, watch.scope.metadata_only
        if entry and not informer.ordered:
            entry = await Reader(self._cluster).find_live(gvk, key, metadata_only=metadata_only)
        if entry:
            return await passes.run_for_object(self.reconciler, trigger, entry, running), True
        if getattr(self.reconciler.missing, "__func__", None) is Reconciler.missing:
            return None, False
        # An object that has left the selector is not gone.
        narrowed = watch.scope.labels or watch.scope.fields or not informer.ordered
        if narrowed and await Reader(self._cluster).find_live(gvk, key, metadata_only=True):
            return None, False
        return await passes.run_for_missing(self.reconciler, key), False
