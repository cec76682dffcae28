"""kubernetes-asyncio's client on our credentials."""

import asyncio
import functools
import importlib
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

import aiohttp
from multidict import CIMultiDict

from ctrlpy.rest.credentials import Credentials, Identity
from ctrlpy.rest.pool import MAX_HEADER_BYTES, MAX_HEADERS, routing_options
from ctrlpy.rest.settings import Endpoint
from ctrlpy.rest.timers import Timers

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

_ACTION = "request through kubernetes-asyncio"
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class UpgradeRefused(aiohttp.WSServerHandshakeError):
    """aiohttp's error for a refused websocket, with the answer that says why."""

    body = b""


async def load_kubernetes_asyncio() -> None:
    """In a thread, because the import takes long enough to cost a leader its Lease."""
    if not (importing := _importing()).done():
        await asyncio.shield(asyncio.wrap_future(importing))


@functools.cache
def _importing() -> Future[ModuleType]:
    # The loop's executor may be busy, and a cancelled pass would wait for a thread of that one.
    executor = ThreadPoolExecutor(1, "ctrlpy import")
    importing = executor.submit(importlib.import_module, "kubernetes_asyncio.stream")
    executor.shutdown(wait=False)
    return importing


@asynccontextmanager
async def open_api_client(
    cluster: Endpoint,
    credentials: Credentials,
    timers: Timers,
    *,
    websocket: bool,
    before_send: Callable[[], None] | None,
) -> AsyncIterator["ApiClient"]:
    """Their client, with our session in place of its own."""
    await load_kubernetes_asyncio()
    from kubernetes_asyncio.client import ApiClient, Configuration
    from kubernetes_asyncio.stream import WsApiClient

    client_class = WsApiClient if websocket else ApiClient
    client: Any = client_class(Configuration(host=cluster.server))
    async with client:
        await client.rest_client.close()
        client.rest_client.pool_manager = BridgeSession(cluster, credentials, timers, before_send)
        yield client


class BridgeSession:
    """The part of `aiohttp.ClientSession` that kubernetes-asyncio and kopf call."""

    def __init__(
        self,
        cluster: Endpoint,
        credentials: Credentials,
        timers: Timers,
        before_send: Callable[[], None] | None,
    ) -> None:
        self._credentials = credentials
        self._routing = routing_options(cluster)
        self._timers = timers
        self._before_send = before_send or (lambda: None)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_probing_socket),
            timeout=aiohttp.ClientTimeout(total=timers.request, connect=timers.connect),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 22,
            max_headers=MAX_HEADERS,
            max_field_size=MAX_HEADER_BYTES,
            middlewares=[self._ask_before_writing, _keep_token_private, _read_refusal],
        )

    @property
    def headers(self) -> CIMultiDict[str]:
        return self._session.headers

    @property
    def closed(self) -> bool:
        return self._session.closed

    async def close(self) -> None:
        await self._session.close()

    async def request(self, method: str, url: str, **options: Any) -> aiohttp.ClientResponse:
        if options.get("timeout") == aiohttp.ClientTimeout():
            streams = re.search(r"[?&](watch|follow)=true", url, re.IGNORECASE)
            total = None if streams else self._timers.request
            options["timeout"] = aiohttp.ClientTimeout(total=total, connect=self._timers.connect)

        def send(identity: Identity) -> Awaitable[aiohttp.ClientResponse]:
            return self._session.request(method, url, **self._options(identity, options))

        identity = await self._credentials.current(_ACTION)
        try:
            response = await send(identity)
        except aiohttp.ClientSSLError:
            if not await self._credentials.replace(identity, _ACTION, rejected=False):
                raise
        else:
            if response.status != 401:
                return response
            await response.read()
            if not await self._credentials.replace(identity, _ACTION, rejected=True):
                return response
        return await send(await self._credentials.current(_ACTION))

    def ws_connect(self, url: str, **options: Any) -> "_Opening":
        return _Opening(self._open_websocket(url, options))

    async def _open_websocket(
        self, url: str, options: dict[str, Any], *, may_renew: bool = True
    ) -> aiohttp.ClientWebSocketResponse:
        identity = await self._credentials.current(_ACTION)
        self._before_send()
        try:
            websocket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(
                url, **self._options(identity, options)
            )
            return websocket
        except aiohttp.WSServerHandshakeError as error:
            _forget_headers(error)
            if not (may_renew and error.status == 401):
                raise
            if not await self._credentials.replace(identity, _ACTION, rejected=True):
                raise
        return await self._open_websocket(url, options, may_renew=False)

    async def _ask_before_writing(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A middleware also runs when aiohttp resends a PUT or DELETE on its own."""
        if request.method != "GET":
            self._before_send()
        return await handler(request)

    def _options(self, identity: Identity, options: dict[str, Any]) -> dict[str, Any]:
        headers = CIMultiDict[str](options.get("headers") or {})
        headers.popall("User-Agent", None)
        headers.extend(identity.headers)
        return {**options, **self._routing, "headers": headers, "ssl": identity.tls}


class _Opening:
    """A websocket to be awaited or entered, like the one that aiohttp returns."""

    def __init__(self, opening: Coroutine[Any, Any, aiohttp.ClientWebSocketResponse]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, aiohttp.ClientWebSocketResponse]:
        return self._opening.__await__()

    async def __aenter__(self) -> aiohttp.ClientWebSocketResponse:
        self._websocket = await self._opening
        return self._websocket

    async def __aexit__(self, *exc_info: object) -> None:
        await self._websocket.close()


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A stream may be quiet for hours, so only the kernel's probes can tell that it is dead.

    Websocket pings would not do: the server answers none while a command leaves its stdin unread.
    """
    probing = socket.socket(*address[:3])
    probing.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            probing.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return probing


async def _read_refusal(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would drop the body of a refused upgrade unread."""
    response = await handler(request)
    if "Upgrade" not in request.headers or response.status < 400:
        return response
    refusal = UpgradeRefused(
        response.request_info,
        (),
        status=response.status,
        message="Invalid response status",
        headers=response.headers,
    )
    refusal.body = await response.read()
    raise refusal


def _forget_headers(error: aiohttp.ClientResponseError) -> None:
    """The error's repr shows the request's headers, and so the token."""
    request = error.request_info
    error.request_info = request._replace(headers=type(request.headers)(CIMultiDict()))
    error.args = (error.request_info, ())


async def _keep_token_private(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keeps the token out of errors, and from hosts that a redirect names."""
    try:
        response = await handler(request)
    except aiohttp.ClientResponseError as error:
        _forget_headers(error)
        raise
    if response.status in (301, 302, 303, 307, 308):
        response.close()
        raise aiohttp.ClientError(f"HTTP {response.status}: redirects are never followed")
    return response
