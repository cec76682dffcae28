"""A loopback port that leads to a port of a Pod. Each connection has a websocket of its own.

The node never confirms that it has reached the Pod's port, and only reports a failure. So a closed
port shows once a connection is made. The block may be entered and left in different tasks.
"""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from ctrlpy.client.pods.access import PodAccess
from ctrlpy.rest import ConnectionFailed
from ctrlpy.rest.pod_streams import Channels, open_channels
from ctrlpy.telemetry.logs import get_logger

_DATA, _ERROR = range(2)
_CHUNK_BYTES = 32 << 10
_LINGER_SECONDS = 1
"""The protocol cannot close one direction only. So once the local side has finished sending, the
connection ends after this long without an answer."""

log = get_logger(__name__)


@asynccontextmanager
async def port_forward(pod: PodAccess, port: int) -> AsyncIterator[tuple[str, int]]:
    if not isinstance(port, int) or not 0 < port < 65536:
        raise ValueError(f"{pod.action}: the port must be a number from 1 to 65535, not {port!r}")
    pod.guard()
    forwarder = _Forwarder(pod, port)
    await pod.require_same_pod()
    async with forwarder.open():
        pass  # Missing rights, and a Pod that does not run, show here.
    server = await asyncio.start_server(forwarder.accept, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()
        await forwarder.flush()
    except Exception as error:
        # The caller's library has only seen a reset, and cannot say why.
        if forwarder.failure:
            raise forwarder.failure from error
        raise
    finally:
        server.close()
        await forwarder.close()


class _Forwarder:
    """Relays the connections that the local port accepts."""

    def __init__(self, pod: PodAccess, port: int) -> None:
        self._pod, self._port = pod, port
        self._relays: dict[asyncio.Task[None], asyncio.Event] = {}
        """Each connection, and whether all that its local side will send has been passed on."""
        self._closed = False
        self.failure: Exception | None = None
        """Why a connection failed, unless the Pod has answered on a newer one."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Channels]:
        pod = self._pod
        options = {**pod.address, "ports": self._port}
        async with open_channels(
            pod.connection, "portforward", options, action=pod.action, before_send=pod.guard
        ) as channels:
            # Each of the two channels begins with the port's number.
            for _ in (_DATA, _ERROR):
                if not await channels.receive():
                    raise ConnectionFailed(f"{pod.action}: the node closed the connection")
            yield channels

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._closed:
            _reset(writer)
            return
        sent = asyncio.Event()
        task = asyncio.create_task(self._relay(reader, writer, sent))
        self._relays[task] = sent

        def forget(_: object) -> None:
            sent.set()
            del self._relays[task]
            _reset(writer)

        task.add_done_callback(forget)

    async def flush(self) -> None:
        """Give what was written just before the end of the block time to reach the Pod."""
        with anyio.move_on_after(_LINGER_SECONDS):
            for sent in list(self._relays.values()):
                await sent.wait()

    async def close(self) -> None:
        self._closed = True
        for task in self._relays:
            task.cancel()
        if self._relays:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(self._relays)

    async def _relay(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, sent: asyncio.Event
    ) -> None:
        try:
            async with self.open() as channels:
                # Checked after the upgrade, so that no byte can reach a namesake.
                await self._pod.require_same_pod()
                await self._exchange(channels, reader, writer, sent)
        except Exception as error:
            self.failure = error
            log.warning("A forwarded connection failed", error=str(error))
        else:
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()

    async def _exchange(
        self,
        channels: Channels,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        sent: asyncio.Event,
    ) -> None:
        waiting = anyio.CancelScope()
        refusal: Exception | None = None

        async def upload() -> None:
            nonlocal refusal
            try:
                # If the websocket has ended, the other direction still has its data and its error.
                with suppress(OSError, ConnectionFailed):
                    while data := await reader.read(_CHUNK_BYTES):
                        self._pod.guard()
                        await channels.send(_DATA, data)
            except Exception as error:
                refusal = error
            sent.set()
            waiting.deadline = anyio.current_time() + (0 if refusal else _LINGER_SECONDS)

        uploading = asyncio.create_task(upload())
        answered = False
        try:
            while not refusal:
                message = None
                with anyio.move_on_after(_LINGER_SECONDS if sent.is_set() else None) as waiting:
                    message = await channels.receive()
                if message is None:
                    break
                channel, data = message
                if channel == _ERROR:
                    raise ConnectionFailed(f"{self._pod.action}: {data.decode(errors='replace')}")
                if not answered:
                    answered, self.failure = True, None
                if writer.is_closing():
                    break
                writer.write(data)
                with suppress(OSError):
                    await writer.drain()
        finally:
            uploading.cancel()
        if refusal:
            raise refusal


def _reset(writer: asyncio.StreamWriter) -> None:
    """Reset a connection that is still open, so that no reader takes its answer for whole."""
    if not writer.is_closing():
        with suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()
