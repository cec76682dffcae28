"""Several API servers on a sandbox's etcd, behind a balancer at the sandbox's own address."""

import asyncio
import contextlib
import functools
import http.client
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from urllib.parse import urlsplit

import anyio

from benchmarks.soak.balancer import Balancer
from benchmarks.soak.lag import EtcdRelay
from ctrlpy.sandbox import Sandbox, flags
from ctrlpy.sandbox.processes import Processes

_NAME = "kube-apiserver"
_SHARED_FILES = ("ca.crt", "serving.crt", "serving.key", "service-account.key", "tokens.csv")
_USUAL_LAG = 1.0
_LONG_LAG = 5.0
"""Past the 3 s for which a server waits for its cache before it refuses a read."""
_LONG_LAG_SECONDS = 10.0


class ApiServer:
    """One kube-apiserver, with a folder of its own in which etcd's socket is the relay's."""

    def __init__(self, sandbox: Sandbox, args: Sequence[str], stack: contextlib.AsyncExitStack):
        self.relay = EtcdRelay(sandbox.directory / flags.ETCD_SOCKET)
        self._sandbox = sandbox
        self._processes = stack.enter_context(contextlib.closing(Processes()))
        self.etcd_socket = self._processes.directory / flags.ETCD_SOCKET
        for name in _SHARED_FILES:
            (self._processes.directory / name).symlink_to(sandbox.directory / name)
        # Bound but not listening, it keeps the port for the server, also during a restart.
        holder = stack.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.port: int = holder.getsockname()[1]
        self._command = [
            *(str(sandbox.binaries.kube_apiserver), f"--secure-port={self.port}"),
            *(*flags.API_SERVER, "--shutdown-watch-termination-grace-period=2s", *args),
        ]

    async def start(self) -> None:
        start = functools.partial(self._processes.start, _NAME, self._command, ready=self._is_ready)
        await anyio.to_thread.run_sync(start)

    async def stop(self, *, kill: bool) -> None:
        await anyio.to_thread.run_sync(functools.partial(self._processes.stop, _NAME, kill=kill))

    def _is_ready(self) -> bool:
        trust = ssl.create_default_context(cafile=self._sandbox.ca_cert)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=5)
        headers = {"Authorization": f"Bearer {self._sandbox.token}"}
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.request("GET", "/readyz", headers=headers)
            return connection.getresponse().status == 200
        return False


class ApiServers:
    """The last of them lags."""

    def __init__(self, servers: Sequence[ApiServer], balancer: Balancer) -> None:
        self._servers = servers
        self._balancer = balancer
        self._lagging = servers[-1].relay
        self._lagging.lag = _USUAL_LAG
        self._restarts = 0

    async def restart_in_turn(self, *, kill: bool) -> None:
        """Each is ready again before the next one goes, and none is left stopped."""
        for server in self._servers:
            await anyio.lowlevel.checkpoint()
            with anyio.CancelScope(shield=True):
                self._balancer.ports.remove(server.port)
                await server.stop(kill=kill)
                await server.start()
                self._balancer.ports.append(server.port)
                self._restarts += 1

    async def lag_far_behind(self) -> None:
        self._lagging.lag = _LONG_LAG
        try:
            await anyio.sleep(_LONG_LAG_SECONDS)
        finally:
            self._lagging.lag = _USUAL_LAG

    def judge(self) -> tuple[str, list[str]]:
        """The figures to print, and a failure if the run did not test what it was meant to."""
        shares = [self._balancer.connections[server.port] for server in self._servers]
        figures = (
            f"API servers: {' and '.join(map(str, shares))} connections, "
            f"{self._restarts} restarts, {self._lagging.delayed} late messages from etcd"
        )
        if all(shares) and self._lagging.delayed and self._restarts >= len(self._servers):
            return figures, []
        return figures, ["not every API server was used and restarted: run for longer"]


@contextlib.asynccontextmanager
async def in_place_of_its_own(
    sandbox: Sandbox, args: Sequence[Sequence[str]]
) -> AsyncIterator[ApiServers]:
    """Replace the sandbox's API server with one for each list of flags in `args`."""
    sandbox.stop_api_server()
    balancer = Balancer()
    async with contextlib.AsyncExitStack() as stack:
        connections = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(connections.cancel_scope.cancel)

        def in_a_task(serve: Callable[..., Coroutine[None, None, None]]) -> Callable[..., None]:
            def accept(*streams: object) -> None:
                connections.start_soon(serve, *streams)

            return accept

        servers = [ApiServer(sandbox, each, stack) for each in args]
        for server in servers:
            relay = await asyncio.start_unix_server(
                in_a_task(server.relay.serve), server.etcd_socket
            )
            stack.callback(relay.close)
            await server.start()
            balancer.ports.append(server.port)
        front = await asyncio.start_server(
            in_a_task(balancer.serve), "127.0.0.1", urlsplit(sandbox.url).port, reuse_port=True
        )
        stack.callback(front.close)
        yield ApiServers(servers, balancer)
