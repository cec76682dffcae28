"""Runs user code so that it sees cancellation as in plain asyncio: once.

ctrlpy itself uses anyio's cancel scopes, which cancel again at every `await`. That would cut off a
`finally` block or an `async with` in user code. So user code runs in a task of its own, outside
those scopes, and its caller waits until that task and its threads have really ended.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from ctrlpy.telemetry.logs import get_logger, log_failure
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
        running.report_failure()
        raise
    finally:
        await running.wait_for_threads()


class _ObservedTask(asyncio.Task[None]):
    """A task that tells when it is cancelled."""

    on_cancel: Callable[[object], None] | None = None

    def cancel(self, msg: object = None) -> bool:
        if self.on_cancel:
            self.on_cancel(msg)
        return super().cancel(msg)


class _Call(Generic[T]):
    """The task of one supervised call.

    It is cancelled through a scope of its own, so that anyio's shields in user code still protect.
    A second scope inside that one has its shield down only until one cancellation has got through.
    """

    def __init__(self, call: Callable[[], Awaitable[T]], name: str) -> None:
        self._outer, self._inner = anyio.CancelScope(), anyio.CancelScope(shield=True)
        self._threads = Threads()
        self._results: list[T] = []
        self.task = _ObservedTask(self._run(call), name=name)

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

    def report_failure(self) -> None:
        """The caller was cancelled, so nobody else will hear that the call has failed."""
        if not self.task.cancelled() and (error := self.task.exception()) is not None:
            log_failure(log, "a cancelled task failed", error, task=self.task.get_name())

    async def wait(self, timeout: float | None) -> bool:
        """Like `asyncio.wait`, which would cost a tenth of a pass that has nothing to do."""
        loop = self.task.get_loop()
        woken = loop.create_future()

        def wake(_: object = None) -> None:
            if not woken.done():
                woken.set_result(None)

        self.task.add_done_callback(wake)
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()
        return self.task.done()

    async def cancel(self) -> None:
        self._delivered: asyncio.Future[None] = asyncio.Future()
        with anyio.CancelScope(shield=True):
            self.task.on_cancel = self._on_cancel
            self._inner.shield = False
            self._outer.cancel()
            # A shield in user code holds the cancellation back. The clean-up starts after that.
            either: list[asyncio.Future[None]] = [self.task, self._delivered]
            while True:
                done, _ = await asyncio.wait(
                    either, timeout=_NEXT_WARNINGS, return_when=asyncio.FIRST_COMPLETED
                )
                if done:
                    break
                log.warning("waiting for a task that is shielded", task=self.task.get_name())
            if await self.wait(CLEANUP_SECONDS):
                return
            log.warning("cutting off a slow clean-up", task=self.task.get_name())
            self._inner.shield = False
            while not await self.wait(_NEXT_WARNINGS):
                log.warning(
                    "waiting for a task that ignores cancellation", task=self.task.get_name()
                )

    def _on_cancel(self, message: object) -> None:
        # anyio names the scope in the message. User code has scopes and timeouts of its own.
        if f"{id(self._outer):x}" in str(message) and not self._delivered.done():
            self._inner.shield = True
            self._delivered.set_result(None)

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
