"""Keeps track of the threads that user code starts, since a thread cannot be cancelled.

When a task that awaits `asyncio.to_thread` is cancelled, the thread runs on unseen. To see it, we
wrap `run_in_executor` of the event loop. The wrapper does nothing outside a supervised call.
"""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

from ctrlpy.telemetry.logs import get_logger, log_failure

T = TypeVar("T")
log = get_logger(__name__)

_executor = ThreadPoolExecutor(max_workers=10_000, thread_name_prefix="ctrlpy")
"""Its callers limit themselves. The loop's own executor is small, and name lookups need it."""


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Like `asyncio.to_thread`, but it never waits for a free thread."""
    run = functools.partial(contextvars.copy_context().run, _without_stop_iteration, function)
    return await asyncio.get_running_loop().run_in_executor(_executor, run, *arguments)


def _without_stop_iteration(function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except StopIteration as error:
        # A future cannot carry this one, and would never finish.
        raise RuntimeError("it raised StopIteration") from error


class _Job:
    """One function that was handed to a thread."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.future: asyncio.Future[Any] = asyncio.Future()
        """What the caller awaits. It is cancelled if the caller has given up."""
        self.ended = asyncio.Event()
        self.claim = threading.Lock()
        """Taken by the thread when it starts, or by us to keep it from starting."""
        self._function = function
        self._loop = asyncio.get_running_loop()

    def __call__(self, *arguments: Any) -> Any:
        if not self.claim.acquire(blocking=False):
            return None
        try:
            return self._function(*arguments)
        except Exception as error:
            if self.future.cancelled():
                log_failure(log, "a thread failed after its caller was cancelled", error)
            raise
        finally:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                self._loop.call_soon_threadsafe(self.ended.set)


class Threads:
    """The threads of one supervised call."""

    def __init__(self) -> None:
        self._jobs: list[_Job] = []
        loop = asyncio.get_running_loop()
        if not hasattr(loop.run_in_executor, "tracks_threads"):
            wrapper = functools.partial(_run_in_executor, loop.run_in_executor)
            vars(wrapper)["tracks_threads"] = True
            vars(loop)["run_in_executor"] = wrapper

    def add(self, job: _Job) -> None:
        self._jobs = [*(each for each in self._jobs if not each.ended.is_set()), job]

    def unfinished(self, *, awaited_too: bool) -> list[asyncio.Event]:
        """The end of each thread that nobody waits for any more, or else of every thread."""
        ends = []
        for job in self._jobs:
            if job.future.cancelled() and job.claim.acquire(blocking=False):
                job.ended.set()
            elif not job.ended.is_set() and (job.future.cancelled() or awaited_too):
                ends.append(job.ended)
        return ends


current_threads: contextvars.ContextVar[Threads | None] = contextvars.ContextVar(
    "current_threads", default=None
)


def _run_in_executor(
    original: Callable[..., "asyncio.Future[T]"],
    executor: Executor | None,
    func: Callable[..., T],
    *args: Any,
) -> "asyncio.Future[T]":
    threads = current_threads.get()
    # A pool of processes or interpreters would have to pickle the job.
    if threads is None or not (executor is None or type(executor) is ThreadPoolExecutor):
        return original(executor, func, *args)
    job = _Job(func)
    job.future = original(executor, job, *args)
    threads.add(job)
    return job.future
