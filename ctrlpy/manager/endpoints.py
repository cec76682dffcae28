"""The HTTP servers for probes and metrics, which answer as controller-runtime's do."""

from __future__ import annotations

import asyncio
import errno
import functools
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder

from ctrlpy.manager.health import Checks, Health, probes
from ctrlpy.manager.metrics_access import MetricsAccess
from ctrlpy.rest import Connection

if TYPE_CHECKING:
    from aiohttp import web

    Handler = Callable[[web.Request], Awaitable[web.Response]]

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\[\]\s]+)\]|(?P<host>[^\[\]:/\s]*)):(?P<port>[0-9]{1,5})")
_REFUSALS = {
    HTTPStatus.UNAUTHORIZED: "send a bearer token that the API server accepts",
    HTTPStatus.FORBIDDEN: "the caller needs the verb get on the non-resource URL /metrics",
    HTTPStatus.INTERNAL_SERVER_ERROR: "the token could not be checked; see the operator's log",
}


class ListenError(OSError):
    """An address could not be bound."""


def parse_address(address: str) -> tuple[str, int]:
    """Split an address in Go's form into host and port. An empty host means every interface."""
    match = _ADDRESS.fullmatch(address)
    if match is None or int(match["port"]) > 65535:
        raise ValueError(
            f"{address!r} is not an address to listen on: write HOST:PORT with a port up to 65535, "
            "such as :8080 (every interface), 127.0.0.1:8080 or [::1]:8080"
        )
    return match["ipv6"] or match["host"], int(match["port"])


def serve_probes(health: Health, address: str) -> AbstractAsyncContextManager[str]:
    """Serve `/healthz` and `/readyz`. Yields the `host:port` that was bound."""
    routes: dict[str, Handler] = {}
    for probe, checks in probes(health).items():
        routes[f"/{probe}"] = routes[f"/{probe}/"] = functools.partial(_all_checks, probe, checks)
        routes[f"/{probe}/{{name:.+}}"] = functools.partial(_one_check, checks)
    return serve("health probes", address, routes)


def serve_metrics(address: str) -> AbstractAsyncContextManager[str]:
    """Serve the default registry at `/metrics`. Yields the `host:port` that was bound."""
    return serve("metrics", address, {"/metrics": _metrics})


@asynccontextmanager
async def serve_secure_metrics(
    address: str, connection: Connection, cert_dir: Path | None
) -> AsyncIterator[str]:
    """As `serve_metrics`, but over TLS, and only to those whom the API server authorises."""
    from ctrlpy.manager.metrics_tls import server_context

    routes = {"/metrics": functools.partial(_guarded_metrics, MetricsAccess(connection))}
    async with serve("metrics", address, routes, tls=await server_context(cert_dir)) as bound:
        yield bound


async def _all_checks(probe: str, checks: Checks, request: web.Request) -> web.Response:
    from aiohttp import web

    names = checks.names
    excluded = {
        name.strip() for value in request.query.getall("exclude", []) for name in value.split(",")
    }
    failures = await checks.failures([name for name in names if name not in excluded])
    if not failures and "verbose" not in request.query:
        return web.Response(text="ok")
    lines = [
        f"[-]{name} failed: {failures[name]}"
        if name in failures
        else f"[+]{name} {'excluded: ' if name in excluded else ''}ok"
        for name in names
    ]
    if unknown := ",".join(f'"{name}"' for name in sorted(excluded - {"", *names})):
        lines.append(f"warn: some health checks cannot be excluded: no matches for {unknown}")
    lines.append(f"{probe} check {'failed' if failures else 'passed'}\n")
    return web.Response(text="\n".join(lines), status=500 if failures else 200)


async def _one_check(checks: Checks, request: web.Request) -> web.Response:
    from aiohttp import web

    name = request.match_info["name"].rstrip("/")
    if name not in checks.names:
        return web.Response(text=f"no such check; there are: {checks.names}\n", status=404)
    if failures := await checks.failures([name]):
        return web.Response(text=f"internal server error: {failures[name]}\n", status=500)
    return web.Response(text="ok")


async def _metrics(request: web.Request) -> web.Response:
    from aiohttp import web

    # Collected on the event loop, whose state the gauges read.
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    response = web.Response(body=encode(REGISTRY), headers={"Content-Type": content_type})
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        response.enable_compression(web.ContentCoding.gzip)
    return response


async def _guarded_metrics(access: MetricsAccess, request: web.Request) -> web.Response:
    from aiohttp import web

    status = await access.status_for(request.headers.get("Authorization", ""))
    if status is HTTPStatus.OK:
        return await _metrics(request)
    challenge = {"WWW-Authenticate": "Bearer"} if status is HTTPStatus.UNAUTHORIZED else {}
    text = f"{status.phrase}: {_REFUSALS[status]}\n"
    return web.Response(status=status, text=text, headers=challenge)


@asynccontextmanager
async def serve(
    what: str, address: str, routes: Mapping[str, Handler], *, tls: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    from aiohttp import web

    app = web.Application()
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    with await listen(what, address) as listener:
        await runner.setup()
        try:
            host, port = listener.getsockname()[:2]
            await web.SockSite(runner, listener, ssl_context=tls).start()
            yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()


async def listen(what: str, address: str) -> socket.socket:
    host, port = parse_address(address)
    try:
        if host in ("", "::") and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        found = await asyncio.get_running_loop().getaddrinfo(
            host or "0.0.0.0", port, type=socket.SOCK_STREAM
        )
        family, _, _, _, target = min(found, key=lambda info: info[0] != socket.AF_INET)
        return socket.create_server(target, family=family)
    except OSError as error:
        why = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ListenError(
            f"cannot serve {what} on {address}: {why}. Choose another address."
        ) from error
