"""The named checks behind the liveness and readiness probes."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import re
import threading
from collections.abc import Callable, Collection

import anyio
from pydantic import ValidationError

from ctrlpy.telemetry.tracebacks import describe_error, text_of
from ctrlpy.usercode.containment import UserCode

Check = Callable[[], object]


class Health:
    """A manager's `health`: the checks behind its probes.

    Checks take no arguments and raise to fail. The probe shows the message to whoever asks.

    A check that takes over 5 seconds fails. An `async def` check runs on the event loop.
    Any other runs in a thread, so that it may block.
    """

    def __init__(self, *, timeout: float = 5.0) -> None:
        self._liveness = Checks("liveness", timeout)
        self._readiness = Checks("readiness", timeout)
        self.add_liveness("ping", _ping)

    def add_liveness(self, name: str, check: Check) -> None:
        """Add a check to `/healthz`. It should fail only for what a restart would mend."""
        self._liveness.add(name, check)

    def add_readiness(self, name: str, check: Check) -> None:
        """Add a check to `/readyz`."""
        self._readiness.add(name, check)


async def _ping() -> None:
    """Passes whenever the event loop turns."""


class Checks:
    """The checks of one probe."""

    def __init__(self, kind: str, timeout: float) -> None:
        self._kind = kind
        self._timeout = timeout
        self._checks: dict[str, Check] = {}
        self._in_thread: dict[str, concurrent.futures.Future[object]] = {}

    @property
    def names(self) -> list[str]:
        return sorted(self._checks)

    def add(self, name: str, check: Check) -> None:
        if not re.fullmatch(r"\w[\w.:/-]*", name):
            raise ValueError(
                f"{name!r} cannot name a {self._kind} check, since it becomes part of a URL: "
                "use letters, digits and _ . : / -"
            )
        if name in self._checks:
            raise ValueError(f"there is already a {self._kind} check {name!r}: pick another name")
        if not callable(check):
            raise TypeError(f"the {self._kind} check {name!r} must be a function: do not call it")
        self._checks[name] = check

    async def failures(self, names: Collection[str]) -> dict[str, str]:
        """Run these checks side by side, and return the message of each that failed."""
        failed: dict[str, str] = {}

        async def run(name: str) -> None:
            if (message := await self._failure(name)) is not None:
                failed[name] = message

        async with anyio.create_task_group() as group:
            for name in names:
                group.start_soon(run, name)
        return failed

    async def _failure(self, name: str) -> str | None:
        check = self._checks[name]
        with anyio.move_on_after(self._timeout):
            try:
                on_loop = inspect.iscoroutinefunction(check)
                with UserCode():
                    result = check() if on_loop else await self._call_in_thread(name)
                    if inspect.isawaitable(result):
                        result = await result
            except Exception as error:
                text = (
                    describe_error(error) if isinstance(error, ValidationError) else text_of(error)
                )
                return " ".join(text.split()) or type(error).__name__
            # `lambda: is_connected` must not pass for ever.
            return "the check returned False" if result is False else None
        return f"no answer within {self._timeout:g} s"

    async def _call_in_thread(self, name: str) -> object:
        """At most one thread per check, and a daemon: one that hangs must not block the exit."""
        while (earlier := self._in_thread.get(name)) is not None and not earlier.done():  # noqa: ASYNC110
            await anyio.sleep(0.01)
        outcome = self._in_thread[name] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def call() -> None:
            try:
                outcome.set_result(self._checks[name]())
            except BaseException as error:
                # StopIteration, SystemExit and the like must not reach the event loop.
                safe = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome.set_exception(error if safe else RuntimeError(repr(error)))

        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[call], name=f"check {name}", daemon=True).start()
        return await asyncio.wrap_future(outcome)


def probes(health: Health) -> dict[str, Checks]:
    """The checks by the path of their probe."""
    return {"healthz": health._liveness, "readyz": health._readiness}
