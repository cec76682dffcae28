"""Workload G: what a pass costs when the objects lie in few or in many selected namespaces."""

import asyncio

from benchmarks.compare.peers import ctrlpy_command
from benchmarks.compare.process import running
from benchmarks.compare.results import Sample
from benchmarks.compare.server import Server

FEW, MANY = 20, 200
_OBJECTS = 1000
_SECONDS = 3


async def seed(server: Server, count: int) -> None:
    names = [f"of-{count}-{number}" for number in range(count)]
    labelled = ({"metadata": {"name": name, "labels": {"of": str(count)}}} for name in names)
    await server.create_all("/api/v1/namespaces", labelled)
    for name in names:
        notes = ({"metadata": {"name": f"note-{n}"}} for n in range(_OBJECTS // count))
        await server.create_all(f"/api/v1/namespaces/{name}/configmaps", notes)


async def reread(server: Server, count: int) -> Sample:
    flags = ["--controllers=reread", f"--namespace-selector=of={count}"]
    command = ctrlpy_command("benchmarks.compare.operators.ctrlpy_notes", *flags)
    async with running(server.sandbox, "ctrlpy", command) as process:
        await process.achieves(process.is_ready())
        await asyncio.sleep(1)
        start = await process.costs()
        await asyncio.sleep(_SECONDS)
        end = await process.costs()
    return {"cpu_per_pass": (end["cpu"] - start["cpu"]) / (end["passes"] - start["passes"])}
