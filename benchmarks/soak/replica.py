"""Operator processes: restarted as a kubelet would, and measured from outside."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import anyio

from ctrlpy.testing import FaultProxy

_SAMPLE_INTERVAL = 2.0


class Sample(NamedTuple):
    age: float
    megabytes: float
    tasks: float
    sockets: float
    leading: bool


@dataclass
class Life:
    """One process."""

    process: subprocess.Popen[bytes]
    log: Path
    born: float = field(default_factory=time.monotonic)
    killed: bool = False
    samples: list[Sample] = field(default_factory=list)

    def lines(self) -> list[dict[str, Any]]:
        whole = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole if line.startswith("{")]

    def last_words(self) -> str:
        return self.log.read_text().rstrip().rpartition("\n")[2]


class Replica:
    """One place in a Deployment, with a network of its own."""

    def __init__(self, name: str, flags: Sequence[str], proxy: FaultProxy, logs: Path) -> None:
        self.name = name
        self.proxy = proxy
        self.lives: list[Life] = []
        self._flags = flags
        self._logs = logs

    @property
    def leading(self) -> bool:
        return bool(self.lives and self.lives[-1].samples and self.lives[-1].samples[-1].leading)

    async def run(self) -> None:
        """Keep a process running until cancelled, and leave the last one to `stop`."""
        while True:
            life, address = self._start(), None
            while life.process.poll() is None:
                await anyio.sleep(_SAMPLE_INTERVAL)
                if address := address or _metrics_address(life):
                    with contextlib.suppress(OSError, aiohttp.ClientError):
                        life.samples.append(await _sample(life, address))

    def kill(self) -> None:
        if self.lives and (life := self.lives[-1]).process.poll() is None:
            life.killed = True
            life.process.kill()
            life.process.wait()

    async def stop(self) -> None:
        process = self.lives[-1].process
        process.terminate()
        try:
            await anyio.to_thread.run_sync(process.wait, 30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def _start(self) -> Life:
        path = self._logs / f"{self.name}-{len(self.lives)}.log"
        command = [
            *(sys.executable, "-m", "benchmarks.soak.operator", *self._flags),
            f"--kubeconfig={self.proxy.kubeconfig}",
            "--metrics-bind-address=127.0.0.1:0",
            "--log-format=json",
        ]
        with path.open("wb") as log:
            root = Path(__file__).parents[2]
            self.lives.append(Life(subprocess.Popen(command, cwd=root, stderr=log), path))
        return self.lives[-1]


def _metrics_address(life: Life) -> str | None:
    return next((each["metrics"] for each in life.lines() if "metrics" in each), None)


async def _sample(life: Life, address: str) -> Sample:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
        session.get(f"http://{address}/metrics") as response,
    ):
        lines = (await response.text()).splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    values = {name.partition("{")[0]: float(value) for name, value in pairs}
    return Sample(
        age=time.monotonic() - life.born,
        megabytes=values["process_resident_memory_bytes"] / 1e6,
        tasks=values["soak_tasks"],
        sockets=_count_sockets(life.process.pid),
        leading=bool(values.get("leader_election_master_status")),
    )


def _count_sockets(pid: int) -> int:
    count = 0
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += os.readlink(descriptor).startswith("socket:")
    return count
