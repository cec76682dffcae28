"""Operator processes: restarted as a kubelet would, and measured by their metrics."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import anyio

from benchmarks.soak.tenures import USER_PREFIX
from ctrlpy import manifests
from ctrlpy.testing import FaultProxy

_SAMPLE_INTERVAL = 2.0


class Sample(NamedTuple):
    age: float
    megabytes: float
    tasks: float
    pooled: float
    """Sockets that an HTTP pool holds, idle or in use."""
    unpooled: float
    leading: bool
    shards: float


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
        self._back_at = 0.0

    @property
    def leading(self) -> bool:
        return bool(self.lives and self.lives[-1].samples and self.lives[-1].samples[-1].leading)

    @property
    def present(self) -> bool:
        """Neither frozen nor told to leave."""
        return time.monotonic() >= self._back_at

    async def run(self) -> None:
        """Keep a process running until cancelled, and leave the last one to `stop`."""
        while True:
            await anyio.sleep(max(self._back_at - time.monotonic(), 0))
            life, address = self._start(), None
            while life.process.poll() is None:
                await anyio.sleep(_SAMPLE_INTERVAL)
                if not self.present:
                    continue
                life.process.send_signal(signal.SIGCONT)
                if address := address or _metrics_address(life):
                    with contextlib.suppress(OSError, aiohttp.ClientError):
                        life.samples.append(await _sample(life, address))

    def kill(self) -> None:
        if self.lives and (life := self.lives[-1]).process.poll() is None:
            life.killed = True
            life.process.kill()
            life.process.wait()

    def freeze(self, seconds: float) -> None:
        self._back_at = time.monotonic() + seconds
        self.lives[-1].process.send_signal(signal.SIGSTOP)

    def leave(self, seconds: float) -> None:
        """Shut down gracefully, and join again as a new process."""
        self._back_at = time.monotonic() + seconds
        self.lives[-1].process.terminate()

    async def stop(self) -> None:
        process = self.lives[-1].process
        process.send_signal(signal.SIGCONT)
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
            f"--kubeconfig={self._kubeconfig_as(path.stem)}",
            "--metrics-bind-address=127.0.0.1:0",
            "--log-format=json",
        ]
        with path.open("wb") as log:
            root = Path(__file__).parents[2]
            self.lives.append(Life(subprocess.Popen(command, cwd=root, stderr=log), path))
        return self.lives[-1]

    def _kubeconfig_as(self, user: str) -> Path:
        like = self.proxy.kubeconfig
        document = manifests.parse_yaml(like.read_text(), source=str(like))
        for entry in document["users"]:
            entry["user"] |= {"as": USER_PREFIX + user, "as-groups": ["system:masters"]}
        path = like.with_name(f"{user}.kubeconfig")
        path.write_text(json.dumps(document))
        return path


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
        pooled=values["soak_pooled"],
        unpooled=values["soak_unpooled"],
        leading=bool(values.get("leader_election_master_status")),
        shards=values.get("ctrlpy_shards_held", 0),
    )
