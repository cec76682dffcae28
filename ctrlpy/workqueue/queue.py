"""`WorkQueue`, which decides whose turn it is.

Rules:
- A key waits at most once and is with at most one worker. Added while a worker has it, it is held
  back until `done`.
- A key has at most one timer, the earliest asked for. Handing the key out cancels it.
- Fresh keys go first, but the others get a share of the turns that grows as they age. Within
  each of the two lanes groups take turns, and a group's keys go in order of arrival.
- Only a failure count outlives a finished key, until `forget`.

The queue belongs to one event loop at a time and is not thread-safe.
"""

import asyncio
import math
import random
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic

from ctrlpy.telemetry import metrics
from ctrlpy.workqueue.lanes import K, Lane, QueuedKey, discard
from ctrlpy.workqueue.timers import DelayedKeys, loop_time

_MAX_REASONS = 8
_FRESH_TURNS = 8
"""How many fresh keys in a row may pass a key that is not fresh."""
_AGED_SECONDS = 1.0
"""From this age on, keys that are not fresh get every other turn."""
_LONGEST_STRETCH = 0.002
"""Seconds after which `get` lets other tasks run, in case its caller never awaits anything else."""


class QueueClosed(Exception):
    """The queue hands out no more keys."""


@dataclass(slots=True, frozen=True)
class WorkItem(Generic[K]):
    """A key that a worker now holds, until it calls `done`."""

    key: K
    """The key itself."""
    reasons: tuple[str, ...]
    """The first few distinct reasons it was queued for."""
    waited: float
    """Seconds since it became due."""


class _Meters:
    """The metrics of a named queue. The gauges read the newest queue of that name."""

    def __init__(self, queue: "WorkQueue[Any]", name: str) -> None:
        self.adds = metrics.QUEUE_ADDS.labels(name, name)
        self.retries = metrics.QUEUE_RETRIES.labels(name, name)
        self.wait = metrics.QUEUE_WAIT_SECONDS.labels(name, name)
        self.work = metrics.QUEUE_WORK_SECONDS.labels(name, name)
        reference = weakref.ref(queue)
        meter_together(name, lambda: [] if (live := reference()) is None else [live])


def meter_together(name: str, queues: Callable[[], "list[WorkQueue[Any]]"]) -> None:
    """Make the gauges of this name read these queues as one."""

    def ages() -> list[float]:
        now = loop_time()
        # Copied in one step, since a scrape may come from another thread.
        return [now - held.at for each in queues() for held in list(each._held.values())]  # noqa: SLF001

    metrics.QUEUE_DEPTH.labels(name, name).set_function(lambda: sum(map(len, queues())))
    metrics.QUEUE_UNFINISHED_SECONDS.labels(name, name).set_function(lambda: sum(ages()))
    metrics.QUEUE_LONGEST_SECONDS.labels(name, name).set_function(lambda: max(ages(), default=0.0))


