"""Catches a forgotten `await`, which Python only warns of and a type checker often misses."""

import asyncio.coroutines
import functools
import inspect
import sys
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Self, TypeAlias, TypeVar, cast

from ctrlpy.usercode.containment import UserCode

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

    def require_awaited(self) -> None:
        """One that has not begun is forgotten only if nothing else, such as a task, holds it."""
        unstarted = [
            (call.__name__, weakref.ref(call))
            for call in self._made
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED
        ]
        self._made.clear()
        for name, call in unstarted:
            if call() is None:
                raise TypeError(f"{name}(...) did nothing: put `await` before it")


_calls: ContextVar[Calls | None] = ContextVar("calls", default=None)


async def with_all_awaited(call: Awaitable[T]) -> T:
    """Await user code. Raises `TypeError` if it called a client and did not await that."""
    with UserCode(), Calls() as calls:
        result = await call
        calls.require_awaited()
    return result


def must_be_awaited(method: F) -> F:
    @functools.wraps(method)
    def noting(*args: Any, **keywords: Any) -> Coroutine[Any, Any, Any]:
        call = method(*args, **keywords)
        if calls := _calls.get():
            calls.note(cast(_Call, call))
        return call

    mark_as_async(noting)
    return cast(F, noting)


def mark_as_async(wrapper: Callable[..., Coroutine[Any, Any, Any]]) -> None:
    """So that `mock` and decorators still take it for an `async def`."""
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(wrapper)
    else:
        vars(wrapper)["_is_coroutine"] = vars(asyncio.coroutines)["_is_coroutine"]
