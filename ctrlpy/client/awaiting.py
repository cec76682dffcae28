"""Catches a forgotten `await`, which Python only warns of and a type checker often misses."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Self, TypeAlias, TypeVar, cast

_Call: TypeAlias = "CoroutineType[Any, Any, Any]"
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


class Calls:
    """Notes the calls of `must_be_awaited` methods that are made inside its `with` block."""

    def __init__(self) -> None:
        self._made: list[_Call] = []
        self._open = False

    def __enter__(self) -> Self:
        self._token, self._open = _calls.set(self), True
        return self

    def __exit__(self, *_: object) -> None:
        _calls.reset(self._token)
        # A task that was started in the block keeps this object, and must not go on filling it.
        self._made, self._open = [], False

    def note(self, call: _Call) -> None:
        if self._made and inspect.getcoroutinestate(self._made[-1]) == inspect.CORO_CLOSED:
            self._made.pop()
        if self._open:
            self._made.append(call)

    async def require_awaited(self) -> None:
        if self._unstarted():
            # One that was just handed to a task starts on the loop's next turn.
            await asyncio.sleep(0)
        if forgotten := self._unstarted():
            for call in forgotten:
                call.close()
            raise TypeError(f"{forgotten[0].__name__}(...) did nothing: put `await` before it")

    def _unstarted(self) -> list[_Call]:
        return [c for c in self._made if inspect.getcoroutinestate(c) == inspect.CORO_CREATED]


_calls: ContextVar[Calls | None] = ContextVar("calls", default=None)


async def with_all_awaited(call: Awaitable[T]) -> T:
    """Await user code. Raises `TypeError` if it called a client and did not await that."""
    with Calls() as calls:
        result = await call
        await calls.require_awaited()
    return result


def must_be_awaited(method: F) -> F:
    @functools.wraps(method)
    def noting(*args: Any, **keywords: Any) -> Coroutine[Any, Any, Any]:
        call = method(*args, **keywords)
        if calls := _calls.get():
            calls.note(cast(_Call, call))
        return call

    return cast(F, noting)
