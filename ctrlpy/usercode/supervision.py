"""Runs user code so that it sees cancellation as in plain asyncio: once.

ctrlpy itself uses anyio's cancel scopes, which cancel again at every `await`. That would cut off a
`finally` block or an `async with` in user code. So user code runs in a task of its own, outside
those scopes, and its caller waits until that task and its threads have really ended.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from ctrlpy.telemetry.logs import get_logger
from ctrlpy.usercode.threads import Threads, current_threads

T = TypeVar("T")
log = get_logger(__name__)

CLEANUP_SECONDS = 5.0
"""After this time, cancelled code is cancelled again at every `await`."""
_FIRST_WARNING, _NEXT_WARNINGS = 1.0, 60.0


class TimedOut(TimeoutError):
    """A supervised call was cancelled because it ran past its timeout."""


async def supervised(
    call: Callable[[], Awaitable[T]], *, name: str, timeout: float | None = None
) -> T:
    """Await `call()`. If the caller is cancelled or the time is up, cancel it and let it clean up.

    `name` is for the task and for the log. Raises `TimedOut`, or what the call raises.
    """
    running = _Call(call, name)
    try:
        if not await running.wait(timeout):
            await running.cancel()
            if running.cancelled:
                raise TimedOut(f"it was cancelled after {timeout:g} s")
        return running.result()
    except asyncio.CancelledError:
        if not running.task.done():
            await running.cancel()
            running.log_failure()
        raise
    finally:
        await running.wait_for_threads()


class _Call(Generic[T]):
    """The task of one supervised call.

    It is cancelled through a scope of its own, so that anyio's shields in user code still protect.
    A second, shielded scope inside that one lets only a single cancellation through.
    """

    def __init__(self, call: Callable[[], Awaitable[T]], name: str) -> None:
        self._outer, self._inner = anyio.CancelScope(), anyio.CancelScope(shield=True)
        self._threads = Threads()
        self._results: list[T] = []
        self.task = asyncio.create_task(self._run(call), name=name)

    async def _run(self, call: Callable[[], Awaitable[T]]) -> None:
        current_threads.set(self._threads)
        with self._outer, self._inner:
            self._results.append(await call())

    @property
    def cancelled(self) -> bool:
        return self._outer.cancelled_caught or self.task.cancelled()

    def result(self) -> T:
        self.task.result()
        return self._results[0]

    def log_failure(self) -> None:
        if not self.task.cancelled() and (error := self.task.exception()) is not None:
            log.error("its clean-up failed", task=self.task.get_name(), exc_info=error)

    async def wait(self, timeout: float | None) -> bool:
        await asyncio.wait([self.task], timeout=timeout)
        return self.task.done()

    async def cancel(self) -> None:
        deadline = anyio.current_time() + CLEANUP_SECONDS
        with anyio.CancelScope(shield=True):
            self._outer.cancel()
            # Lowering the shield cancels the task at once, unless it is shielded or about to run.
            while not self._cancel_once() and anyio.current_time() < deadline:
                if await self.wait(0.001):
                    return
            if await self.wait(deadline - anyio.current_time()):
                return
            log.warning("cutting off a slow clean-up", task=self.task.get_name())
            self._inner.shield = False
            while not await self.wait(_NEXT_WARNINGS):
                log.warning(
                    "waiting for a task that ignores cancellation", task=self.task.get_name()
                )

    def _cancel_once(self) -> bool:
        before = self.task.cancelling()
        self._inner.shield = False
        self._inner.shield = True
        return self.task.cancelling() > before

    async def wait_for_threads(self) -> None:
        # A call that has succeeded may leave a thread running on purpose.
        for ended in self._threads.unfinished(awaited_too=not self._results):
            with anyio.move_on_after(_FIRST_WARNING, shield=True):
                await ended.wait()
            while not ended.is_set():
                log.warning(
                    "waiting for a thread, which cannot be cancelled; until it ends, its object "
                    "gets no other pass and the operator does not stop",
                    task=self.task.get_name(),
                )
                with anyio.move_on_after(_NEXT_WARNINGS, shield=True):
                    await ended.wait()
