"""Requests and watches against one API server."""

import asyncio
import math
import random
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple, Self
from urllib.parse import urlsplit

import aiohttp
from prometheus_client import Counter

from ctrlpy.rest.backoff import Backoff
from ctrlpy.rest.bridge import open_api_client
from ctrlpy.rest.config import Config
from ctrlpy.rest.credentials import Credentials, Identity
from ctrlpy.rest.errors import ApiError, ConnectionFailed, TooLarge, Unauthorized, Unavailable
from ctrlpy.rest.lines import LineSplitter
from ctrlpy.rest.pool import NETWORK_ERRORS, Pool, describe
from ctrlpy.rest.redaction import redact_warning
from ctrlpy.rest.status import error_from_response
from ctrlpy.rest.timers import Timers
from ctrlpy.rest.watchdog import Exchange, Watchdog
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.telemetry.metrics import REQUESTS

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

MAX_BODY_BYTES = 256 << 20
_CAPACITY = {"request": 64, "lease": 8}
_MAX_ATTEMPTS = 5
_MAX_WAIT_SECONDS = 60
_MAX_WARNINGS = 512
_WARNING = re.compile(r'\d{3} \S+ "(.*)"')
_DEFAULT_TIMERS = Timers()

_log = get_logger(__name__)


class Response(NamedTuple):
    """A successful answer."""

    status: int
    body: bytes

    def __repr__(self) -> str:
        return f"Response(status={self.status}, body=<{len(self.body)} bytes>)"


