"""One attempt at a request or a watch, from sending it to its answer or its error."""

import asyncio
import math
import re
import ssl
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
from prometheus_client import Counter

from ctrlpy.rest.credentials import Identity
from ctrlpy.rest.errors import ApiError, ConnectionFailed, TooLarge
from ctrlpy.rest.lines import LineSplitter
from ctrlpy.rest.pool import Call, Pool
from ctrlpy.rest.redaction import redact_warning
from ctrlpy.rest.settings import Endpoint
from ctrlpy.rest.silence import Exchange, SilenceDetector
from ctrlpy.rest.status import error_from_response
from ctrlpy.rest.timers import Timers
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.telemetry.metrics import REQUESTS

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
MAX_BODY_BYTES = 256 << 20
_GZIP = 16 + zlib.MAX_WBITS
_MAX_WARNINGS = 512
_WARNING = re.compile(r'\d{3} \S+ "(.*)"')

log = get_logger(__name__)


class Response(NamedTuple):
    """A successful answer."""

    status: int
    body: bytes

    def __repr__(self) -> str:
        return f"Response(status={self.status}, body=<{len(self.body)} bytes>)"


class Attempts:
    """Makes single attempts. Their errors are returned, for the caller to weigh another."""

    def __init__(self, cluster: Endpoint, timers: Timers) -> None:
        self._host = urlsplit(cluster.server).netloc
        self._silence = SilenceDetector(timers)
        self._pool = Pool(cluster, self._silence)
        self._counters: dict[tuple[int, str], Counter] = {}
        self._warned: dict[str, None] = {}

    async def close(self) -> None:
        self._silence.close()
        await self._pool.close()
        # Aborted transports close their sockets in the next turn of the loop.
        await asyncio.sleep(0)

    async def request(
        self, call: Call, identity: Identity, exchange: Exchange
    ) -> Response | ApiError:
        self._silence.begin(exchange)
        try:
            response = await self._pool.send(call, identity, exchange)
            self._note(response, call)
            if not _is_success(response, call.accept):
                return await self._refusal(response, call, exchange)
            return Response(response.status, await self._read(response, exchange, call))
        except NETWORK_ERRORS as cause:
            return self._broken(call, exchange, cause)
        finally:
            self._silence.end(exchange)

    @asynccontextmanager
    async def watch(
        self, call: Call, identity: Identity, seconds: int
    ) -> AsyncIterator[AsyncIterator[list[bytes]] | ApiError]:
        exchange = Exchange(watch_seconds=seconds)
        error: ApiError | None = None
        self._silence.begin(exchange)
        try:
            try:
                response = await self._pool.send(call, identity, exchange)
                self._note(response, call)
                if not _is_success(response, call.accept):
                    error = await self._refusal(response, call, exchange)
            except NETWORK_ERRORS as cause:
                error = self._broken(call, exchange, cause)
            if error is None:
                # The server's timer starts only once the watch has left its queues.
                exchange.due, exchange.waiting_since = self._silence.now() + seconds, math.inf
                try:
                    async with aclosing(self._lines(response, exchange, call)) as stream:
                        yield stream
                finally:
                    response.release()
                return
        finally:
            self._silence.end(exchange)
        yield error

    def abandon(self, call: Call) -> None:
        """Note that the caller's timeout cut an attempt short."""
        self._count(0, call.method)
        self._silence.drop_idle()

    def drop_idle(self) -> None:
        self._silence.drop_idle()

    async def _refusal(
        self, response: aiohttp.ClientResponse, call: Call, exchange: Exchange
    ) -> ApiError:
        body = await self._read(response, exchange, call)
        return error_from_response(
            response.status, response.headers, body, call.action, sensitive=call.sensitive
        )

    async def _read(
        self, response: aiohttp.ClientResponse, exchange: Exchange, call: Call
    ) -> bytes:
        content, chunks, size = response.content, [], 0
        limit = call.max_bytes or MAX_BODY_BYTES
        zipped = call.compress and response.headers.get("Content-Encoding") == "gzip"
        unzip = zlib.decompressobj(_GZIP) if zipped else None
        try:
            while not content.at_eof():
                chunk = await content.readany()
                self._silence.heard(exchange)
                # The limit is on what is unpacked, so a small answer cannot fill our memory.
                chunks.append(unzip.decompress(chunk, limit + 1 - size) if unzip else chunk)
                size += len(chunks[-1])
                if size > limit:
                    raise TooLarge(
                        f"{call.action}: the answer is over {limit >> 20} MiB; "
                        "ask for less at a time"
                    )
        except zlib.error:
            raise aiohttp.ClientPayloadError from None
        finally:
            response.release()
        if (exchange.failure and not _is_framed(response)) or (unzip and not unzip.eof):
            raise aiohttp.ClientPayloadError
        return b"".join(chunks)

    async def _lines(
        self, response: aiohttp.ClientResponse, exchange: Exchange, call: Call
    ) -> AsyncGenerator[list[bytes]]:
        splitter, silence = LineSplitter(call.action), self._silence
        while True:
            exchange.waiting_since = silence.now()
            try:
                chunk = await response.content.readany()
            except NETWORK_ERRORS as cause:
                raise self._broken(call, exchange, cause) from None
            silence.heard(exchange)
            exchange.waiting_since = math.inf
            if not chunk:
                break
            if lines := splitter.feed(chunk):
                yield lines
        if splitter.in_mid_line or exchange.failure:
            why = exchange.failure or "the watch ended in the middle of an event"
            raise ConnectionFailed(f"{call.action}: {why} (server {self._host})")

    def _broken(self, call: Call, exchange: Exchange, cause: BaseException) -> ConnectionFailed:
        if not exchange.veto:
            self._silence.drop_idle()
            if not exchange.answered:
                self._count(0, call.method)
        why = exchange.failure or describe_network_error(cause)
        return ConnectionFailed(f"{call.action}: {why} (server {self._host})")

    def _count(self, status: int, method: str) -> None:
        counter = self._counters.get((status, method))
        if counter is None:
            counter = REQUESTS.labels(str(status or "<error>"), method, self._host)
            self._counters[status, method] = counter
        counter.inc()

    def _note(self, response: aiohttp.ClientResponse, call: Call) -> None:
        self._count(response.status, response.method)
        for header in response.headers.getall("Warning", ()):
            quoted = _WARNING.match(header)
            text = (re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else header)[:1024]
            if call.sensitive:
                text = redact_warning(text)
            if text not in self._warned:
                self._warned[text] = None
                if len(self._warned) > _MAX_WARNINGS:
                    del self._warned[next(iter(self._warned))]
                log.warning("The API server warns", warning=text, action=call.action)


def _is_success(response: aiohttp.ClientResponse, accept: str) -> bool:
    # A login portal or a load balancer may send its own page with a 200.
    is_page = response.headers.get("Content-Type", "").startswith("text/html")
    return 200 <= response.status < 300 and not (is_page and "json" in accept)


def _is_framed(response: aiohttp.ClientResponse) -> bool:
    """Whether the end of the answer can be told from the end of the connection."""
    return "Content-Length" in response.headers or "Transfer-Encoding" in response.headers


def describe_network_error(error: BaseException) -> str:
    """What went wrong, without the URLs and headers that aiohttp's own messages carry."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = error.certificate_error
        return f"the server's certificate is not trusted: {getattr(cause, 'verify_message', cause)}"
    if isinstance(error, aiohttp.ClientConnectorError):
        peer = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return f"cannot connect{peer}: {error.os_error.strerror or type(error.os_error).__name__}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not valid HTTP"
    if isinstance(error, ssl.SSLError | aiohttp.ClientOSError) and error.strerror:
        return f"the connection broke: {error.strerror}"
    return "the connection was closed before the answer was complete"
