"""The blocking form of the client, for code that runs in a thread.

Each method hands the call to the real client on the event loop, and waits for its result. The call
keeps the thread's context, so it belongs to the same pass, dry run and Lease.
"""

import asyncio
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from ctrlpy.client.awaiting import mark_as_async
from ctrlpy.client.client import Client
from ctrlpy.client.readonly import ReadOnlyClient
from ctrlpy.client.subresource import Subresource
from ctrlpy.context import write_guard
from ctrlpy.model import Resource

P = ParamSpec("P")
R = TypeVar("R")
W = TypeVar("W")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


class LoopAccess:
    """Runs coroutines on the manager's event loop, for the threads of one reconciler."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.get_ident()
        self.guard: Callable[[], None] | None = None
        """Guards the writes of a thread that a pass has started without its context."""

    def open(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def run(self, call: Callable[[], Awaitable[R]]) -> R:
        return self._submit(call).result()

    @contextmanager
    def enter(self, make: Callable[[], AbstractAsyncContextManager[R]]) -> Iterator[R]:
        """One task on the loop stays inside the context for as long as the thread does."""
        entered, leave = Future[R](), Future[None]()
        failure: Exception | None = None

        async def hold() -> None:
            try:
                async with make() as value:
                    entered.set_result(value)
                    await asyncio.shield(asyncio.wrap_future(leave))
                    if failure is not None:
                        raise failure
            except Exception as error:
                # The thread raises its own.
                if error is not failure:
                    raise

        holding = self._submit(hold)
        try:
            either: list[Future[Any]] = [entered, holding]
            wait(either, return_when=FIRST_COMPLETED)
            if entered.done():
                yield entered.result()
        except Exception as error:
            failure = error
            raise
        finally:
            leave.set_result(None)
            # A broken context explains whatever the block has raised because of it.
            holding.result()

    def _submit(self, call: Callable[[], Awaitable[R]]) -> Future[R]:
        async def guarded() -> R:
            if write_guard.get() is None:
                write_guard.set(self.guard)
            return await call()

        if self._loop is None or self._thread == threading.get_ident():
            raise RuntimeError(
                "the blocking client works only in a thread, while the manager runs: use it in "
                "the hooks of a SyncReconciler, not in `setup`, a predicate, an async function or "
                "a callback such as `on_line`"
            )
        return asyncio.run_coroutine_threadsafe(guarded(), self._loop)


@dataclass(repr=False, eq=False)
class _Blocking(Generic[W]):
    """Wraps an object whose methods are coroutines."""

    _wrapped: W
    _loop: LoopAccess

    @staticmethod
    def _method(
        method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
    ) -> Callable[Concatenate[Any, P], R]:
        def blocking(self: _Blocking[Any], /, *args: P.args, **keywords: P.kwargs) -> R:
            return self._loop.run(lambda: method(self._wrapped, *args, **keywords))

        # `functools.wraps` would also copy the mark that says the method is a coroutine.
        return functools.update_wrapper(blocking, inspect.unwrap(method), updated=())

    @staticmethod
    def _context(
        method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[R]],
    ) -> Callable[Concatenate[Any, P], AbstractContextManager[R]]:
        def blocking(
            self: _Blocking[Any], /, *args: P.args, **keywords: P.kwargs
        ) -> AbstractContextManager[R]:
            return self._loop.enter(lambda: method(self._wrapped, *args, **keywords))

        return functools.update_wrapper(blocking, method)


_blocking, _blocking_context = _Blocking._method, _Blocking._context  # noqa: SLF001 - our own


class SyncSubresource(_Blocking[Subresource]):
    """The blocking form of `Subresource`."""

    get = _blocking(Subresource.get)
    create = _blocking(Subresource.create)
    update = _blocking(Subresource.update)
    patch = _blocking(Subresource.patch)


class SyncReads(_Blocking[W]):
    """The blocking form of `ReadOnlyClient`."""

    get = _blocking(ReadOnlyClient.get)
    find = _blocking(ReadOnlyClient.find)
    list = _blocking(ReadOnlyClient.list)
    keys = _blocking(ReadOnlyClient.keys)
    served = _blocking(ReadOnlyClient.served)


class SyncClient(SyncReads[Client]):
    """The `client` of a `SyncReconciler`. It has the methods of `Client`, without `await`."""

    create = _blocking(Client.create)
    update = _blocking(Client.update)
    patch = _blocking(Client.patch)
    apply = _blocking(Client.apply)
    delete = _blocking(Client.delete)
    delete_all = _blocking(Client.delete_all)
    logs = _blocking(Client.logs)
    exec = _blocking(Client.exec)
    port_forward = _blocking_context(Client.port_forward)

    @property
    def live(self) -> SyncReads[ReadOnlyClient]:
        """Reads that always go to the server."""
        return SyncReads(self._wrapped.live, self._loop)

    @property
    def dry_run(self) -> bool:
        """True in a dry run, where no write is stored."""
        return self._wrapped.dry_run

    def with_field_manager(self, name: str) -> "SyncClient":
        """A client that shares this one's cache and connections, and writes under another name."""
        return SyncClient(self._wrapped.with_field_manager(name), self._loop)

    def subresource(self, obj: Resource, name: str) -> SyncSubresource:
        """A subresource that has a kind of its own, such as `scale`, `token` or `eviction`."""
        return SyncSubresource(self._wrapped.subresource(obj, name), self._loop)

    def run(self, function: Callable[[Client], Awaitable[R]]) -> R:
        """Await `function(client)` with the async client, for helpers such as `RefManager`."""
        if not callable(function):
            raise TypeError("run takes a function: write `run(lambda client: helper(client, ...))`")
        return self._loop.run(lambda: function(self._wrapped))


def refuse_blocking(client: object, helper: str) -> None:
    """In a thread nothing would await the helper, so it would do nothing and raise no error."""
    if isinstance(client, SyncClient):
        raise TypeError(
            f"{helper} needs the async client: in a SyncReconciler, write "
            f"`self.client.run(lambda client: {helper}(client, ...))`"
        )


def takes_async_client(helper: F) -> F:
    """For an `async def helper(client, ...)`, whose own body would never get to check."""

    @functools.wraps(helper)
    def checking(client: object, *args: Any, **keywords: Any) -> Coroutine[Any, Any, Any]:
        refuse_blocking(client, helper.__name__)
        return helper(client, *args, **keywords)

    mark_as_async(checking)
    return cast(F, checking)
