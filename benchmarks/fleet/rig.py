"""The members, the operator's process, and what is measured of it."""

import asyncio
import itertools
import json
import os
import random
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.fleet.operator import HOME
from ctrlpy import Client, ObjectMeta
from ctrlpy.api.core_v1 import ConfigMap, Namespace
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import FaultProxy

MEMBERS, SILENT, OBJECTS = 100, 10, 100
AT_HOME = 10
"""How many of each member's objects the hub acts on."""
_NAMES = [f"member-{number}" for number in range(MEMBERS)]
_EDITS_PER_SECOND = 20
_PATIENCE = 120


class Operator:
    """The operator's process."""

    def __init__(self, process: asyncio.subprocess.Process, kubeconfigs: dict[str, str]) -> None:
        self._process = process
        self._kubeconfigs = kubeconfigs

    async def grow(self, members: int, *, objects_each: int = OBJECTS) -> None:
        """Give it this many members, and wait until it has reconciled all their objects."""
        assert self._process.stdin
        assert self._process.stdout
        chosen = dict(itertools.islice(self._kubeconfigs.items(), members))
        self._process.stdin.write(json.dumps([chosen, members * objects_each]).encode() + b"\n")
        async with asyncio.timeout(_PATIENCE):
            if not await self._process.stdout.readline():
                raise RuntimeError("the operator has ended")

    @property
    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    @property
    def megabytes(self) -> float:
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


class Rig:
    """Each member is a namespace of one API server. The last ten are reached through a proxy."""

    def __init__(self, sandbox: Sandbox, proxy: FaultProxy, client: Client) -> None:
        self._sandbox, self._proxy, self._client = sandbox, proxy, client
        self._asked = itertools.count(1)
        self._answers: dict[str, asyncio.Future[float]] = {}

    async def populate(self) -> None:
        places = [(member, f"o{n}") for member in _NAMES for n in range(OBJECTS)]
        places += [(HOME, f"{member}.o{n}") for member in _NAMES for n in range(AT_HOME)]
        for name in (HOME, *_NAMES):
            await self._client.create(Namespace(metadata=ObjectMeta(name=name)))

        async def create() -> None:
            while places:
                namespace, name = places.pop()
                metadata = ObjectMeta(name=name, namespace=namespace)
                data = {"ask": "0", "answer": "0", "filling": "x" * 500}
                await self._client.create(ConfigMap(metadata=metadata, data=data))

        await asyncio.gather(*(create() for _ in range(16)))

    @asynccontextmanager
    async def operator(self, form: str) -> AsyncIterator[Operator]:
        direct, proxied = (each.kubeconfig.read_text() for each in (self._sandbox, self._proxy))
        kubeconfigs = dict.fromkeys(_NAMES, direct) | dict.fromkeys(_NAMES[-SILENT:], proxied)
        with (self._sandbox.directory / f"{form}.log").open("w") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "benchmarks.fleet.operator", form),
                f"--kubeconfig={self._sandbox.kubeconfig}",
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        try:
            yield Operator(process, kubeconfigs)
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def latencies(self, form: str, seconds: float) -> tuple[float, float]:
        """The other members' median latency in seconds: as it was, and with ten members silent."""
        following = asyncio.create_task(self._client.follow(ConfigMap, self._note))
        try:
            await self._latency(form, 1)
            before = await self._latency(form, seconds)
            self._proxy.stall()
            self._proxy.hang()
            return before, await self._latency(form, seconds)
        finally:
            self._proxy.heal()
            following.cancel()
            await asyncio.wait([following])

    def _note(self, config: ConfigMap) -> None:
        if waiting := self._answers.pop(config.data.get("answer", ""), None):
            waiting.set_result(time.monotonic())

    async def _latency(self, form: str, seconds: float) -> float:
        """Edit objects at a steady rate. Every other edit is for one of the ten, and not timed."""
        # Each form has objects of its own, so that the hub finds nothing left to answer.
        numbers = range(AT_HOME) if form == "hub" else range(AT_HOME, OBJECTS)
        edits = int(seconds * _EDITS_PER_SECOND)
        others = random.sample(list(itertools.product(_NAMES[:-SILENT], numbers)), edits)
        ten = itertools.cycle(itertools.product(numbers, _NAMES[-SILENT:]))

        async def edit(member: str, number: int, *, timed: bool) -> float:
            ask, began = str(next(self._asked)), time.monotonic()
            answered = self._answers[ask] = asyncio.Future()
            namespace, name = (
                (HOME, f"{member}.o{number}") if form == "hub" else (member, f"o{number}")
            )
            config = ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace))
            await self._client.patch(config, {"data": {"ask": ask}})
            return await answered - began if timed else 0.0

        async with asyncio.timeout(_PATIENCE), asyncio.TaskGroup() as tasks:
            timed = []
            for member, number in others:
                timed.append(tasks.create_task(edit(member, number, timed=True)))
                await asyncio.sleep(0.5 / _EDITS_PER_SECOND)
                number, member = next(ten)
                tasks.create_task(edit(member, number, timed=False))
                await asyncio.sleep(0.5 / _EDITS_PER_SECOND)
        return statistics.median(task.result() for task in timed)
