"""Keeps what user code raises from ending more than the call that it was raised in."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ctrlpy.telemetry.tracebacks import describe_error

T = TypeVar("T")


class UserCode:
    """A `with` block around user code, after which `except Exception` catches every failure.

    It turns `SystemExit`, a stray `CancelledError` and the like into a `RuntimeError`. Only Ctrl-C
    and the end of the calling task get through as they are.
    """

    def __enter__(self) -> None:
        self._task = _running_task()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or isinstance(error, Exception | KeyboardInterrupt):
            return
        # The garbage collector closes an abandoned coroutine from outside its task.
        task = self._task
        ending = task and (task.cancelling() or task is not _running_task())
        if ending and not isinstance(error, SystemExit):
            return
        if isinstance(error, asyncio.CancelledError):
            raise RuntimeError("it awaited a cancelled task") from error
        raise RuntimeError(f"it raised {describe_error(error)}") from error


def _running_task() -> "asyncio.Task[object] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


async def contained(call: Callable[[], Awaitable[T]]) -> T:
    """Await `call()` inside `UserCode`."""
    with UserCode():
        return await call()
