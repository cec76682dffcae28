"""A Pod's log, exec and port-forward streams, opened by kubernetes-asyncio, with our errors."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Literal

import aiohttp
import anyio

from ctrlpy.rest.attempts import NETWORK_ERRORS, describe_network_error
from ctrlpy.rest.bridge import UpgradeRefused
from ctrlpy.rest.connection import Connection
from ctrlpy.rest.errors import ConnectionFailed
from ctrlpy.rest.status import error_from_response

# Only v5 can signal the end of stdin. Port-forwarding over plain websockets has no v5.
_PROTOCOLS = {"exec": "v5.channel.k8s.io", "portforward": "v4.channel.k8s.io"}
_END_OF_CHANNEL = 255
_CLOSE_SECONDS = 1


class Channels:
    """A websocket on which the first byte of each message is the number of a channel."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse, action: str) -> None:
        self._websocket, self._action = websocket, action

    async def send(self, channel: int, data: bytes) -> None:
        with _our_errors(self._action):
            await self._websocket.send_bytes(bytes([channel]) + data)

    async def end(self, channel: int) -> None:
        """Tell the other side that nothing more comes on this channel."""
        await self.send(_END_OF_CHANNEL, bytes([channel]))

    async def receive(self) -> tuple[int, bytes] | None:
        """The next channel and its data, or None once the server has closed in good order."""
        while True:
            with _our_errors(self._action):
                message = await self._websocket.receive()
            if message.type is aiohttp.WSMsgType.CLOSE:
                return None
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise ConnectionFailed(f"{self._action}: the connection was cut")
            if len(message.data) > 1:
                return message.data[0], message.data[1:]


@asynccontextmanager
async def open_channels(
    connection: Connection,
    subresource: Literal["exec", "portforward"],
    options: Mapping[str, Any],
    *,
    action: str,
    before_send: Callable[[], None],
) -> AsyncIterator[Channels]:
    """`options` are the keywords of kubernetes-asyncio's method for that subresource."""
    async with connection.api_client(websocket=True, before_send=before_send) as api:
        api.set_default_header("sec-websocket-protocol", _PROTOCOLS[subresource])
        connect = getattr(_core_api(api), f"connect_get_namespaced_pod_{subresource}")
        with _our_errors(action):
            websocket = await (await connect(**options, _preload_content=False))
        try:
            yield Channels(websocket, action)
        except BaseException:
            # This cuts the connection. A server that is still sending may never end it in order.
            with anyio.CancelScope(shield=True):
                await api.rest_client.close()
            raise
        finally:
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(*NETWORK_ERRORS):
                await websocket.close()


async def read_log(
    connection: Connection,
    options: Mapping[str, Any],
    on_chunk: Callable[[bytes], None],
    *,
    action: str,
) -> None:
    """Hand over the log as it arrives. `options` are the keywords of `read_namespaced_pod_log`."""
    async with connection.api_client() as api:
        with _our_errors(action):
            response = await _core_api(api).read_namespaced_pod_log(
                **options,
                _preload_content=False,
                # A long log takes its time, so only the caller limits the whole.
                _request_timeout=aiohttp.ClientTimeout(
                    connect=connection.timers.connect,
                    sock_read=None if options.get("follow") else connection.timers.request,
                ),
            )
        async with response:
            # A Pod that has no node yet answers 204.
            if response.status not in (200, 204):
                with _our_errors(action):
                    body = await response.read()
                raise error_from_response(
                    response.status, response.headers, body, action, sensitive=False
                )
            while True:
                with _our_errors(action):
                    chunk = await response.content.readany()
                if not chunk:
                    return
                on_chunk(chunk)
                await asyncio.sleep(0)


def _core_api(api: Any) -> Any:
    from kubernetes_asyncio.client import CoreV1Api

    return CoreV1Api(api)


@contextmanager
def _our_errors(action: str) -> Iterator[None]:
    """Turns aiohttp's errors into ours. A refusal keeps the class that its status calls for."""
    try:
        yield
    except UpgradeRefused as refusal:
        raise error_from_response(
            refusal.status, refusal.headers or {}, refusal.body, action, sensitive=False
        ) from None
    except TimeoutError:
        raise ConnectionFailed(f"{action}: the server did not answer in time") from None
    except NETWORK_ERRORS as cause:
        raise ConnectionFailed(f"{action}: {describe_network_error(cause)}") from None
