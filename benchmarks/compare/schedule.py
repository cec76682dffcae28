"""Runs the chosen workloads on one sandbox, the peers in turn."""

import asyncio
import gc
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.compare import clustersets, handovers, idling, machine, namespaces, pods, widgets
from benchmarks.compare.peers import Peer, ctrlpy_command
from benchmarks.compare.results import Results, Sample, Series
from benchmarks.compare.server import Server, connected
from controllers.clusterset.clusters import SveltosCluster
from controllers.clusterset.sets import ClusterSet, Set
from ctrlpy.codegen import crd_for, schemaless_crd_for
from ctrlpy.sandbox import Sandbox
from examples.widget import Widget

_TIMED = "benchmarks.compare.operators.ctrlpy_timed"


@dataclass(frozen=True, kw_only=True)
class Plan:
    workloads: Collection[str]
    peers: Sequence[Peer]
    repeats: int
    widgets: int
    pods: int
    sets: int
    notes: int
    many_widgets: int
    many_pods: int


class Schedule:
    def __init__(self, plan: Plan, sandbox: Sandbox, results: Results, path: Path) -> None:
        self._plan, self._sandbox, self._results, self._path = plan, sandbox, results, path
        self._ctrlpy = next((peer for peer in plan.peers if peer.name == "ctrlpy"), None)
        self._samples: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)
        self._began = time.monotonic()
        self._touched = False
        version = json.loads(sandbox.kubectl("get", "--raw", "/version"))
        self._machine = f"{machine.describe()}; Kubernetes {version['major']}.{version['minor']}"
        _install_crds(sandbox)
        self._empty = sandbox.backup()

    async def run(self) -> None:
        chosen, ctrlpy = set(self._plan.workloads), self._ctrlpy
        if ctrlpy and "clusterset" in chosen:
            await self._clustersets(ctrlpy)
        if chosen & {"A", "C", "D"}:
            await self._widgets()
        if ctrlpy and "E" in chosen:
            await self._many_widgets(ctrlpy)
        if ctrlpy and "F" in chosen:
            await self._handovers(ctrlpy)
        if ctrlpy and "G" in chosen:
            await self._namespaces(ctrlpy)
        if "H" in chosen:
            await self._idle()
        if "B" in chosen or (ctrlpy and "E" in chosen):
            await self._pods()

    async def _clustersets(self, ctrlpy: Peer) -> None:
        async with self._restored(self._empty, clustersets.SETS, clustersets.CLUSTERS) as server:
            await clustersets.seed(server, self._plan.sets)
            load = machine.OutsideLoad()
            sample = await clustersets.fail_over(server, self._plan.sets)
            self._record("clusterset", ctrlpy, self._plan.sets, sample, load)

    async def _widgets(self) -> None:
        count, chosen = self._plan.widgets, self._plan.workloads
        async with self._restored(self._empty, widgets.PATH) as server:
            await widgets.seed(server, count)
        seeded = self._sandbox.backup()
        for peer in self._turns():
            async with self._restored(seeded, widgets.PATH) as server:
                load = machine.OutsideLoad()
                new = await widgets.converge(server, peer.name, peer.widgets, count)
                self._record("A", peer, count, new, load)
                if "C" in chosen or "D" in chosen:
                    load, edit = machine.OutsideLoad(), "C" in chosen
                    restart, edits = await widgets.restart_and_edit(server, peer, count, edit=edit)
                    self._record("D", peer, count, restart, load)
                    if edits:
                        self._record("C", peer, count, edits, load)

    async def _many_widgets(self, ctrlpy: Peer) -> None:
        count = self._plan.many_widgets
        command = ctrlpy_command(_TIMED, "--controllers=stall-timer,widget")
        async with self._restored(self._empty, widgets.PATH) as server:
            await widgets.seed(server, count)
            load = machine.OutsideLoad()
            sample = await widgets.converge(server, "ctrlpy", command, count)
            self._record("E-A", ctrlpy, count, sample, load)

    async def _handovers(self, ctrlpy: Peer) -> None:
        few, many, runs = self._plan.notes, self._plan.notes * 100, self._plan.repeats
        async with self._restored(self._empty, handovers.PATH) as server:
            await handovers.seed(server, range(few))
            waits = {}
            for role in ("leader", "shard"):
                samples = handovers.hand_over(server, f"few-{role}", runs, shard=role == "shard")
                waits[role] = [sample["wait"] async for sample in samples]
            await handovers.seed(server, range(few, many))
            for role in ("leader", "shard"):
                load = machine.OutsideLoad()
                async for sample in handovers.hand_over(server, role, runs, shard=role == "shard"):
                    sample["few_wait"] = waits[role].pop()
                    self._record(f"F-{role}", ctrlpy, many, sample, load)

    async def _namespaces(self, ctrlpy: Peer) -> None:
        async with self._restored(self._empty, handovers.PATH) as server:
            for count in (namespaces.FEW, namespaces.MANY):
                await namespaces.seed(server, count)
            for _ in range(self._plan.repeats):
                load = machine.OutsideLoad()
                few = await namespaces.reread(server, namespaces.FEW)
                sample = await namespaces.reread(server, namespaces.MANY)
                sample["few_cpu_per_pass"] = few["cpu_per_pass"]
                self._record("G", ctrlpy, namespaces.MANY, sample, load)

    async def _idle(self) -> None:
        async with self._restored(self._empty, widgets.PATH) as server:
            load = machine.OutsideLoad()
            for peer, sample in await idling.idle(server, self._plan.peers):
                self._record("H", peer, 0, sample, load)

    async def _pods(self) -> None:
        plan = self._plan
        async with self._restored(self._empty, pods.PATH) as server:
            await pods.seed(server, range(plan.pods))
            for peer in self._turns() if "B" in plan.workloads else ():
                load = machine.OutsideLoad()
                sample = await pods.read(server, peer.name, peer.pods, plan.pods)
                self._record("B", peer, plan.pods, sample, load)
            if self._ctrlpy and "E" in plan.workloads:
                await pods.seed(server, range(plan.pods, plan.many_pods))
                command = ctrlpy_command(_TIMED, "--controllers=stall-timer,pod")
                load = machine.OutsideLoad()
                sample = await pods.read(server, "ctrlpy", command, plan.many_pods, relist=True)
                self._record("E-B", self._ctrlpy, plan.many_pods, sample, load)

    def _turns(self) -> list[Peer]:
        """Each round begins with another peer, so that none always has the same place."""
        peers = self._plan.peers
        rounds = range(self._plan.repeats)
        return [peers[(first + n) % len(peers)] for first in rounds for n in range(len(peers))]

    @asynccontextmanager
    async def _restored(self, backup: Path, *paths: str) -> AsyncIterator[Server]:
        """A restore is quicker than deleting, and gives every peer the same data and history."""
        if self._touched:
            await asyncio.to_thread(self._sandbox.restore, backup)
        self._touched = True
        async with connected(self._sandbox) as server:
            for path in paths:
                await server.wait_cached(path)
            yield server

    def _record(
        self, workload: str, peer: Peer, size: int, sample: Sample, load: machine.OutsideLoad
    ) -> None:
        if workload.partition("-")[0] not in self._plan.workloads:
            return
        sample = {name: round(value, 7) for name, value in sample.items()}
        sample["outside_load"] = round(load.share(), 2)
        samples = self._samples[workload, peer.name]
        samples.append(sample)
        date = datetime.now(UTC).date().isoformat()
        series = Series(
            size=size, version=peer.version, machine=self._machine, date=date, samples=samples
        )
        self._results.put(workload, peer.name, series)
        self._results.save(self._path)
        figures = " ".join(f"{name}={value:g}" for name, value in sample.items())
        elapsed = time.monotonic() - self._began
        print(f"[{elapsed:4.0f} s] {workload} {peer.name}: {figures}", flush=True)
        # The observer keeps every audit record, and a sweep over them would pass for latency.
        gc.freeze()


def _install_crds(sandbox: Sandbox) -> None:
    clusters = schemaless_crd_for(SveltosCluster)
    # Without the subresource a cluster is seeded with its status, in one request.
    clusters["spec"]["versions"][0].pop("subresources", None)
    crds = [crd_for(Widget), crd_for(ClusterSet), crd_for(Set), clusters]
    sandbox.kubectl("create", "-f", "-", input="\n".join(json.dumps(c.to_dict()) for c in crds))
