"""The HTTPS server, whose certificate can be replaced while it runs."""

from __future__ import annotations

import functools
import socket
import ssl
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

import anyio
import msgspec

from ctrlpy.rest.tls import as_file
from ctrlpy.telemetry import metrics
from ctrlpy.webhook import reviews
from ctrlpy.webhook.declaration import DeclaredWebhook, path_of
from ctrlpy.webhook.gate import Gate
from ctrlpy.webhook.hooks import ConversionWebhook

if TYPE_CHECKING:
    from aiohttp import web

_MIB = 1024 * 1024
_ADMISSION_MIB = 7
"""Room for two objects of the largest size that the API server takes."""
_CONVERSION_MIB = 128
_BODY_SECONDS = 30.0
_DRAIN_SECONDS = 3.0
_PARTING_SECONDS = 2.0
_ASK_ELSEWHERE = (
    b"HTTP/1.1 503 Service Unavailable\r\n"
    b"Retry-After: 0\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
)


class Server:
    """The HTTPS server that answers reviews."""

    def __init__(self) -> None:
        self._current: ssl.SSLContext | None = None
        self._parting = False
        self._busy: set[web.RequestHandler] = set()

    def use(self, cert_pem: bytes, key_pem: bytes) -> None:
        """New connections get this certificate. Open ones stay as they are."""
        context = _context()
        with as_file(cert_pem + b"\n" + key_pem) as path:
            context.load_cert_chain(path, password=b"")
        self._current = context

    @asynccontextmanager
    async def serving(
        self, listener: socket.socket, webhooks: Iterable[DeclaredWebhook], gate: Gate
    ) -> AsyncIterator[None]:
        from aiohttp import web

        app = web.Application()
        app.add_routes(
            web.post(path_of(d.hook), functools.partial(self._handle, d, gate)) for d in webhooks
        )
        app.on_response_prepare.append(self._close_if_parting)
        runner = self._runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            shutdown_timeout=_DRAIN_SECONDS,
        )
        front = _context()
        front.sni_callback = self._choose
        await runner.setup()
        try:
            await web.SockSite(runner, listener, ssl_context=front).start()
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()

    async def send_callers_away(self) -> None:
        """Before stopping, make the API server give up each open connection.

        It keeps its connections to a Pod that has left the Service. If we close one just as a
        review is sent on it, the request fails. So an idle connection gets an answer in advance.
        The API server then drops the connection, and repeats a review that was on its way.
        """
        self._parting = True
        assert self._runner.server
        for connection in self._runner.server.connections:
            if connection.transport and connection not in self._busy:
                connection.transport.write(_ASK_ELSEWHERE)
        with anyio.move_on_after(_PARTING_SECONDS):
            while self._runner.server.connections:  # noqa: ASYNC110
                await anyio.sleep(0.05)

    async def _handle(
        self, declared: DeclaredWebhook, gate: Gate, request: web.Request
    ) -> web.Response:
        path, began = path_of(declared.hook), time.monotonic()
        self._busy.add(request.protocol)
        try:
            with metrics.WEBHOOK_IN_FLIGHT.labels(path).track_inprogress():
                response = await _respond(declared, gate, request)
        finally:
            self._busy.discard(request.protocol)
        metrics.WEBHOOK_SECONDS.labels(path).observe(time.monotonic() - began)
        metrics.WEBHOOK_REQUESTS.labels(path, str(response.status)).inc()
        return response

    async def _close_if_parting(self, _request: web.Request, response: web.StreamResponse) -> None:
        if self._parting:
            response.force_close()
            response.headers["Connection"] = "close"
            if response.status == 503:
                response.headers["Retry-After"] = "0"

    def _choose(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _front: object
    ) -> int | None:
        """OpenSSL calls this in every handshake, also if the client names no server."""
        if self._current is None:
            return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE
        connection.context = self._current
        return None


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # A resumed session would outlive the certificate that it began with.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    return context


async def _respond(declared: DeclaredWebhook, gate: Gate, request: web.Request) -> web.Response:
    from aiohttp import web

    def refuse(status: int, why: str) -> web.Response:
        declared.hook.log.warning("refused a review", reason=why)
        return web.Response(status=status, text=f"{why}\n")

    if request.content_type != "application/json":
        return refuse(415, "a review must have the Content-Type application/json")
    limit = _CONVERSION_MIB if isinstance(declared.hook, ConversionWebhook) else _ADMISSION_MIB
    body = bytearray()
    with anyio.move_on_after(_BODY_SECONDS) as reading:
        async for chunk in request.content.iter_any():
            body += chunk
            if max(len(body), request.content_length or 0) > limit * _MIB:
                return refuse(413, f"the review is larger than {limit} MiB")
    if reading.cancelled_caught:
        return refuse(408, f"the review did not arrive within {_BODY_SECONDS:g} s")
    try:
        # A lifespan may read objects that need converting, so conversions wait for none.
        converting = isinstance(declared.hook, ConversionWebhook)
        async with nullcontext(True) if converting else gate.passing() as admitted:
            if not admitted:
                return refuse(503, "the operator is stopping")
            answer = await reviews.answer(declared, bytes(body))
    except reviews.MalformedReview as error:
        return refuse(400, str(error))
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")
