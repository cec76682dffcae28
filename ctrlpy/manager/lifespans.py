"""Enters what the passes share before the first of them, and leaves it after the last."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

import anyio

from ctrlpy.cache.signal import Signal
from ctrlpy.controller import SyncReconciler
from ctrlpy.controller.declaration import SetupError
from ctrlpy.model.annotations import signature_of
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.telemetry.tracebacks import describe_error
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import supervised

log = get_logger(__name__)

_LEAVING_SECONDS = 5.0
_holder: "ContextVar[Lifespans | None]" = ContextVar("lifespans", default=None)


class Lifespan(NamedTuple):
    """A context manager that is still to be made, and whose it is."""

    owner: str
    make: Callable[[], object]


def lifespan_of(part: Any, manager: object) -> Lifespan | None:
    """The part's `lifespan` method. A program may also use that name for something of its own."""
    method = part.lifespan
    function = inspect.unwrap(getattr(method, "__func__", method)) if callable(method) else None
    if not inspect.isfunction(function) or function.__module__.startswith("ctrlpy."):
        return None
    signature = signature_of(method)
    is_generator = inspect.isasyncgenfunction(function) or (
        inspect.isgeneratorfunction(function) and isinstance(part, SyncReconciler)
    )
    is_context = is_generator or "ContextManager" in str(signature.return_annotation)
    if is_context and list(signature.parameters) in ([], ["manager"]):
        return Lifespan(part.name, binding(method, manager))
    blocking = isinstance(part, SyncReconciler)
    form = "@contextmanager def" if blocking else "@asynccontextmanager async def"
    hint = (
        f"to use it, write `{form} lifespan(self)` with a `yield`; if it returns a context "
        "manager, say so in its return annotation"
    )
    log.warning("`lifespan` is not entered", part=part.name, hint=hint)
    return None


def binding(lifespan: Any, manager: object) -> Callable[[], object]:
    """How to get the context manager from what was given. A function may take the manager."""
    if isinstance(lifespan, AbstractAsyncContextManager):
        return lambda: lifespan
    if not callable(lifespan):
        raise SetupError(
            f"lifespan takes an async context manager or its function, not {lifespan!r}"
        )
    arguments = [manager] if signature_of(lifespan).parameters else []
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    return lambda: lifespan(*arguments)


class Lifespans:
    """All lifespans of a manager. One task enters them in order, and leaves them in reverse."""

    def __init__(self, lifespans: Sequence[Lifespan]) -> None:
        self.entered = False
        self._lifespans = lifespans
        self._state = Signal()
        self._leaving = asyncio.Event()
        self._scope = anyio.CancelScope(shield=True)
        self._ended = False

    @property
    def calling(self) -> bool:
        """Whether the running code is that of a lifespan, or of a task that one has started."""
        return _holder.get() is self

    async def run(self) -> None:
        """Returns after `leave`. Only that ends it, so it outlasts passes that are cancelled."""
        try:
            with self._scope:
                await supervised(lambda: contained(self._hold), name="lifespan")
        finally:
            self._ended = True
            self._state.notify()

    async def wait_entered(self) -> None:
        await self._state.until(lambda: self.entered)

    async def leave(self) -> None:
        self._leaving.set()
        self._scope.deadline = anyio.current_time() + _LEAVING_SECONDS * self.entered
        with anyio.CancelScope(shield=True):
            await self._state.until(lambda: self._ended)

    async def _hold(self) -> None:
        _holder.set(self)
        async with AsyncExitStack() as stack:
            for lifespan in self._lifespans:
                await _enter(stack, lifespan, self._leaving, self._scope)
            self.entered = True
            self._state.notify()
            await self._leaving.wait()


async def _enter(
    stack: AsyncExitStack, lifespan: Lifespan, leaving: asyncio.Event, time_limit: anyio.CancelScope
) -> None:
    try:
        context = lifespan.make()
        if not isinstance(context, AbstractAsyncContextManager):
            if not isinstance(context, AbstractContextManager):
                raise SetupError("a lifespan must be a context manager: use @asynccontextmanager")
            context = _in_one_thread(context)
        await context.__aenter__()
    except Exception as error:
        log.error("a lifespan failed to start", of=lifespan.owner, error=describe_error(error))
        raise

    async def leave(_type: object, error: BaseException | None, _traceback: object) -> None:
        # Another lifespan that fails or is slow must not skip the code after this one's `yield`.
        # But a task group inside this one needs to see the cancellation that it has caused.
        if isinstance(error, asyncio.CancelledError) and not leaving.is_set():
            await context.__aexit__(type(error), error, error.__traceback__)
            return
        try:
            await context.__aexit__(None, None, None)
        except asyncio.CancelledError:
            if time_limit.cancel_called:
                log.warning("cancelled a lifespan that was slow to end", of=lifespan.owner)
            raise

    stack.push_async_exit(leave)


@asynccontextmanager
async def _in_one_thread(context: AbstractContextManager[object]) -> AsyncIterator[None]:
    """Some libraries, such as sqlite3, must be closed by the thread that opened them."""
    loop, run = asyncio.get_running_loop(), copy_context().run
    executor = ThreadPoolExecutor(1, "ctrlpy lifespan")
    entered = ExitStack()
    try:
        await loop.run_in_executor(executor, run, entered.enter_context, context)
        yield
    finally:
        # If we were cancelled while it was being entered, the thread finishes that first.
        closing = loop.run_in_executor(executor, run, entered.close)
        executor.shutdown(wait=False)
        await asyncio.shield(closing)
