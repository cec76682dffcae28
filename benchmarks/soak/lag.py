"""Makes an API server's caches lag, while its own reads and writes of etcd stay prompt.

The server speaks gRPC to etcd, which is HTTP/2. A plain call has sent all of its request before
the answer comes, whereas a watch keeps its side of the stream open. Only the data on such streams
is held back. Headers must stay in order, because each is compressed against those before it.
"""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import NamedTuple

import anyio

from benchmarks.soak.balancer import until_one_ends

_PREFACE_BYTES = 24
_DATA, _HEADERS, _RESET, _WINDOW_UPDATE = 0, 1, 3, 8
_END_STREAM = 1


class _Frame(NamedTuple):
    kind: int
    flags: int
    stream: int
    payload: bytes

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> "_Frame":
        head = await reader.readexactly(9)
        payload = await reader.readexactly(int.from_bytes(head[:3]))
        return cls(head[3], head[4], int.from_bytes(head[5:]), payload)

    def encode(self) -> bytes:
        head = len(self.payload).to_bytes(3) + bytes([self.kind, self.flags])
        return head + self.stream.to_bytes(4) + self.payload


class EtcdRelay:
    """Stands between one API server and etcd."""

    def __init__(self, etcd: Path) -> None:
        self.lag = 0.0
        self.delayed = 0
        """How many frames were held back."""
        self._etcd = etcd

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        watches: set[int] = set()
        late: asyncio.Queue[tuple[float, _Frame]] = asyncio.Queue()

        async def pass_requests() -> None:
            to_etcd.write(await reader.readexactly(_PREFACE_BYTES))
            to_etcd.write((await _Frame.read(reader)).encode())
            # Without more credit, held data would stop etcd from answering the other calls too.
            to_etcd.write(_Frame(_WINDOW_UPDATE, 0, 0, (1 << 28).to_bytes(4)).encode())
            while True:
                frame = await _Frame.read(reader)
                ended = frame.kind in (_DATA, _HEADERS) and frame.flags & _END_STREAM
                if ended or frame.kind == _RESET:
                    watches.discard(frame.stream)
                elif frame.kind == _HEADERS:
                    watches.add(frame.stream)
                to_etcd.write(frame.encode())

        async def pass_answers() -> None:
            while True:
                frame = await _Frame.read(from_etcd)
                if frame.kind == _DATA and frame.stream in watches:
                    self.delayed += self.lag > 0
                    late.put_nowait((time.monotonic() + self.lag, frame))
                else:
                    writer.write(frame.encode())

        async def pass_events() -> None:
            while True:
                due, frame = await late.get()
                await anyio.sleep(max(due - time.monotonic(), 0))
                writer.write(frame.encode())

        with contextlib.closing(writer):
            from_etcd, to_etcd = await asyncio.open_unix_connection(self._etcd)
            with contextlib.closing(to_etcd):
                await until_one_ends(pass_requests, pass_answers, pass_events)
