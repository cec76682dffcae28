"""Replicas on one sandbox, and rounds of work that are timed from outside."""

import asyncio
import contextlib
import os
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.shards.operator import ORDER, Chore
from ctrlpy import Client, ObjectMeta
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.applyset import wait_until_served
from ctrlpy.codegen import crd_for
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import eventually

SHARDS = 16
_PATIENCE = 120.0


@dataclass(frozen=True, kw_only=True)
class Round:
    replicas: int
    write: bool
    per_second: float
    cores: dict[str, float]
    """CPU seconds for each second of the round, by program."""


class Rig:
    def __init__(self, sandbox: Sandbox, client: Client, objects: int) -> None:
        self._sandbox, self._client, self._objects = sandbox, client, objects
        self._namespace = sandbox.create_namespace()
        self._replicas: list[int] = []
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()

    async def populate(self) -> None:
        async def create(numbers: range) -> None:
            for number in numbers:
                await self._client.create(Chore(metadata=self._metadata(f"chore-{number}")))

        await wait_until_served(self._client, await self._client.apply(crd_for(Chore)))
        await self._order({})
        await asyncio.gather(*(create(range(first, self._objects, 8)) for first in range(8)))

    @contextlib.asynccontextmanager
    async def replica(self) -> AsyncIterator[None]:
        """One more, from when the shards are spread evenly."""
        log = self._sandbox.directory / "replicas.log"
        with log.open("ab") as errors:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "benchmarks.shards.operator", f"--shards={SHARDS}"),
                f"--kubeconfig={self._sandbox.kubeconfig}",
                f"--namespace={self._namespace}",
                f"--leader-election-namespace={self._namespace}",
                cwd=Path(__file__).parents[2],
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
            )
        self._replicas.append(child.pid)
        reading = asyncio.create_task(self._read(child))
        try:
            await eventually(self._balanced, timeout=_PATIENCE, interval=0.3)
            yield
        except (AssertionError, TimeoutError):
            tail = log.read_text()[-3000:]
            raise click.ClickException(f"the replicas got stuck. Their log:\n{tail}") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await reading
            await child.wait()

    async def measure(self, *, write: bool) -> Round:
        """From the order until the last object's pass, so an uneven hash counts against it."""
        name = f"{len(self._replicas)}-{write}"
        programs = {"replicas": self._replicas} | {
            program: [_server(self._sandbox, program)] for program in ("kube-apiserver", "etcd")
        }
        await self._rest()
        before, began = {p: _cpu(pids) for p, pids in programs.items()}, time.monotonic()
        await self._order({"round": name, "write": "yes" * write})
        done: set[bytes] = set()
        async with asyncio.timeout(_PATIENCE):
            while len(done) < self._objects:
                if (line := await self._lines.get()).startswith(name.encode()):
                    done.add(line)
        seconds = time.monotonic() - began
        cores = {p: (_cpu(pids) - before[p]) / seconds for p, pids in programs.items()}
        await self._order({})
        rate = self._objects / seconds
        return Round(replicas=len(self._replicas), write=write, per_second=rate, cores=cores)

    async def _read(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdout is not None
        async for line in child.stdout:
            self._lines.put_nowait(line)

    async def _balanced(self) -> bool:
        leases = await self._client.list(Lease, namespace=self._namespace)
        held = Counter(each.spec.holder_identity for each in leases if "-shard-" in each.name)
        shares = [count for holder, count in held.items() if holder]
        return shares == [SHARDS // len(self._replicas)] * len(self._replicas)

    async def _rest(self) -> None:
        before = -1.0
        while (now := _cpu(self._replicas)) - before > 0.06:
            before = now
            await asyncio.sleep(0.7)

    async def _order(self, data: dict[str, str]) -> None:
        await self._client.apply(ConfigMap(metadata=self._metadata(ORDER), data=data))

    def _metadata(self, name: str) -> ObjectMeta:
        return ObjectMeta(name=name, namespace=self._namespace)


def _cpu(pids: Iterable[int]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def _server(sandbox: Sandbox, program: str) -> int:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            named = (process / "comm").read_text().strip() == program
            if named and (process / "cwd").samefile(sandbox.directory):
                return int(process.name)
    raise click.ClickException(f"the sandbox's {program} is not in /proc")
