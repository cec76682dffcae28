"""Waiting for an answer that may be slow, on a connection that may be dead.

The two look alike. A short timeout throws away a slow answer, and a long one wastes the time on a
dead connection. So an overdue attempt is left running, and another is started beside it.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from ctrlpy.rest import ApiError

T = TypeVar("T")


async def hedged(
    attempt: Callable[[], Awaitable[T]], *, after: float, when_overdue: Callable[[], None]
) -> T:
    """The result of the first attempt that succeeds. The caller bounds the time.

    An `ApiError` is raised only when no other attempt is still waiting for its answer.

    Args:
        after: The seconds without an answer until the next attempt starts.
        when_overdue: Called before each attempt but the first.
    """
    results: list[T] = []
    failure: Exception | None = None
    running = 0

    async def run() -> None:
        nonlocal running, failure
        try:
            results.append(await attempt())
        except Exception as error:
            running -= 1
            if running and isinstance(error, ApiError):
                pause.deadline = min(pause.deadline, anyio.current_time() + after / 6)
                return
            failure = error
        attempts.cancel_scope.cancel()

    async with anyio.create_task_group() as attempts:
        while True:
            running += 1
            attempts.start_soon(run)
            with anyio.move_on_after(after) as pause:
                await anyio.sleep_forever()
            when_overdue()
    if failure and not results:
        raise failure
    return results[0]
