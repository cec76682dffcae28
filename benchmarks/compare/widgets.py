"""Workloads A, C and D: new Widgets, edits to settled ones, and a restart over them."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from benchmarks.compare.peers import BenchmarkError, Peer
from benchmarks.compare.process import Process, running
from benchmarks.compare.results import Sample
from benchmarks.compare.server import Server

PATH = "/apis/example.com/v1/namespaces/default/widgets"
EDITS_PER_SECOND = 50
_MOST_EDITS = 400
_LAST = "zz-last"


class _Metadata(msgspec.Struct):
    name: str


class _Condition(msgspec.Struct):
    type: str
    status: str


class _Status(msgspec.Struct, rename="camel"):
    observed_generation: int = 0
    conditions: list[_Condition] = []


class _Widget(msgspec.Struct):
    metadata: _Metadata
    status: _Status = msgspec.field(default_factory=_Status)


class _Event(msgspec.Struct):
    object: _Widget


async def seed(server: Server, count: int) -> None:
    await server.create_all(PATH, map(_widget, _names(count)))


async def converge(server: Server, peer: str, command: Sequence[str], count: int) -> Sample:
    """From the start of the process until every Widget is Ready."""
    since = datetime.now(UTC)
    async with (
        server.watch(PATH, _Event) as events,
        running(server.sandbox, peer, command) as process,
    ):
        ready_at = await process.achieves(_all_ready(events, _names(count), generation=1))
        sample = await _costs(process) | {"wall": max(ready_at.values()) - process.started}
    await _check_children(server, _names(count), revision="1")
    requests = server.operator_requests(since)
    return sample | {"requests": len(requests), "writes": sum(r.is_write for r in requests)}


async def restart_and_edit(
    server: Server, peer: Peer, count: int, *, edit: bool
) -> tuple[Sample, Sample | None]:
    """Start over settled Widgets and then, on the same process, edit some."""
    since = datetime.now(UTC)
    # Nothing else shows from outside that an operator with nothing to do has got through its list.
    await server.send("POST", PATH, _widget(_LAST))
    async with (
        server.watch(PATH, _Event) as events,
        running(server.sandbox, peer.name, peer.widgets) as process,
    ):
        await process.achieves(_all_ready(events, [_LAST], generation=1))
        restart = await _costs(process)
        if restart.get("passes", count) < count:
            raise BenchmarkError(f"{peer.name} came to rest before it had seen every Widget")
        requests = [r for r in server.operator_requests(since) if r.name != _LAST]
        restart |= {
            "requests": len(requests),
            "writes": sum(r.is_write for r in requests),
            "gets": sum(r.verb == "get" and bool(r.name) for r in requests),
        }
        edits = await process.achieves(_edit(server, process, events, count)) if edit else None
    return restart, edits


async def _edit(
    server: Server, process: Process, events: AsyncIterator[_Event], count: int
) -> Sample:
    names = _names(count)[:: math.ceil(count / _MOST_EDITS)]
    since, cpu, began = datetime.now(UTC), process.cpu, time.monotonic()
    sent_at: dict[str, float] = {}
    async with asyncio.TaskGroup() as tasks:
        observer = tasks.create_task(_all_ready(events, names, generation=2))
        for turn, name in enumerate(names):
            # The schedule does not wait for answers, so a slow operator gets no fewer edits.
            await asyncio.sleep(began + turn / EDITS_PER_SECOND - time.monotonic())
            sent_at[name] = time.monotonic()
            change = {"spec": {"data": {"revision": "2"}}}
            tasks.create_task(server.send("PATCH", f"{PATH}/{name}", change))
    waits = sorted(at - sent_at[name] for name, at in observer.result().items())
    sample = {
        "edits": len(names),
        "p50": waits[len(waits) // 2],
        "p99": waits[math.ceil(0.99 * len(waits)) - 1],
        "cpu": process.cpu - cpu,
        "requests": len(server.operator_requests(since)),
    }
    await _check_children(server, names, revision="2")
    return sample


async def _all_ready(
    events: AsyncIterator[_Event], names: Collection[str], *, generation: int
) -> dict[str, float]:
    """When each of these Widgets was first seen Ready at this generation."""
    waiting, ready_at = set(names), {}
    while waiting:
        widget = (await anext(events)).object
        name, status = widget.metadata.name, widget.status
        ready = _Condition("Ready", "True") in status.conditions
        if ready and status.observed_generation == generation and name in waiting:
            waiting.remove(name)
            ready_at[name] = time.monotonic()
    return ready_at


async def _costs(process: Process) -> Sample:
    await process.achieves(process.rests())
    return await process.costs()


async def _check_children(server: Server, names: Collection[str], *, revision: str) -> None:
    listed = msgspec.json.decode(await server.send("GET", "/api/v1/namespaces/default/configmaps"))
    right = {
        child["metadata"]["name"]
        for child in listed["items"]
        if child["metadata"].get("ownerReferences") and child["data"] == _data(revision)
    }
    if wrong := set(names) - right:
        raise BenchmarkError(f"{len(wrong)} Ready Widgets, such as {min(wrong)}, lack their child")


def _names(count: int) -> list[str]:
    return [f"widget-{number:06}" for number in range(count)]


def _data(revision: str) -> dict[str, str]:
    return {"colour": "green", "size": "large", "revision": revision}


def _widget(name: str) -> dict[str, Any]:
    return {
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "metadata": {"name": name},
        "spec": {"data": _data("1")},
    }
