"""A TCP load balancer on loopback, as stands before the API servers of a real cluster."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable

import anyio

CONNECTION_ENDED = (OSError, asyncio.IncompleteReadError)


class Balancer:
    """Deals new connections out in turn. An open one stays with its server."""

    def __init__(self) -> None:
        self.ports: list[int] = []
        """Those of the servers that are in service."""
        self.connections: Counter[int] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if not self.ports:
                return
            port = self.ports[self.connections.total() % len(self.ports)]
            self.connections[port] += 1
            answers, requests = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(requests):
                await until_one_ends(
                    lambda: _copy(reader, requests), lambda: _copy(answers, writer)
                )


async def until_one_ends(*directions: Callable[[], Awaitable[None]]) -> None:
    """Run the parts of one relayed connection."""

    async def run(direction: Callable[[], Awaitable[None]]) -> None:
        with contextlib.suppress(*CONNECTION_ENDED):
            await direction()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for direction in directions:
            tasks.start_soon(run, direction)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while chunk := await source.read(1 << 16):
        sink.write(chunk)
        await sink.drain()
