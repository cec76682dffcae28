"""ctrlpy's two operators, beside a timer that finds the longest stall of the event loop."""

import asyncio
import time

from prometheus_client import Gauge

import ctrlpy
from benchmarks.compare.operators.ctrlpy_pods import PodReconciler
from ctrlpy import Manager, Options, Plugin
from examples.widget import WidgetReconciler

_TICK = 0.005
_STALL = Gauge("benchmark_stall_seconds", "The longest that the timer was late.")
_STALL_CPU = Gauge("benchmark_stall_cpu_seconds", "The most CPU time between two ticks.")


class StallTimer(Plugin[Options]):
    name = "stall-timer"

    def setup(self, manager: Manager) -> None:
        manager.add_runnable(self._tick, leader_only=False)

    async def _tick(self) -> None:
        longest = busiest = 0.0
        _STALL.set_function(lambda: longest)
        _STALL_CPU.set_function(lambda: busiest)
        while True:
            due, cpu = time.monotonic() + _TICK, time.thread_time()
            await asyncio.sleep(_TICK)
            longest = max(longest, time.monotonic() - due)
            busiest = max(busiest, time.thread_time() - cpu)


if __name__ == "__main__":
    ctrlpy.main(StallTimer(), WidgetReconciler(), PodReconciler())
