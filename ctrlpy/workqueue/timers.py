"""Keys that are due later."""

import asyncio
import contextvars
import heapq
import itertools
import math
import time
from collections.abc import Callable
from typing import Generic

from ctrlpy.workqueue.lanes import K, QueuedKey


def loop_time() -> float:
    try:
        return asyncio.get_running_loop().time()
    except RuntimeError:
        return time.monotonic()


class DelayedKeys(Generic[K]):
    """Every key's timer, behind one timer of the event loop."""

    def __init__(self, on_due: Callable[[QueuedKey[K]], None]) -> None:
        self.pending: dict[K, QueuedKey[K]] = {}
        self._on_due = on_due
        self._heap: list[tuple[float, int, QueuedKey[K]]] = []
        self._order = itertools.count()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        self._loop: asyncio.AbstractEventLoop | None = None

    def set(self, entry: QueuedKey[K]) -> None:
        if (earlier := self.pending.get(entry.key)) is not None:
            earlier.fresh = entry.fresh = earlier.fresh or entry.fresh
            if earlier.at <= entry.at:
                return
        self.pending[entry.key] = entry
        heapq.heappush(self._heap, (entry.at, next(self._order), entry))
        self._sweep()
        self.arm()

    def cancel(self, key: K) -> None:
        if self.pending.pop(key, None) is not None:
            self._sweep()

    def clear(self) -> None:
        self.pending.clear()
        self._heap.clear()
        self._disarm()

    def arm(self) -> None:
        if not self._heap:
            return
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return  # The first `get` arms it.
        if loop is not self._loop or self._heap[0][0] < self._alarm_at:
            self._disarm()
            self._loop, self._alarm_at = loop, self._heap[0][0]
            # The caller's context would keep its whole pass alive for as long as the timer.
            self._alarm = loop.call_at(self._alarm_at, self._ring, context=contextvars.Context())

    def _disarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, math.inf

    def _ring(self) -> None:
        now = max(loop_time(), self._alarm_at)  # A loop may run a timer one clock tick early.
        self._disarm()
        while self._heap and self._heap[0][0] <= now:
            entry = heapq.heappop(self._heap)[2]
            if self.pending.get(entry.key) is entry:
                del self.pending[entry.key]
                self._on_due(entry)
        self._sweep()
        self.arm()

    def _sweep(self) -> None:
        """Drop superseded timers once they outnumber the live ones."""
        if not self.pending:
            self.clear()
        elif len(self._heap) > 2 * len(self.pending):
            self._heap = [slot for slot in self._heap if self.pending.get(slot[2].key) is slot[2]]
            heapq.heapify(self._heap)
            self.pending = dict(self.pending)
