"""Measures the event loop's lag, and names the code that blocks it.

A task ticks on the loop, and a thread samples the loop's stack while a tick is overdue. Time counts
against a task only if the loop's thread spent it computing or asleep in that task: not while the
process was frozen, and not while the thread waited for a processor.
"""

import asyncio
import inspect
import sys
import threading
import time
from pathlib import Path
from types import FrameType

from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

_log = get_logger(__name__)

_REPEAT_SECONDS = 60.0
"""How long a warning is not repeated for the same controller and function."""


async def watch_loop(*, threshold: float = 1.0) -> None:
    """Until cancelled, warn about whatever blocks the loop for over `threshold` seconds.

    A task named `pass <controller> <key>` is reported as that controller and object.
    """
    if not threshold > 0:
        raise ValueError(f"the watchdog's threshold must be above 0 seconds, not {threshold}")
    tick = threshold / 4
    sampler = _Sampler(threshold)
    sampler.start()
    try:
        while True:
            sampler.due = time.monotonic() + tick
            await asyncio.sleep(tick)
            metrics.LOOP_LAG_SECONDS.observe(max(time.monotonic() - sampler.due, 0.0))
    finally:
        sampler.stopped.set()


class _Sampler(threading.Thread):
    """Must be created on the loop's thread."""

    def __init__(self, threshold: float) -> None:
        super().__init__(name="ctrlpy watchdog", daemon=True)
        self.due = time.monotonic()
        self.stopped = threading.Event()
        self._threshold = threshold
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._stat = Path(f"/proc/self/task/{threading.get_native_id()}/stat")
        self._cpu_clock: int | None = None
        if sys.platform == "linux":
            self._cpu_clock = time.pthread_getcpuclockid(self._loop_thread)
        self._warned: dict[tuple[str, str], float] = {}

    def run(self) -> None:
        step = self._threshold / 10
        suspect: tuple[float, int] | None = None
        blocked = 0.0
        while True:
            start, cpu = time.monotonic(), self._cpu_seconds()
            pause = max(self.due - start, 0.0) + step
            if self.stopped.wait(pause) or self._loop.is_closed():
                return
            due, task, now = self.due, asyncio.current_task(self._loop), time.monotonic()
            if now <= due or not self._loop.is_running():
                continue
            computed = min(self._cpu_seconds() - cpu, now - due)
            # This thread wakes late if the process stood still, or if the loop kept the GIL.
            late = now - start > pause + step
            if suspect != (due, id(task)):
                suspect, blocked = (due, id(task)), computed if late else 0.0
            elif late or self._runnable():
                blocked += computed
            else:
                blocked += now - start
            if blocked >= self._threshold:
                self._warn(task, due)

    def _cpu_seconds(self) -> float:
        try:
            return 0.0 if self._cpu_clock is None else time.clock_gettime(self._cpu_clock)
        except OSError:  # The loop's thread has ended.
            return 0.0

    def _runnable(self) -> bool:
        """Whether the loop's thread has or wants a processor, where the system tells."""
        try:
            return self._stat.read_bytes().rpartition(b") ")[2].startswith(b"R")
        except OSError:
            return False

    def _warn(self, task: "asyncio.Task[object] | None", due: float) -> None:
        frame = sys._current_frames().get(self._loop_thread)  # noqa: SLF001 - documented
        if frame is None:
            return
        fields = _culprit(task) | {"at": _place(_blocking_caller(frame)), "inside": _place(frame)}
        if self.due != due or asyncio.current_task(self._loop) is not task:
            return  # The loop has moved on, so the stack may be someone else's.
        now = time.monotonic()
        self._warned = {key: at for key, at in self._warned.items() if now - at < _REPEAT_SECONDS}
        # A computation moves from line to line, so the function stands for its lines.
        caller = _blocking_caller(frame).f_code
        key = (fields.get("controller", ""), f"{caller.co_filename} {caller.co_qualname}")
        if key not in self._warned:
            self._warned[key] = now
            _log.warning(
                "The event loop is blocked, which stalls every controller and the Lease. "
                "Move the blocking call into asyncio.to_thread()",
                **fields,
                seconds=round(now - due, 1),
            )


def _culprit(task: "asyncio.Task[object] | None") -> dict[str, str]:
    if task is None:
        return {}
    match task.get_name().split(" ", 2):
        case ["pass" | "task", controller, key]:
            return {"controller": controller, "object": key}
        case _:
            return {"task": task.get_name()}


def _blocking_caller(innermost: FrameType) -> FrameType:
    """The innermost `async def`, which holds the line to fix however deep the library below it."""
    frame: FrameType | None = innermost
    while frame is not None:
        if frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return frame
        frame = frame.f_back
    return innermost


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