class WorkQueue(Generic[K]):
    """Deduplicates keys and hands each to one worker at a time.

    A queue with a `name` reports the `workqueue_*` metrics. `group` maps a key to its group, such
    as its namespace. A key's first retry comes after `base_delay` seconds, and each further one
    after twice as long, up to `max_delay`.
    """

    def __init__(
        self,
        *,
        name: str = "",
        group: Callable[[K], Hashable] | None = None,
        base_delay: float = 0.05,
        max_delay: float = 300.0,
    ) -> None:
        if not 0 < base_delay <= max_delay:
            raise ValueError(
                f"a work queue needs 0 < base_delay <= max_delay, not {base_delay} and {max_delay}"
            )
        self._group = group
        self._base_delay = base_delay
        self._max_delay = max_delay
        self._waiting: dict[K, QueuedKey[K]] = {}
        self._held: dict[K, QueuedKey[K]] = {}
        self._failures: dict[K, int] = {}
        self._fresh: Lane[K] = Lane()
        self._rest: Lane[K] = Lane()
        self._passed_over = 0
        self._timers: DelayedKeys[K] = DelayedKeys(self._enqueue)
        self._getters: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self._yield_at = 0.0
        self._closed = False
        self._meters = _Meters(self, name) if name else None

    def __len__(self) -> int:
        """How many keys are due and wait for a worker."""
        return len(self._waiting)

    @property
    def idle(self) -> bool:
        """Whether no key is waiting or with a worker. Timers do not count."""
        return not self._waiting and not self._held

    def add(self, key: K, *, reason: str = "", after: float = 0.0, fresh: bool = True) -> None:
        """Queue `key`, now or `after` so many seconds. A closed queue ignores this.

        Pass `fresh=False` for an initial list or a resync, so that real changes go first.
        """
        if math.isnan(after):
            raise ValueError(f"cannot queue {key!r} after NaN seconds")
        if self._closed:
            return
        group = self._group(key) if self._group else None
        entry = QueuedKey(key, group, fresh, (reason,) if reason else (), loop_time())
        if after > 0:
            entry.at += after
            self._timers.set(entry)
        else:
            self._enqueue(entry)

    def retry(self, key: K, *, reason: str = "retry", max_delay: float | None = None) -> float:
        """Count a failure and queue `key` after its backoff, which is returned.

        `max_delay` replaces the queue's limit for this retry. A key keeps the freshness that it
        was handed out with.
        """
        failures = self.failures(key)
        limit = self._max_delay if max_delay is None else max_delay
        delay = min(self._base_delay * 2.0 ** min(failures, 64), limit) * random.uniform(0.75, 1)
        held = self._held.get(key)
        self.add(key, reason=reason, after=delay, fresh=held is None or held.fresh)
        self._failures[key] = failures + 1
        if self._meters:
            self._meters.retries.inc()
        return delay

    def forget(self, key: K) -> None:
        """Reset the failure count of `key`."""
        discard(self._failures, key)

    def failures(self, key: K) -> int:
        """How often `key` was retried since it was last forgotten."""
        return self._failures.get(key, 0)

    def due_in(self, key: K) -> float | None:
        """Seconds until `key` is due: 0 if it is waiting, None if it is not queued at all."""
        if key in self._waiting:
            return 0.0
        timer = self._timers.pending.get(key)
        return None if timer is None else max(timer.at - loop_time(), 0.0)

    async def get(self) -> WorkItem[K]:
        """Wait for a key, and call `done` with it afterwards. A cancelled call takes no key."""
        self._timers.arm()
        if time.monotonic() > self._yield_at and not self._must_wait():
            await asyncio.sleep(0)
            self._yield_at = time.monotonic() + _LONGEST_STRETCH
        while self._must_wait():
            getter = asyncio.get_running_loop().create_future()
            self._getters[getter] = None
            try:
                await getter
            except asyncio.CancelledError:
                self._getters.pop(getter, None)
                if not self._must_wait():
                    self._wake()  # The wake-up may have been meant for this caller.
                raise
        if self._closed:
            raise QueueClosed("the work queue is closed")
        return self._hand_out()

    def done(self, key: K) -> None:
        """Give back a key from `get`. If it was added meanwhile, it now becomes available."""
        if (held := self._held.pop(key, None)) is None:
            raise ValueError(f"{key!r} is not with a worker: call done() once for each get()")
        if self._meters:
            self._meters.work.observe(loop_time() - held.at)
        if (entry := self._waiting.get(key)) is not None:
            self._offer(entry)

    def close(self) -> None:
        """Drop what is queued and make every `get` raise `QueueClosed`. `done` still works."""
        self._closed = True
        self._timers.clear()
        self._waiting.clear()
        self._fresh.groups.clear()
        self._rest.groups.clear()
        while self._getters:
            self._wake()

    def _must_wait(self) -> bool:
        return not (self._fresh.groups or self._rest.groups or self._closed)

    def _enqueue(self, entry: QueuedKey[K]) -> None:
        waiting = self._waiting.setdefault(entry.key, entry)
        if waiting is entry:
            if self._meters:
                self._meters.adds.inc()
            if entry.key not in self._held:
                self._offer(entry)
            return
        for reason in entry.reasons:
            if len(waiting.reasons) < _MAX_REASONS and reason not in waiting.reasons:
                waiting.reasons += (reason,)
        if entry.fresh and not waiting.fresh:
            waiting.fresh = True
            if entry.key not in self._held:
                self._rest.remove(waiting)
                self._fresh.push(waiting)

    def _offer(self, entry: QueuedKey[K]) -> None:
        (self._fresh if entry.fresh else self._rest).push(entry)
        self._wake()

    def _wake(self) -> None:
        while self._getters:
            getter, _ = self._getters.popitem(last=False)
            if not getter.done():
                getter.set_result(None)
                return

    def _next_lane(self, now: float) -> Lane[K]:
        if self._fresh.groups and self._rest.groups:
            aged = now - self._rest.peek().at >= _AGED_SECONDS
            if self._passed_over < (1 if aged else _FRESH_TURNS):
                self._passed_over += 1
                return self._fresh
        self._passed_over = 0
        return self._rest if self._rest.groups else self._fresh

    def _hand_out(self) -> WorkItem[K]:
        now = loop_time()
        entry = self._next_lane(now).pop()
        discard(self._waiting, entry.key)
        self._timers.cancel(entry.key)
        waited, entry.at = max(now - entry.at, 0.0), now
        self._held[entry.key] = entry
        if self._meters:
            self._meters.wait.observe(waited)
        return WorkItem(entry.key, entry.reasons, waited)
