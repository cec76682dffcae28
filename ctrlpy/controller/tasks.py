"""Work that is not a pass: the tasks and the periodic functions that run for each object.

The worker starts them after a pass, and stops them before a pass in which the object goes away.
"""

import asyncio
import functools
import inspect
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.awaiting import with_all_awaited
from ctrlpy.client.client import backend_of
from ctrlpy.controller.builder import ObjectTask, Periodic
from ctrlpy.controller.declaration import Declaration
from ctrlpy.controller.failures import Tracebacks, asked_delay, for_event, is_terminal
from ctrlpy.controller.reconciler import RetryError
from ctrlpy.controller.shards import HeldShard
from ctrlpy.events import EventSink
from ctrlpy.model import Request, Resource
from ctrlpy.model.duration import seconds
from ctrlpy.patch import PatchHelper
from ctrlpy.rest import Backoff
from ctrlpy.telemetry.logs import log_fields
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import supervised
from ctrlpy.usercode.threads import in_thread

_HEALTHY_AFTER = 60.0
"""Seconds of running after which a task's next failure counts as its first."""


@dataclass
class _Running:
    """The tasks of one object."""

    uid: str
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: anyio.Event = field(default_factory=anyio.Event)


class ObjectTasks:
    """Keeps a reconciler's tasks running for each object that this replica works on."""

    def __init__(
        self,
        declaration: Declaration,
        watch: Watch,
        client: Client,
        events: EventSink,
        request_pass: Callable[[Request], None],
        concurrency: int,
    ) -> None:
        self._declaration = declaration
        self._watch = watch
        self._client = client
        self._events = events
        self._request_pass = request_pass
        self._running: dict[Request, _Running] = {}
        self._slots = anyio.Semaphore(concurrency)
        """Periodic functions of many objects fall due together."""
        self._tracebacks = Tracebacks()

    def start(self, group: TaskGroup, entry: Entry, shard: HeldShard | None) -> None:
        """Start the object's tasks, unless it has them."""
        if self._declaration.tasks and entry.key not in self._running:
            running = self._running[entry.key] = _Running(entry.uid)
            group.start_soon(self._run_all, entry.key, running, shard)

    async def stop(self, key: Request, *, unless_for: Entry | None = None) -> None:
        """Stop the tasks of this key, and wait until they have ended."""
        running = self._running.get(key)
        if running is None:
            return
        if running.scope.cancel_called or not (unless_for and unless_for.uid == running.uid):
            running.scope.cancel()
            await running.ended.wait()

    def cancel_unwatched(self) -> None:
        for key, running in self._running.items():
            if not self._watch.informer_for(key.namespace):
                running.scope.cancel()

    async def _run_all(self, key: Request, running: _Running, shard: HeldShard | None) -> None:
        log_fields.set({"controller": self._declaration.reconciler.name, "object": str(key)})
        try:
            with running.scope, shard.guarding(endless=True) if shard else nullcontext():
                async with anyio.create_task_group() as tasks:
                    for task in self._declaration.tasks:
                        tasks.start_soon(self._keep_running, key, running.uid, task)
                # A task that has returned is done, so the next pass must not start it again.
                await anyio.sleep_forever()
        finally:
            del self._running[key]
            running.ended.set()
        if shard and not running.scope.cancel_called:
            # The shard may have come back while these were still cleaning up.
            self._request_pass(key)

    async def _keep_running(self, key: Request, uid: str, task: ObjectTask | Periodic) -> None:
        backoff = Backoff(*self._declaration.backoff)
        while True:
            began = time.monotonic()
            try:
                if not isinstance(task, Periodic):
                    await self._run_task(key, uid, task)
                    return
                async with self._slots:
                    await self._run_periodic(key, uid, task)
                backoff.reset()
                wait = task.interval
            except Exception as error:
                if time.monotonic() - began > _HEALTHY_AFTER:
                    backoff.reset()
                wait = asked_delay(error) or backoff.next()
                if isinstance(task, Periodic):
                    wait = task.interval if is_terminal(error) else min(wait, task.interval)
                try:
                    self._report(key, error, wait)
                except Exception:
                    # Even looking at a stranger's exception can raise.
                    plain = RetryError(f"{type(error).__name__}, which cannot be shown")
                    self._report(key, plain, wait)
            await anyio.sleep(wait)

    async def _run_task(self, key: Request, uid: str, task: ObjectTask) -> None:
        obj = await self._latest(key, uid)
        loop = asyncio.get_running_loop()

        def request_pass() -> None:
            # An SDK calls its callbacks in threads of its own.
            loop.call_soon_threadsafe(self._request_pass, key)

        call = functools.partial(task, obj, request_pass)
        await supervised(lambda: contained(call), name=self._name(key))

    async def _run_periodic(self, key: Request, uid: str, task: Periodic) -> None:
        reconciler, obj = self._declaration.reconciler, await self._latest(key, uid)
        helper = PatchHelper(self._client, obj, owned_conditions=reconciler.owned_conditions)

        async def call() -> None:
            on_loop = inspect.iscoroutinefunction(task.run)
            result = task.run(obj) if on_loop else await in_thread(task.run, obj)
            if inspect.isawaitable(result):
                await with_all_awaited(result)

        try:
            timeout = seconds(reconciler.timeout)
            await supervised(lambda: contained(call), name=self._name(key), timeout=timeout)
        except Exception:
            await helper.patch()
            raise
        await helper.patch()

    async def _latest(self, key: Request, uid: str) -> Resource:
        await backend_of(self._client).cluster.wait_readable(self._watch)
        entry = self._watch.entry(key)
        if entry is None or entry.uid != uid or entry.deleting:
            # A pass is on its way, and will stop this task.
            self._request_pass(key)
            await anyio.sleep_forever()
        assert entry is not None
        return entry.decode(self._declaration.reconciled.kinds[entry.gvk])

    def _name(self, key: Request) -> str:
        return f"task {self._declaration.reconciler.name} {key}"

    def _report(self, key: Request, error: Exception, wait: float) -> None:
        reconciler, trace = self._declaration.reconciler, self._tracebacks.of(error)
        message = describe_failure(error)
        reconciler.log.error("task failed", error=message, retry_in=round(wait, 2), exc_info=trace)
        if (entry := self._watch.entry(key)) and (told := for_event(error)) is not None:
            self._events.record(reconciler.name, entry, "Warning", "TaskFailed", told)
