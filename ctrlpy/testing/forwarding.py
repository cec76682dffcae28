"""Carries one request to the API server and its answer back, through the faults in force."""

import asyncio
import contextlib
import json
import time
from collections import deque
from collections.abc import Mapping
from http.client import responses

import aiohttp
from aiohttp import web
from yarl import URL

from ctrlpy.testing.faults import FaultKind, ProxiedExchange

_PER_CONNECTION = {
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
}
# Where the API server's reason is not simply the HTTP phrase.
_REASONS = {
    410: "Expired",
    422: "Invalid",
    500: "InternalError",
    504: "Timeout",
}


class Severed(Exception):
    """The client's connection must be reset."""


def failure(code: int) -> dict[str, object]:
    """The Status object with which the API server reports this code."""
    phrase = responses.get(code, "")
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": f"the fault proxy answered {code} {phrase}".strip(),
        "reason": _REASONS.get(code, phrase.replace(" ", "")),
        "code": code,
    }


async def forward(
    incoming: web.BaseRequest,
    exchange: ProxiedExchange,
    session: aiohttp.ClientSession,
    server: str,
) -> web.StreamResponse:
    request = exchange.request
    body = await incoming.content.read()
    await exchange.wait_out(FaultKind.HANG)
    if (rule := exchange.first(FaultKind.RESPOND)) and (answer := rule.answer):
        request.status = answer.status
        await exchange.wait_out(FaultKind.DELAY)
        return web.Response(status=answer.status, headers=answer.headers, body=answer.body)

    headers = _end_to_end(incoming.headers)
    if request.watch:
        # Events can be told apart only in a stream that is not compressed.
        headers = [header for header in headers if header[0].lower() != "accept-encoding"]
    try:
        async with session.request(
            request.method,
            URL(server + incoming.raw_path, encoded=True),
            headers=headers,
            data=body or None,
            allow_redirects=False,
        ) as upstream:
            streaming = request.watch and upstream.status == 200
            content = b"" if streaming else await upstream.read()
            request.status = upstream.status
            await exchange.wait_out(FaultKind.DELAY)
            if exchange.first(FaultKind.DROP):
                raise Severed
            headers = _end_to_end(upstream.headers)
            if not streaming:
                return web.Response(status=upstream.status, headers=headers, body=content)
            response = web.StreamResponse(headers=headers)
            await response.prepare(incoming)
            await _relay_events(upstream, response, incoming, exchange)
            return response
    except (aiohttp.ClientError, OSError) as error:
        while exchange.stalled:
            await exchange.sleep()
        raise Severed from error


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _PER_CONNECTION]


async def _relay_events(
    upstream: aiohttp.ClientResponse,
    response: web.StreamResponse,
    incoming: web.BaseRequest,
    exchange: ProxiedExchange,
) -> None:
    # Reading runs ahead of writing, so that each event lags from its own arrival.
    events: deque[tuple[float, bytes]] = deque()
    reader = asyncio.create_task(_read_events(upstream, events, exchange))
    reader.add_done_callback(lambda _: exchange.changed.set())
    try:
        while True:
            if exchange.stalled:
                await exchange.sleep()
            elif exchange.first(FaultKind.EXPIRE):
                expired = json.dumps({"type": "ERROR", "object": failure(410)})
                await response.write(expired.encode() + b"\n")
                return
            elif not events:
                if not reader.done():
                    await exchange.sleep()
                elif reader.result():
                    return
                else:
                    raise Severed
            elif (seconds := exchange.remaining(FaultKind.LAG, since=events[0][0])) > 0:
                await exchange.sleep(seconds)
            elif exchange.first(FaultKind.CUT):
                event = events[0][1]
                await response.write(event[: len(event) // 2])
                # A close delivers the half event, which a reset might discard.
                if incoming.transport:
                    incoming.transport.close()
                return
            else:
                await response.write(events.popleft()[1])
    finally:
        reader.cancel()


async def _read_events(
    upstream: aiohttp.ClientResponse, events: deque[tuple[float, bytes]], exchange: ProxiedExchange
) -> bool:
    """Queue each event with its time of arrival, and return whether the stream ended cleanly."""
    parts: list[bytes] = []
    with contextlib.suppress(aiohttp.ClientError, OSError):
        async for chunk in upstream.content.iter_any():
            if upstream.content_type == "application/json":
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    events.append((time.monotonic(), b"".join([*parts, end, b"\n"])))
                    parts.clear()
                parts.append(rest)
            else:
                events.append((time.monotonic(), chunk))
            exchange.changed.set()
        return True
    return False
