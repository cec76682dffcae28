"""Sending one attempt at a request through aiohttp, under the silence detector."""

import asyncio
import functools
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode, urlsplit

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from ctrlpy.rest.credentials import Identity
from ctrlpy.rest.settings import Endpoint
from ctrlpy.rest.silence import Exchange, SilenceDetector, abort

# Each warning is a header, and the server sends up to 4096 characters of them, however short.
MAX_HEADERS = 1 << 13
MAX_HEADER_BYTES = 1 << 16
# Below the idle limits of API servers (90 s) and common load balancers (60 s), so that a write
# does not meet a connection that the other side is just closing.
_IDLE_SECONDS = 30
# With these the kernel notices within 15 s that a single peer has vanished.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 6, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 15000}

_exchange: ContextVar[Exchange] = ContextVar("exchange")


@dataclass(slots=True, repr=False)
class Call:
    """What is asked of the server, the same in every attempt."""

    action: str
    method: str
    path: str
    params: Mapping[str, str] | None
    accept: str
    body: bytes | None = None
    content_type: str = ""
    sensitive: bool = False
    max_bytes: int | None = None
    compress: bool = False


class _Connector(aiohttp.TCPConnector):
    """Hands each connection to the silence detector, and stops aiohttp from resending a request."""

    def __init__(self, silence: SilenceDetector) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_SECONDS)
        self._silence = silence
        self._factory = functools.partial(_note_protocol, self._factory)

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        exchange = _exchange.get()
        if exchange.sent or exchange.failure or exchange.veto:
            # aiohttp wants to resend a GET, PUT or DELETE, but only our caller knows if it may.
            raise aiohttp.ServerDisconnectedError
        try:
            async with asyncio.timeout(None) as exchange.connecting:
                connection = await super().connect(req, *args, **kwargs)
            transport = connection.transport
            if transport is None or transport.is_closing() or exchange.failure:
                abort(transport)
                connection.close()
                raise aiohttp.ServerDisconnectedError
        except BaseException:
            # Cancelled just as its handshake ends, asyncio waits for the peer to say goodbye.
            if exchange.opening is not None:
                abort(exchange.opening.transport)
            raise
        finally:
            exchange.connecting = exchange.opening = None
        self._silence.attach(exchange, transport)
        if not exchange.reused:
            _enable_keepalive(transport)
        if not isinstance(req.body, _Body):
            try:
                _clear_to_send(exchange)
            except aiohttp.ClientError:
                connection.release()
                raise
        return connection


def _note_protocol(make: Callable[[], ResponseHandler]) -> ResponseHandler:
    protocol = _exchange.get().opening = make()
    return protocol


class _Body(aiohttp.Payload):
    """Asks at the last moment: on Python 3.11 other tasks run between connecting and writing."""

    def __init__(self, body: bytes, content_type: str, exchange: Exchange) -> None:
        super().__init__(body, content_type=content_type)
        self._body, self._exchange = body, exchange

    @property
    def size(self) -> int:
        return len(self._body)

    @property
    def autoclose(self) -> bool:
        return True

    async def write(self, writer: AbstractStreamWriter) -> None:
        _clear_to_send(self._exchange)
        await writer.write(self._body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._body.decode(encoding, errors)


def _clear_to_send(exchange: Exchange) -> None:
    if exchange.before_send:
        try:
            exchange.before_send()
        except Exception as veto:
            # aiohttp would wrap it, so it travels beside the error.
            exchange.veto = veto
            raise aiohttp.ClientError from None
    exchange.sent = True


def _enable_keepalive(transport: asyncio.Transport) -> None:
    if sock := transport.get_extra_info("socket"):
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_OPTIONS.items():
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


@functools.lru_cache(maxsize=64)
def _query(params: tuple[tuple[str, str], ...]) -> str:
    return urlencode(params)


def routing_options(cluster: Endpoint) -> dict[str, Any]:
    """The options with which aiohttp finds its way to this server."""
    options: dict[str, Any] = {}
    if cluster.tls_server_name:
        options["server_hostname"] = cluster.tls_server_name
    if cluster.proxy:
        options["proxy"] = URL(cluster.proxy)
        options["proxy_headers"] = dict(cluster.proxy_headers) or None
    return options


class Pool:
    """Connections to one server, without a limit on their number."""

    def __init__(self, cluster: Endpoint, silence: SilenceDetector) -> None:
        self._base = urlsplit(str(URL(cluster.server)).rstrip("/"))
        self._routing = routing_options(cluster)
        self._wants_gzip = cluster.wants_gzip
        self._silence = silence
        self._session = aiohttp.ClientSession(
            connector=_Connector(silence),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=1 << 18,
            max_headers=MAX_HEADERS,
            max_field_size=MAX_HEADER_BYTES,
        )

    async def send(
        self, call: Call, identity: Identity, exchange: Exchange
    ) -> aiohttp.ClientResponse:
        """Send the request at most once, and wait for the headers of its answer."""
        if self._session.closed:
            exchange.failure = "the connection was closed"
            raise aiohttp.ClientConnectionError
        if not call.path.startswith("/"):
            raise ValueError(f"{call.action}: a path starts with a slash, got {call.path!r}")
        url = URL.build(
            scheme=self._base.scheme,
            authority=self._base.netloc,
            path=self._base.path + call.path,
            query_string=_query(tuple(call.params.items())) if call.params else "",
            encoded=True,
        )
        headers = CIMultiDict(identity.headers)
        headers["Accept"] = call.accept
        headers["Accept-Encoding"] = "gzip" if call.compress and self._wants_gzip else "identity"
        payload = None
        if call.body:
            headers["Content-Type"] = call.content_type
            payload = _Body(call.body, call.content_type, exchange)
        token = _exchange.set(exchange)
        try:
            response = await self._session.request(
                call.method,
                url,
                headers=headers,
                data=payload,
                ssl=identity.tls,
                allow_redirects=False,
                **self._routing,
            )
        finally:
            _exchange.reset(token)
        exchange.answered = True
        self._silence.heard(exchange)
        return response

    async def close(self) -> None:
        await self._session.close()
