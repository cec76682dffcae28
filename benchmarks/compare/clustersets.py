"""What one cluster's change costs the ClusterSet plugin in a large fleet."""

import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from benchmarks.compare.peers import ctrlpy_command
from benchmarks.compare.process import running
from benchmarks.compare.results import Sample
from benchmarks.compare.server import Server

CLUSTERS_PER_SET = 10
_API = "lib.projectsveltos.io/v1beta1"
SETS = f"/apis/{_API}/clustersets"
CLUSTERS = f"/apis/{_API}/namespaces/default/sveltosclusters"
_MOST_CHANGES = 100


class _Status(msgspec.Struct, rename="camel"):
    matching_cluster_refs: list[msgspec.Raw] = []


class _Set(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


class _Event(msgspec.Struct):
    object: _Set


async def seed(server: Server, sets: int) -> None:
    clusters = range(sets * CLUSTERS_PER_SET)
    await server.create_all(CLUSTERS, (_cluster(number, number % sets) for number in clusters))
    await server.create_all(SETS, map(_set, range(sets)))


async def fail_over(server: Server, sets: int) -> Sample:
    """Settle all sets, then make one picked cluster after another unready."""
    command = ctrlpy_command("benchmarks.compare.operators.ctrlpy_clustersets")
    changes = min(sets, _MOST_CHANGES)
    async with (
        server.watch(SETS, _Event) as events,
        running(server.sandbox, "ctrlpy", command) as process,
    ):
        await process.achieves(_reported(events, sets, matches=CLUSTERS_PER_SET))
        wall = time.monotonic() - process.started
        await process.achieves(process.rests())
        start, since = await process.costs(), datetime.now(UTC)
        for number in range(changes):
            change = {"status": {"ready": False}}
            await server.send("PATCH", f"{CLUSTERS}/cluster-{number:05}", change)
            await process.achieves(_reported(events, 1, matches=CLUSTERS_PER_SET - 1))
        await process.achieves(process.rests())
        end = await process.costs()
    each = {f"{name}_per_change": (end[name] - start[name]) / changes for name in start}
    writes = sum(request.is_write for request in server.operator_requests(since))
    del each["rss_per_change"]
    return start | each | {"wall": wall, "writes_per_change": writes / changes}


async def _reported(events: AsyncIterator[_Event], sets: int, *, matches: int) -> None:
    while sets:
        sets -= len((await anext(events)).object.status.matching_cluster_refs) == matches


def _cluster(number: int, team: int) -> dict[str, Any]:
    return {
        "apiVersion": _API,
        "kind": "SveltosCluster",
        "metadata": {"name": f"cluster-{number:05}", "labels": {"env": "prod", "team": f"t{team}"}},
        "status": {"ready": True, "connectionStatus": "Healthy"},
    }


def _set(team: int) -> dict[str, Any]:
    selector = {"matchLabels": {"env": "prod", "team": f"t{team}"}}
    return {
        "apiVersion": _API,
        "kind": "ClusterSet",
        "metadata": {"name": f"set-{team:04}"},
        "spec": {"clusterSelector": selector, "maxReplicas": 2},
    }