class Connection:
    """An async context manager, which may be entered and left in different tasks.

    Up to 64 requests run at once. Lease requests have 8 places of their own, and watches take none.
    """

    def __init__(self, config: Config, *, timers: Timers = _DEFAULT_TIMERS) -> None:
        self.config = config
        self._timers = timers
        self._host = urlsplit(config.server).netloc
        self._credentials = Credentials(config._cluster, config._user, timers)
        self._counters: dict[tuple[int, str], Counter] = {}
        self._warned: dict[str, None] = {}
        self._is_open = False

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this Connection is already open")
        self._credentials.open()
        self._lanes = {lane: asyncio.Semaphore(places) for lane, places in _CAPACITY.items()}
        self._watchdog = Watchdog(self._timers)
        self._pool = Pool(self.config._cluster, self._watchdog)
        self._is_open = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._is_open = False
        self._watchdog.close()
        try:
            await self._pool.close()
        finally:
            await self._credentials.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        action: str,
        params: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        lane: Literal["request", "lease"] = "request",
        repeatable: bool = False,
        sensitive: bool = False,
        before_send: Callable[[], None] | None = None,
        timeout: float | None = None,
    ) -> Response:
        """Send a request, in up to five attempts, and read an answer of up to 256 MiB.

        Args:
            path: Already quoted.
            action: What the request is for. Error messages begin with it.
            repeatable: This write may be sent again even if an earlier attempt may have landed.
            sensitive: The object holds secrets, so errors must not quote the server freely.
            before_send: Called just before each attempt is sent. It may raise to prevent that.
            timeout: Bounds the whole call, with all its waits and attempts.
        """
        self._require_open(action)
        url, is_write = self._pool.url(path, params), method != "GET"
        watchdog, backoff = self._watchdog, Backoff(self._timers.retry, self._timers.retry * 8)
        sensitive = sensitive and is_write
        in_doubt = renewed = was_silent = False
        attempts, waited = 0, 0.0
        exchange: Exchange | None = None
        error: ApiError | None = None
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline:
                while True:
                    attempts += 1
                    async with self._lanes[lane]:
                        identity = await self._credentials.current(action)
                        exchange = Exchange(
                            before_send=before_send,
                            impatient=not is_write and not was_silent,
                            limit=self._timers.request if timeout is None else math.inf,
                        )
                        watchdog.begin(exchange)
                        try:
                            response = await self._pool.send(
                                exchange,
                                identity,
                                method,
                                url,
                                accept=accept,
                                body=body,
                                content_type=content_type,
                            )
                            self._note(response, action, sensitive)
                            answer = await self._read(response, exchange, action)
                            if _is_success(response, accept):
                                return Response(response.status, answer)
                            error = error_from_response(
                                response.status,
                                response.headers,
                                answer,
                                action,
                                sensitive=sensitive,
                            )
                        except NETWORK_ERRORS as cause:
                            error = self._broken(exchange, cause, method, action)
                        finally:
                            watchdog.end(exchange)
                    failed, exchange = exchange, None
                    if failed.veto:
                        break
                    in_doubt |= is_write and failed.sent and not 400 <= error.code < 500
                    may_repeat = repeatable or not in_doubt
                    # Credentials are renewed even if this request cannot profit from it.
                    if not renewed and await self._renew(identity, error, action) and may_repeat:
                        renewed = True
                        continue
                    wait = backoff.next() + (error.retry_after or 0)
                    waited += wait
                    if (
                        not (may_repeat and isinstance(error, Unavailable) and self._is_open)
                        or attempts >= _MAX_ATTEMPTS
                        or (was_silent and failed.failure)
                        or waited > min(_MAX_WAIT_SECONDS, timeout or math.inf)
                    ):
                        raise error
                    was_silent |= bool(failed.failure)
                    await asyncio.sleep(wait)
        except TimeoutError:
            if exchange:
                self._count(0, method)
                watchdog.drop_idle(quiet_since=exchange.started)
            last = f" (before that: {error.message.removeprefix(f'{action}: ')})" if error else ""
            error = ConnectionFailed(f"{action}: no answer within {timeout:g} s{last}")
            error.may_have_landed = in_doubt or bool(is_write and exchange and exchange.sent)
            raise error from None
        except ApiError as final:
            final.may_have_landed = in_doubt or bool(is_write and exchange and exchange.sent)
            raise
        raise failed.veto

    @asynccontextmanager
    async def watch(
        self,
        path: str,
        *,
        action: str,
        params: Mapping[str, str] | None = None,
        accept: str = "application/json",
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """Open a watch, which yields batches of whole lines of up to 64 MiB each.

        The server ends it after some seconds, and the caller then opens the next. A reset, a
        partial last line or silence raises ConnectionFailed. Only new credentials cause a retry.
        """
        self._require_open(action)
        seconds = max(1, round(self._timers.watch * random.uniform(1, 1.6)))
        ours = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        url, watchdog = self._pool.url(path, {**(params or {}), **ours}), self._watchdog
        for may_renew in (True, False):
            identity = await self._credentials.current(action)
            exchange, response = Exchange(watch_seconds=seconds), None
            watchdog.begin(exchange)
            try:
                try:
                    response = await self._pool.send(exchange, identity, "GET", url, accept=accept)
                    self._note(response, action, sensitive=False)
                    error = None
                    if not _is_success(response, accept):
                        answer = await self._read(response, exchange, action)
                        error = error_from_response(
                            response.status, response.headers, answer, action, sensitive=False
                        )
                except NETWORK_ERRORS as cause:
                    error = self._broken(exchange, cause, "GET", action)
                if error is None:
                    assert response is not None
                    # The server's timer starts only once the watch has left its queues.
                    exchange.due, exchange.waiting_since = watchdog.now() + seconds, math.inf
                    async with aclosing(self._lines(response, exchange, action)) as stream:
                        yield stream
                    return
            finally:
                if response is not None:
                    _finish(response, exchange)
                watchdog.end(exchange)
            if not (may_renew and await self._renew(identity, error, action)):
                raise error

    def api_client(
        self, *, websocket: bool = False, before_send: Callable[[], None] | None = None
    ) -> AbstractAsyncContextManager["ApiClient"]:
        """A kubernetes-asyncio `ApiClient` on the same, renewed credentials, for `async with`.

        Args:
            websocket: Give the `WsApiClient` that exec, attach and port-forward need.
            before_send: Called before each write and each websocket. It may raise to prevent it.
        """
        self._require_open("open an ApiClient")
        return open_api_client(
            self.config._cluster,
            self._credentials,
            self._timers,
            websocket=websocket,
            before_send=before_send,
        )

    def _require_open(self, action: str) -> None:
        if not self._is_open:
            raise RuntimeError(f"{action}: the Connection is not open; use it in `async with`")

    async def _read(
        self, response: aiohttp.ClientResponse, exchange: Exchange, action: str
    ) -> bytes:
        content, chunks, size = response.content, [], 0
        try:
            while not content.at_eof():
                chunks.append(await content.readany())
                self._watchdog.heard(exchange)
                size += len(chunks[-1])
                if size > MAX_BODY_BYTES:
                    raise TooLarge(
                        f"{action}: the answer is over {MAX_BODY_BYTES >> 20} MiB; "
                        "ask for less at a time"
                    )
        finally:
            _finish(response, exchange)
        if exchange.failure and not _is_framed(response):
            raise aiohttp.ClientPayloadError
        return b"".join(chunks)

    async def _lines(
        self, response: aiohttp.ClientResponse, exchange: Exchange, action: str
    ) -> AsyncGenerator[list[bytes]]:
        splitter, watchdog = LineSplitter(action), self._watchdog
        while True:
            exchange.waiting_since = watchdog.now()
            try:
                chunk = await response.content.readany()
            except NETWORK_ERRORS as cause:
                raise self._broken(exchange, cause, None, action) from None
            watchdog.heard(exchange)
            exchange.waiting_since = math.inf
            if not chunk:
                break
            if lines := splitter.feed(chunk):
                yield lines
        if splitter.in_mid_line or exchange.failure:
            why = exchange.failure or "the watch ended in the middle of an event"
            raise ConnectionFailed(f"{action}: {why} (server {self._host})")

    def _broken(
        self, exchange: Exchange, cause: BaseException, method: str | None, action: str
    ) -> ConnectionFailed:
        if not exchange.veto:
            if method:
                self._count(0, method)
            quiet_since = exchange.started if exchange.failure else self._watchdog.now()
            self._watchdog.drop_idle(quiet_since=quiet_since)
        why = exchange.failure or describe(cause)
        return ConnectionFailed(f"{action}: {why} (server {self._host})")

    async def _renew(self, identity: Identity, error: ApiError, action: str) -> bool:
        """Whether other credentials are now at hand that might mend this error."""
        # With TLS 1.3 a refused client certificate looks like any other reset.
        if not (self._is_open and isinstance(error, Unauthorized | ConnectionFailed)):
            return False
        return await self._credentials.replace(identity, action, rejected=error.code == 401)

    def _count(self, status: int, method: str) -> None:
        counter = self._counters.get((status, method))
        if counter is None:
            counter = REQUESTS.labels(str(status or "<error>"), method, self._host)
            self._counters[status, method] = counter
        counter.inc()

    def _note(self, response: aiohttp.ClientResponse, action: str, sensitive: bool) -> None:
        self._count(response.status, response.method)
        for header in response.headers.getall("Warning", ()):
            quoted = _WARNING.match(header)
            text = (re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else header)[:1024]
            if sensitive:
                text = redact_warning(text)
            if text not in self._warned:
                self._warned[text] = None
                if len(self._warned) > _MAX_WARNINGS:
                    del self._warned[next(iter(self._warned))]
                _log.warning("The API server warns", warning=text, action=action)


def _is_success(response: aiohttp.ClientResponse, accept: str) -> bool:
    # A login portal or a load balancer may send its own page with a 200.
    is_page = response.headers.get("Content-Type", "").startswith("text/html")
    return 200 <= response.status < 300 and not (is_page and "json" in accept)


def _is_framed(response: aiohttp.ClientResponse) -> bool:
    """Whether the end of the answer can be told from the end of the connection."""
    return "Content-Length" in response.headers or "Transfer-Encoding" in response.headers


def _finish(response: aiohttp.ClientResponse, exchange: Exchange) -> None:
    if response.content.is_eof():
        response.release()
        return
    # An orderly TLS shutdown would keep the socket for as long as the peer is silent.
    if exchange.link and not exchange.link.transport.is_closing():
        exchange.link.transport.abort()
    response.close()
