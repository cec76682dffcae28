"""Telling a silent connection from a slow answer.

Over HTTP/1.1 the two look alike, except for a watch: the server was told when to end it, so one
that is overdue is dead. Whatever killed it (a failover, a lost NAT table) has probably killed the
other connections of its time, so those that have not been heard from since are dropped with it.

One ticker checks all deadlines, so a request costs no timer. Its clock stands still while the
event loop is blocked, for then we were not listening.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp.client_proto import ResponseHandler

from ctrlpy.rest.timers import Timers


@dataclass(eq=False, slots=True)
class PooledConnection:
    """One TCP connection."""

    transport: asyncio.Transport
    opened: float
    heard: float
    exchange: "Exchange | None" = None


@dataclass(eq=False, slots=True, repr=False)
class Exchange:
    """One attempt at a request, from asking for a connection to the last byte of the answer."""

    before_send: Callable[[], None] | None = None
    # Whether to give up early on a pooled connection, because trying again is cheap and safe.
    impatient: bool = False
    # For a watch: how long the server was told to keep it, and when that will be over.
    watch_seconds: int = 0
    due: float = math.inf
    limit: float = math.inf
    started: float = 0.0
    # Infinite while it is our side that is not reading.
    waiting_since: float = math.inf
    connecting: asyncio.Timeout | None = None
    opening: ResponseHandler | None = None
    link: PooledConnection | None = None
    reused: bool = False
    sent: bool = False
    answered: bool = False
    # Why the detector ended it.
    failure: str = ""
    # What `before_send` raised.
    veto: Exception | None = None


class SilenceDetector:
    """Fails the requests and watches whose connection has gone silent."""

    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._period = min(0.5, timers.watch_grace / 4, timers.read_silence / 4)
        self._links: dict[asyncio.Transport, PooledConnection] = {}
        self._exchanges: set[Exchange] = set()
        self._awake = 0.0
        self._ticked = time.monotonic()
        self._ticker = asyncio.get_running_loop().call_later(self._period, self._tick)

    def now(self) -> float:
        """Seconds for which the event loop has been responsive."""
        return self._awake + min(time.monotonic() - self._ticked, 2 * self._period)

    def begin(self, exchange: Exchange) -> None:
        exchange.started = self.now()
        self._exchanges.add(exchange)

    def attach(self, exchange: Exchange, transport: asyncio.Transport) -> None:
        now = exchange.waiting_since = self.now()
        link = self._links.get(transport)
        exchange.reused = link is not None
        if link is None:
            link = self._links[transport] = PooledConnection(transport, opened=now, heard=now)
        elif link.exchange:
            # aiohttp pools a connection once the answer is buffered, maybe before it is read.
            link.exchange.link = None
        link.exchange, exchange.link = exchange, link
        if exchange.watch_seconds:
            exchange.due = now + exchange.watch_seconds

    def heard(self, exchange: Exchange) -> None:
        exchange.waiting_since = now = self.now()
        if exchange.link:
            exchange.link.heard = now

    def end(self, exchange: Exchange) -> None:
        self._exchanges.discard(exchange)
        if exchange.link:
            if exchange.link.transport.is_closing():
                abort(exchange.link.transport)
            exchange.link.exchange = None
            exchange.link = None

    def drop_idle(self) -> None:
        """Drop the pooled connections, which may have shared the fate of one that failed."""
        for link in self._links.values():
            if link.exchange is None:
                abort(link.transport)

    def close(self) -> None:
        self._ticker.cancel()
        for exchange in self._exchanges:
            _fail(exchange, "the connection was closed")
        for link in self._links.values():
            abort(link.transport)

    def _tick(self) -> None:
        now = self._awake = self.now()
        self._ticked = time.monotonic()
        self._ticker = asyncio.get_running_loop().call_later(self._period, self._tick)
        for link in [link for link in self._links.values() if link.transport.is_closing()]:
            if link.exchange is None:
                abort(self._links.pop(link.transport).transport)
        for exchange in self._exchanges:
            if not exchange.failure:
                self._check(exchange, now)

    def _check(self, exchange: Exchange, now: float) -> None:
        timers, quiet = self._timers, now - exchange.waiting_since
        if exchange.connecting:
            if now - exchange.started > timers.connect:
                _fail(exchange, f"no connection within {timers.connect:g} s")
        elif exchange.link is None:
            return
        elif exchange.watch_seconds:
            if min(quiet, now - exchange.due) > timers.watch_grace:
                self._drop_peers(exchange.link, dead_by=exchange.due)
                _fail(exchange, "the connection went silent")
        elif now - exchange.started > exchange.limit:
            _fail(exchange, f"no complete answer within {exchange.limit:g} s")
        elif (exchange.impatient and exchange.reused and quiet > timers.read_silence) or (
            quiet > timers.silence and not self._is_guarded(exchange)
        ):
            _fail(exchange, f"the connection was silent for {quiet:.0f} s")

    def _is_guarded(self, request: Exchange) -> bool:
        """Whether a watch would have gone silent together with this request."""
        return any(
            other.watch_seconds and other.link and other.link.opened <= request.waiting_since
            for other in self._exchanges
        )

    def _drop_peers(self, dead: PooledConnection, *, dead_by: float) -> None:
        self.drop_idle()
        links = self._links.values()
        # A connection that was there when this one last worked, and works still, shows that the
        # fault is this watch's alone (a hung aggregated API, say). Slow requests then live on.
        if any(
            link.opened <= dead.heard and link.heard > dead_by for link in links if link != dead
        ):
            return
        for link in links:
            if link.exchange and link.heard <= dead_by:
                _fail(link.exchange, "the connection went silent")


def _fail(exchange: Exchange, why: str) -> None:
    if exchange.failure:
        return
    exchange.failure = why
    if exchange.connecting:
        exchange.connecting.reschedule(0)
    elif exchange.link:
        abort(exchange.link.transport)


def abort(transport: asyncio.Transport | None) -> None:
    """An orderly TLS shutdown, even one under way, keeps the socket while the peer is silent."""
    # Some versions of asyncio trip over a TLS transport that was closed twice.
    with suppress(AttributeError):
        if transport:
            transport.abort()
