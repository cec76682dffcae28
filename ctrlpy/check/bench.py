"""All that the runs of one check share: the sandbox, its observer and the stand-ins."""

import asyncio
import contextlib
import dataclasses
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from ctrlpy.check.cluster import Cluster
from ctrlpy.check.errors import CheckError
from ctrlpy.check.forks import ForkServer
from ctrlpy.check.messages import Launch, Started, Status, Write
from ctrlpy.check.observer import CRD, Observer
from ctrlpy.check.outside import OutsideState, read_outside
from ctrlpy.check.processes import OperatorProcess
from ctrlpy.check.secrecy import Secrecy
from ctrlpy.check.settling import Settling
from ctrlpy.check.states import State
from ctrlpy.check.steps import Step
from ctrlpy.check.waivers import Waivers
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.model import Unstructured
from ctrlpy.rest import ApiError, Config, Timers
from ctrlpy.sandbox import Sandbox
from ctrlpy.sandbox.control_plane import leave_out_controller

HASH_SEEDS = 3
_SHORTEST_START = 30.0


@dataclass(frozen=True, kw_only=True)
class Order:
    """What the user has asked for."""

    target: str
    steps: Sequence[str]
    flags: Sequence[str]
    waive: Sequence[str]
    budget: float
    seed: int
    timeout: float
    replay: str | None
    outside: OutsideState | None = None


@dataclass(kw_only=True)
class Bench:
    """Made by `open_bench`."""

    steps: Sequence[Step]
    outside: OutsideState | None
    cluster: Cluster
    settling: Settling
    started: Started
    servers: Sequence[ForkServer]
    launch: Launch
    timeout: float

    def operator(self, on_write: Callable[[Write], None], *, first_server: int) -> OperatorProcess:
        return OperatorProcess(self.servers, self.launch, self.timeout, on_write, first_server)


@contextlib.asynccontextmanager
async def open_bench(
    order: Order, steps: Sequence[Step], waivers: Waivers, secrecy: Secrecy
) -> AsyncIterator[Bench]:
    async with contextlib.AsyncExitStack() as stack:
        sandbox = Sandbox()
        leave_out_controller(sandbox, "namespace")
        stack.callback(sandbox.stop)
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ctrlpy-check-")))
        servers = []
        for number in range(HASH_SEEDS):
            hash_seed = (order.seed * HASH_SEEDS + number + 1) % 2**32
            servers.append(ForkServer(hash_seed, logs / "forks.log"))
            stack.callback(servers[-1].close)
        await asyncio.to_thread(sandbox.start)
        config = Config.load(kubeconfig=sandbox.kubeconfig)
        client = await stack.enter_async_context(
            Client.connect(config, field_manager="ctrlpy-apply", timers=Timers(watch=1800))
        )
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        observer = Observer(backend_of(client).cluster.connection, tasks, secrecy)
        await observer.start()
        cluster = Cluster(client, observer)
        await _install_crds(cluster, steps)

        launch = Launch(
            target=order.target,
            flags=order.flags,
            kubeconfig=str(sandbox.kubeconfig),
            webhook_port=_reserve_port(stack),
            log=str(logs / "operator.log"),
        )
        patience = max(order.timeout, _SHORTEST_START)
        for_stand_ins = dataclasses.replace(launch, log=str(logs / "stand-ins.log"))
        stand_ins = OperatorProcess(servers, for_stand_ins, patience)
        stack.push_async_callback(stand_ins.stop)
        await stand_ins.start("stand-ins")
        assert stand_ins.started
        # The garbage collector is slow to notice CRDs that come after it.
        await asyncio.to_thread(sandbox.start_controller_manager)
        await _make_namespaces(cluster, stand_ins.started.namespaces, steps)
        await cluster.take_baseline()

        async def take_state(status: Status) -> State:
            state = cluster.state()
            state.objects |= await read_outside(order.outside)
            state.failures = status.failures
            return state

        yield Bench(
            steps=steps,
            outside=order.outside,
            cluster=cluster,
            settling=Settling(cluster, stand_ins, take_state, waivers, order.timeout),
            started=stand_ins.started,
            servers=servers,
            launch=launch,
            timeout=patience,
        )


async def _install_crds(cluster: Cluster, steps: Sequence[Step]) -> None:
    """The CRDs in the steps are there from the start, in their first version, and stay."""
    for step in reversed(steps):
        try:
            await cluster.apply(obj for obj in step.objects if obj.kind == CRD)
        except ApiError as error:
            raise CheckError(f"{step.source}: {error}") from None


async def _make_namespaces(cluster: Cluster, watched: Sequence[str], steps: Sequence[Step]) -> None:
    """Those that the operator is limited to, unless a step brings them."""
    brought = {obj.name for step in steps for obj in step.objects if obj.kind == "Namespace"}
    head = {"apiVersion": "v1", "kind": "Namespace"}
    await cluster.apply(
        Unstructured.from_dict(head | {"metadata": {"name": name}})
        for name in watched
        if name not in brought
    )
    cluster.namespace = next(iter(watched), cluster.namespace)


def _reserve_port(stack: contextlib.AsyncExitStack) -> int:
    """Bound but not listening, a socket keeps the port for the operator while that is down."""
    holder = stack.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return int(holder.getsockname()[1])
