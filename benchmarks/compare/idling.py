"""Workload H: what the Widget operators cost while nothing changes."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from benchmarks.compare.peers import Peer
from benchmarks.compare.process import running
from benchmarks.compare.results import Sample
from benchmarks.compare.server import Server

MINUTES = 2
_USER_AGENTS = {"ctrlpy": "ctrlpy", "go": "controller-runtime", "kopf": "kopf"}


async def idle(server: Server, peers: Sequence[Peer]) -> list[tuple[Peer, Sample]]:
    """All run at once, since none takes anything from the others."""
    peers = [peer for peer in peers if peer.name in _USER_AGENTS]
    async with AsyncExitStack() as stack:
        processes = [
            await stack.enter_async_context(running(server.sandbox, peer.name, peer.widgets))
            for peer in peers
        ]
        for process in processes:
            await process.achieves(process.rests())
        await asyncio.sleep(20)
        since, before = datetime.now(UTC), [process.cpu for process in processes]
        await asyncio.sleep(MINUTES * 60)
        used = [process.cpu - cpu for process, cpu in zip(processes, before, strict=True)]
    agents = [request.user_agent for request in server.operator_requests(since)]
    counts = [sum(each.startswith(_USER_AGENTS[peer.name]) for each in agents) for peer in peers]
    return [
        (peer, {"cpu": cpu / MINUTES, "requests": count / MINUTES})
        for peer, cpu, count in zip(peers, used, counts, strict=True)
    ]
