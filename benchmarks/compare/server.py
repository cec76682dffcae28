"""The benchmark's own access to the API server. It shares no code with what is measured."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar

import aiohttp
import msgspec

from benchmarks.compare.peers import BenchmarkError
from ctrlpy.sandbox import AuditRecord, Sandbox

T = TypeVar("T")

_USER_AGENT = "benchmark"
_SEEDERS = 16


class Server:
    def __init__(self, sandbox: Sandbox, session: aiohttp.ClientSession) -> None:
        self.sandbox = sandbox
        self._session = session

    async def send(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> bytes:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else msgspec.json.encode(body)
        request = self._session.request(method, path, data=data, headers={"Content-Type": kind})
        async with request as response:
            answer = await response.read()
        if not response.ok:
            raise BenchmarkError(f"{method} {path}: {response.status} {answer[:500]!r}")
        return answer

    async def create_all(self, path: str, objects: Iterable[Mapping[str, Any]]) -> None:
        remaining = iter(objects)

        async def create() -> None:
            for obj in remaining:
                await self.send("POST", path, obj)

        await asyncio.gather(*(create() for _ in range(_SEEDERS)))

    async def wait_cached(self, path: str) -> None:
        """After a start, the server turns requests away until it has filled its own cache."""
        params = {"watch": "true", "resourceVersion": "0", "fieldSelector": "metadata.name=none"}
        async with asyncio.timeout(300):
            while True:
                async with self._session.get(path, params=params) as response:
                    if response.ok:
                        return
                await asyncio.sleep(0.1)

    @asynccontextmanager
    async def watch(self, path: str, event: type[T]) -> AsyncIterator[AsyncIterator[T]]:
        """The changes from now on. Only the fields that `event` names are decoded."""
        listed = msgspec.json.decode(await self.send("GET", f"{path}?limit=1"))
        async with aclosing(self._events(path, listed, event)) as events:
            yield events

    async def _events(self, path: str, latest: Any, event: type[T]) -> AsyncGenerator[T]:
        decode = msgspec.json.Decoder(event).decode
        # A busy server drops watches whose buffer it has filled.
        while True:
            params = {"watch": "true", "resourceVersion": latest["metadata"]["resourceVersion"]}
            line = b""
            async with self._session.get(path, params=params, raise_for_status=True) as response:
                async for line in response.content:
                    if line.startswith(b'{"type":"ERROR"'):
                        raise BenchmarkError(f"the observer's watch on {path} failed: {line!r}")
                    yield decode(line)
            if line:
                latest = msgspec.json.decode(line)["object"]

    def operator_requests(self, since: datetime) -> list[AuditRecord]:
        records = self.sandbox.requests()
        return [r for r in records if r.received >= since and r.user_agent != _USER_AGENT]


@asynccontextmanager
async def connected(sandbox: Sandbox) -> AsyncIterator[Server]:
    async with aiohttp.ClientSession(
        sandbox.url,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=sandbox.ca_cert)),
        headers={"Authorization": f"Bearer {sandbox.token}", "User-Agent": _USER_AGENT},
        timeout=aiohttp.ClientTimeout(total=None),
    ) as session:
        yield Server(sandbox, session)
