"""The fault proxy's listener and connections. Everything here runs on the proxy's event loop."""

import asyncio
import contextlib
import socket
import ssl
import struct
import time
import weakref
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from ctrlpy.rest.pool import MAX_HEADERS
from ctrlpy.testing.faults import FaultKind, FaultRule, ProxiedExchange, ProxiedRequest
from ctrlpy.testing.forwarding import Severed, forward

_HEADER_LIMIT = 1 << 20  # the API server's own


@dataclass
class _Connection:
    stalls: list[FaultRule] = field(default_factory=list)
    exchange: ProxiedExchange | None = None


class Relay:
    """The server of the fault proxy. It forwards each request, unless a rule strikes it."""

    def __init__(
        self,
        *,
        server: str,
        serving: ssl.SSLContext,
        trust: ssl.SSLContext,
        log: list[ProxiedRequest],
    ) -> None:
        self._server = server
        self._serving = serving
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._rules: list[FaultRule] = []
        self._connections: dict[web.RequestHandler, _Connection] = {}
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._http = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            max_line_size=_HEADER_LIMIT,
            max_field_size=_HEADER_LIMIT,
        )
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0, socket_factory=self._new_socket),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            max_headers=MAX_HEADERS,
            max_field_size=_HEADER_LIMIT,
        )
        # Bound but not listening, this keeps the port ours while connections are refused.
        self._holder = socket.socket()
        self._holder.bind(("127.0.0.1", 0))
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.port: int = self._holder.getsockname()[1]
        self._listener: socket.socket | None = None
        self._listen(True)

    def add(self, rule: FaultRule) -> None:
        self._rules.append(rule)
        if rule.effect in (FaultKind.STALL, FaultKind.RESET, FaultKind.REFUSE):
            for handler in self._http.connections:
                connection = self._connections.setdefault(handler, _Connection())
                if handler.transport and rule.strike(connection.exchange):
                    if rule.effect is FaultKind.STALL:
                        connection.stalls.append(rule)
                    else:
                        _reset(handler.transport)
        self._rules_changed()

    def heal(self, only: FaultRule | None) -> None:
        for rule in [only] if only else self._rules:
            rule.healed = True
        self._rules[:] = [rule for rule in self._rules if not rule.healed]
        self._rules_changed()

    async def close(self) -> None:
        self._listen(False)
        self._holder.close()
        # A polite TLS close waits for the peer, whose event loop may be waiting for this call.
        for open_socket in self._sockets:
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(*self._handshakes)
        for handler in self._http.connections:
            if handler.transport:
                handler.transport.abort()
        await self._session.close()
        await self._http.shutdown(1)

    def _rules_changed(self) -> None:
        self._listen(all(rule.effect is not FaultKind.REFUSE for rule in self._rules))
        for connection in self._connections.values():
            if connection.exchange:
                connection.exchange.changed.set()

    def _listen(self, wanted: bool) -> None:
        if wanted and not self._listener:
            address = ("127.0.0.1", self.port)
            self._listener = socket.create_server(address, backlog=1024, reuse_port=True)
            self._listener.setblocking(False)
            self._loop.add_reader(self._listener, self._accept, self._listener)
        elif self._listener and not wanted:
            self._loop.remove_reader(self._listener)
            self._listener.close()
            self._listener = None

    def _accept(self, listener: socket.socket) -> None:
        for closed in [handler for handler in self._connections if not handler.transport]:
            del self._connections[closed]
        with contextlib.suppress(BlockingIOError, ConnectionError):
            accepted, _ = listener.accept()
            self._sockets.add(accepted)
            handshake = asyncio.create_task(self._shake_hands(accepted))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

    async def _shake_hands(self, accepted: socket.socket) -> None:
        with contextlib.suppress(OSError):
            await self._loop.connect_accepted_socket(self._http, accepted, ssl=self._serving)

    def _new_socket(self, address: tuple[Any, ...]) -> socket.socket:
        created = socket.socket(*address[:3])
        self._sockets.add(created)
        return created

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        request = ProxiedRequest(
            method=incoming.method,
            path=incoming.path,
            query=dict(incoming.query),
            watch=incoming.query.get("watch", "0").lower() not in ("0", "false"),
            received=time.monotonic(),
        )
        self._log.append(request)
        connection = self._connections.setdefault(incoming.protocol, _Connection())
        exchange = ProxiedExchange(
            request, unquote(incoming.raw_path), self._rules, connection.stalls
        )
        connection.exchange = exchange
        try:
            # A connection that was in its handshake when refusal began gets this far.
            if not self._listener:
                raise Severed
            return await forward(incoming, exchange, self._session, self._server)
        except (Severed, ConnectionError):
            if incoming.transport:
                _reset(incoming.transport)
            return web.Response()
        finally:
            connection.exchange = None


def _reset(transport: asyncio.Transport) -> None:
    if raw := transport.get_extra_info("socket"):
        with contextlib.suppress(OSError):
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()
