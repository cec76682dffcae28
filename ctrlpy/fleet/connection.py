"""The connection to a member. It keeps that member's trouble from costing others any time.

A request that fails or hangs sets off a probe. If that fails too, the member has a `fault`:
whatever waits for it is ended, and all else fails at once until a probe succeeds.

Until then, and for a member that is only slow, a hub's pass that has to wait gives up its worker.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from ctrlpy.cache.signal import Signal
from ctrlpy.client.traced import TracedConnection
from ctrlpy.context import Pass, current_pass
from ctrlpy.controller.failures import is_rbac_refusal
from ctrlpy.rest import (
    ApiError,
    Backoff,
    Config,
    ConnectionFailed,
    Response,
    Timers,
    Unauthorized,
    Unavailable,
)
from ctrlpy.rest.errors import with_origin
from ctrlpy.telemetry import tracing
from ctrlpy.telemetry.logs import cluster_name

_MOST_REQUESTS = 32
"""The others wait outside, so that the age of a request tells of the member and not of us."""
_MOST_ASIDE = 500
"""Passes that may wait for one member without a worker."""
_PATIENCE = 0.05
"""Seconds for which a pass keeps its worker while it waits."""
_LAGGING = 0.5
"""While answers take this many seconds, a pass gives up its worker at once."""
_SLOW_FOR = 10.0
"""Seconds for which a late answer makes the member count as slow."""
_REFUSED_FOR = 30.0
"""Seconds for which a refusal counts. A pass that lacks a right is retried sooner."""
_IDLE = 15.0
"""Seconds without a request after which pooled connections are dropped. Each holds 300 kB."""


class MemberConnection(TracedConnection):
    """Requests may be made before it is open, and fail like any other once it is closed."""

    def __init__(self, name: str, config: Config, timers: Timers) -> None:
        super().__init__(config, timers, tracing.tracer())
        self.name, self.origin = name, f"member {name}"
        self.fault: ApiError | None = None
        """Why no request can succeed."""
        self.probed = False
        self.step_aside: dict[str, Callable[[Pass], None]] = {}
        """By the name of a hub, what gives the worker of its pass to other keys."""
        self._places = asyncio.Semaphore(_MOST_REQUESTS)
        self._opened = asyncio.Event()
        self._waits: set[asyncio.Timeout] = set()
        self._aside: set[object] = set()
        self._sent: dict[object, float] = {}
        """When each running request began, oldest first."""
        self._answered_at = self._late_at = self._lagged_at = -math.inf
        self._pooling = False
        self._refusal: tuple[tuple[str, str], str, float] | None = None
        self._suspected = False
        self._suspicion = Signal()

    @property
    def slow(self) -> str | None:
        """How it is slow, if it is."""
        now, limit = time.monotonic(), self._slow_after
        if now - self._oldest(now) > limit or now - self._late_at < _SLOW_FOR:
            return f"{self.origin}: its answers take over {limit:g} s"
        return None

    @property
    def refusal(self) -> str | None:
        """The latest refusal by RBAC, unless that request has succeeded since."""
        refusal = self._refusal
        return refusal[1] if refusal and time.monotonic() - refusal[2] < _REFUSED_FOR else None

    async def request(self, method: str, path: str, **options: Any) -> Response:
        action = options["action"]
        options["action"] = f"{action} in {self.origin}"
        named = cluster_name.set(self.name)
        try:
            async with self.waiting(action, may_land=method != "GET"), self._places:
                await self._opened.wait()
                return await self._timed(method, path, options)
        finally:
            cluster_name.reset(named)

    @asynccontextmanager
    async def watch(self, path: str, **options: Any) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        action = options["action"]
        options["action"] = f"{action} in {self.origin}"
        if self.fault:
            raise self.failure(action)
        await self._opened.wait()
        try:
            async with super().watch(path, **options) as stream:
                yield stream
        except (Unavailable, Unauthorized):
            self._suspect()
            raise

    @asynccontextmanager
    async def waiting(self, action: str, *, may_land: bool = False) -> AsyncIterator[None]:
        """Around all that may wait for the member. A fault ends the block with its error."""
        if self.fault:
            raise self.failure(action)
        wait = asyncio.timeout(None)
        timer = self._step_aside_soon(action, wait)
        try:
            async with wait:
                self._waits.add(wait)
                yield
        except TimeoutError:
            if not wait.expired():
                raise
            error = self.failure(action)
            error.may_have_landed = may_land
            raise error from None
        finally:
            self._waits.discard(wait)
            self._aside.discard(wait)
            if timer:
                timer.cancel()

    def failure(self, action: str) -> ApiError:
        """The error for something that the fault prevents."""
        fault = self.fault or ConnectionFailed(f"{self.origin}: it did not answer")
        error = type(fault)(f"{action} in {fault.message}", code=fault.code, reason=fault.reason)
        return with_origin(error, self.origin)

    def fail(self, fault: ApiError) -> None:
        self.fault = fault
        while self._waits:
            self._waits.pop().reschedule(0)

    def tick(self) -> None:
        """Call it a few times a second."""
        now = time.monotonic()
        if now - self._oldest(now) > self._slow_after / 2:
            self._suspect()
        elif self._pooling and not self._sent and now - self._answered_at > _IDLE:
            self._pooling = False
            self.drop_idle()

    async def keep_probing(self) -> None:
        """Run it while the connection is open."""
        self._opened.set()
        backoff = Backoff(self.timers.retry * 2, self.timers.read_silence / 2)
        while True:
            fault = await self._probe()
            self.probed, self._suspected, self.fault = True, False, None
            if fault:
                self.fail(fault)
                await anyio.sleep(backoff.next())
            else:
                backoff.reset()
                await anyio.sleep(self._slow_after / 2)
                await self._suspicion.until(lambda: self._suspected)

    @property
    def _slow_after(self) -> float:
        return self.timers.read_silence / 5

    def _oldest(self, now: float) -> float:
        return next(iter(self._sent.values()), now)

    def _suspect(self) -> None:
        self._suspected = True
        self._suspicion.notify()

    async def _probe(self) -> ApiError | None:
        asked, timeout = time.monotonic(), self.timers.read_silence / 2
        try:
            await super().request(
                "GET", "/version", action=self.origin, lane="lease", timeout=timeout
            )
        except ApiError as error:
            away = isinstance(error, Unauthorized | Unavailable) and error.code != 429
            if away and self._answered_at < asked:
                return error
        self._answered_at, self._pooling = time.monotonic(), True
        return None

    async def _timed(self, method: str, path: str, options: dict[str, Any]) -> Response:
        began = self._sent[request := object()] = time.monotonic()
        try:
            response = await super().request(method, path, **options)
        except (Unavailable, Unauthorized):
            self._suspect()
            raise
        except ApiError as error:
            self._note_answer(began)
            if is_rbac_refusal(error):
                self._refusal = (method, path), error.message, time.monotonic()
            raise
        finally:
            del self._sent[request]
        self._note_answer(began)
        if self._refusal and self._refusal[0] == (method, path):
            self._refusal = None
        return response

    def _note_answer(self, began: float) -> None:
        now = self._answered_at = time.monotonic()
        self._pooling = True
        if now - began > _LAGGING:
            self._lagged_at = now
        if now - began > self._slow_after:
            self._late_at = now

    def _step_aside_soon(self, action: str, wait: object) -> asyncio.Handle | None:
        running = current_pass.get()
        if running is None or (give_up := self.step_aside.get(running.controller)) is None:
            return None
        if len(self._aside) >= _MOST_ASIDE and (slow := self.slow):
            error = Unavailable(f"{action} in {slow}, and too many passes wait for it")
            raise with_origin(error, self.origin)

        def step_aside() -> None:
            # A member that answers in good time has only been given too much, so passes queue up.
            if len(self._aside) < _MOST_ASIDE or self.slow:
                self._aside.add(wait)
                give_up(running)

        now = time.monotonic()
        oldest = self._oldest(now)
        stalled = now - oldest > _PATIENCE and self._answered_at < oldest
        lagging = stalled or now - oldest > _LAGGING or now - self._lagged_at < _LAGGING
        return asyncio.get_running_loop().call_later(0 if lagging else _PATIENCE, step_aside)
