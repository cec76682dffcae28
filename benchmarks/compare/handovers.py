"""Workload F: a replica with a warm cache takes over the leader's Lease, or a shard's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from datetime import datetime

import msgspec

from benchmarks.compare.peers import ctrlpy_command
from benchmarks.compare.process import Process, running
from benchmarks.compare.results import Sample
from benchmarks.compare.server import Server

PATH = "/api/v1/namespaces/default/configmaps"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"


async def seed(server: Server, numbers: range) -> None:
    notes = ({"metadata": {"name": f"note-{n:06}"}, "data": {"text": "x" * 200}} for n in numbers)
    await server.create_all(PATH, notes)


async def hand_over(server: Server, name: str, runs: int, *, shard: bool) -> AsyncIterator[Sample]:
    """Each replica takes over from the one before it. `name` is that of a new Lease."""
    flags = ["--controllers=note", "--namespace=default", "--leader-election-namespace=default"]
    flags += ["--leader-elect", f"--leader-election-id={name}", *["--shards=1"] * shard]
    command = ctrlpy_command("benchmarks.compare.operators.ctrlpy_notes", *flags)
    async with AsyncExitStack() as stack:

        async def start() -> Process:
            process = await stack.enter_async_context(running(server.sandbox, "ctrlpy", command))
            await process.achieves(process.is_ready())
            return process

        working = await start()
        await working.achieves(working.says_all_read())
        for _ in range(runs):
            successor = await start()
            await successor.achieves(successor.rests())
            await working.achieves(working.rests())
            # A shard may already have moved to the newcomer, which is a handover too.
            await working.stop()
            await successor.achieves(successor.says_all_read())
            await successor.achieves(successor.rests())
            lease = f"{_LEASES}/{name}" + "-shard-1-0" * shard
            spec = msgspec.json.decode(await server.send("GET", lease))["spec"]
            acquired = datetime.fromisoformat(spec["acquireTime"])
            requests = await asyncio.to_thread(server.operator_requests, acquired)
            yield {
                "wait": (await successor.costs())["first_pass"] - acquired.timestamp(),
                "lists": sum(r.verb == "list" and r.resource == "configmaps" for r in requests),
            }
            working = successor
