"""Waiting on a condition."""

import ast
import asyncio
import functools
import inspect
import linecache
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from ctrlpy.client import ReadOnlyClient
from ctrlpy.client.awaiting import Calls
from ctrlpy.model import MetadataOnly, Resource, Unstructured

T = TypeVar("T")


@overload
async def eventually(
    check: Callable[[], Awaitable[T | None]], *, timeout: float = 30, interval: float = 0.05
) -> T: ...
@overload
async def eventually(
    check: Callable[[], T | None], *, timeout: float = 30, interval: float = 0.05
) -> T: ...
async def eventually(
    check: Callable[[], Any], *, timeout: float = 30, interval: float = 0.05
) -> Any:
    """Call `check` until it returns something true, and return that.

    A false value, an `AssertionError` and an error whose `code` is 404 mean "not yet"; any
    other error is raised at once. A function that asserts and has no `return` with a value
    passes when its assertions hold. An awaitable result is awaited.
    """
    __tracebackhide__ = True
    if not callable(check):
        if inspect.iscoroutine(check):
            check.close()
        raise TypeError("eventually() calls its check repeatedly: write eventually(lambda: ...)")
    deadline = time.monotonic() + timeout
    outcome = "it never finished"
    cause: Exception | None = None
    while True:
        # The last attempt starts at the deadline, and needs some time of its own.
        limit = asyncio.timeout(max(deadline - time.monotonic(), min(timeout, 1)))
        try:
            with Calls() as calls:
                value, source = check(), _code(check)
                if inspect.isawaitable(value):
                    # What counts is the function that made the value: `lambda: verify(name)`.
                    source = getattr(value, "cr_code", None)
                    async with limit:
                        value = await _resolve(value)
                calls.require_awaited()
            if value or (value is None and _only_asserts(source)):
                return value
            outcome, cause = f"it last returned {value!r}", None
            if value is None:
                outcome += " (a check must return something true, or itself assert)"
        except Exception as error:
            if isinstance(error, AssertionError) or getattr(error, "code", None) == 404:
                outcome, cause = f"it last raised {type(error).__name__}: {error}", error
            elif not limit.expired():
                raise
        if time.monotonic() >= deadline:
            raise AssertionError(
                f"not true after {timeout:g} s: {outcome}\n  {_describe(check)}"
            ) from cause
        await asyncio.sleep(interval)


async def eventually_gone(client: ReadOnlyClient, obj: Resource, *, timeout: float = 30) -> None:
    """Wait until `obj` no longer exists. If it has a UID, a new one of that name does not count."""
    __tracebackhide__ = True
    kind = MetadataOnly.of(Unstructured.of(obj.api_version, obj.kind))

    async def is_gone() -> bool:
        found = await client.find(kind, obj.name, obj.namespace)
        if found and obj.metadata.uid in ("", found.metadata.uid):
            state = f"is held by {found.metadata.finalizers}" if found.deleting else "still exists"
            raise AssertionError(f"{obj} {state}")
        return True

    await eventually(is_gone, timeout=timeout)


async def _resolve(value: Any) -> Any:
    while inspect.isawaitable(value):
        value = await value
    return value


def _code(check: Callable[[], Any]) -> Any:
    while isinstance(check, functools.partial):
        check = check.func
    return getattr(inspect.unwrap(check), "__code__", None)


@functools.lru_cache(maxsize=64)
def _only_asserts(code: Any) -> bool:
    """Whether a function's None says nothing, because it asserts and never returns a value."""
    if code is None or code.co_name == "<lambda>":
        return False
    try:
        # The `if` makes an indented definition parse, whatever its strings hold.
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):
        return False
    functions = ast.FunctionDef | ast.AsyncFunctionDef
    pending: list[ast.AST] = [*next(n for n in ast.walk(tree) if isinstance(n, functions)).body]
    asserts = False
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return) and node.value is not None:
            return False
        asserts = asserts or isinstance(node, ast.Assert)
        if not isinstance(node, functions):
            pending.extend(ast.iter_child_nodes(node))
    return asserts


def _describe(check: Callable[[], Any]) -> str:
    if (code := _code(check)) is None:
        return repr(check)
    line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return f"{code.co_filename}:{code.co_firstlineno}: {line}"
