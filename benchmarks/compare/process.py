"""An operator's process, and what it costs according to /proc."""

import asyncio
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp

from benchmarks.compare.peers import CHECKOUT, WORKERS, BenchmarkError
from benchmarks.compare.results import Sample
from ctrlpy.sandbox import Sandbox

T = TypeVar("T")

_PATIENCE = 900
_QUIET_SECONDS = 0.5
_QUIET_TICKS = 2
_FIGURES = {
    "passes": "controller_runtime_reconcile_total",
    "stall": "benchmark_stall_seconds",
    "stall_cpu": "benchmark_stall_cpu_seconds",
    "first_pass": "benchmark_first_pass_timestamp_seconds",
    "decodes": "benchmark_cluster_decodes_total",
}


class Process:
    def __init__(
        self, child: asyncio.subprocess.Process, log: Path, metrics: str | None, probes: str
    ) -> None:
        self.started = time.monotonic()
        self._child, self._log, self._metrics = child, log, metrics
        self._probes = probes
        self._proc = Path(f"/proc/{child.pid}")

    @property
    def cpu(self) -> float:
        """Seconds of user and system time, in all threads."""
        fields = (self._proc / "stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_rss(self) -> float:
        """In MB."""
        kibibytes = re.findall(r"VmHWM:\s+(\d+)", (self._proc / "status").read_text())[0]
        return int(kibibytes) * 1024 / 1e6

    async def achieves(self, goal: Awaitable[T]) -> T:
        """Wait for `goal`, and fail with the operator's log if it exits or gets stuck first."""
        reached, exited = asyncio.ensure_future(goal), asyncio.ensure_future(self._child.wait())
        try:
            await asyncio.wait(
                [reached, exited], timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED
            )
            if reached.done():
                return reached.result()
            what = "exited" if exited.done() else f"did not finish in {_PATIENCE} s"
            raise BenchmarkError(f"the operator {what}:\n{self._log.read_text()[-3000:]}")
        finally:
            reached.cancel()
            exited.cancel()

    async def says_all_read(self) -> None:
        assert self._child.stdout is not None
        while line := await self._child.stdout.readline():
            if line == b"all read\n":
                return
        await asyncio.Future()  # `achieves` reports the exit.

    async def is_ready(self) -> None:
        while True:
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"http://{self._probes}/readyz") as response:
                    if response.ok:
                        return
            await asyncio.sleep(0.1)

    async def stop(self) -> None:
        self._child.terminate()
        await self._child.wait()

    async def rests(self) -> None:
        """Return once the process has all but stopped computing."""
        before = -1.0
        while (now := self.cpu) - before > _QUIET_TICKS / os.sysconf("SC_CLK_TCK"):
            before = now
            await asyncio.sleep(_QUIET_SECONDS)

    async def costs(self) -> Sample:
        """All since the start, with those of the operator's metrics that the results hold."""
        sample = {"cpu": self.cpu, "rss": self.peak_rss}
        metrics = await self._scrape()
        return sample | {figure: metrics[m] for figure, m in _FIGURES.items() if m in metrics}

    async def _scrape(self) -> Mapping[str, float]:
        """Each metric, summed over its labels. kopf serves none."""
        if self._metrics is None:
            return {}
        async with aiohttp.request("GET", f"http://{self._metrics}/metrics") as response:
            text = await response.text()
        totals: defaultdict[str, float] = defaultdict(float)
        for name, value in re.findall(r"^(\w+)(?:\{.*\})? (\S+)$", text, re.MULTILINE):
            totals[name] += float(value)
        return dict(totals)


@asynccontextmanager
async def running(
    sandbox: Sandbox, peer: str, command: Sequence[str], *, expected_pods: int = 0
) -> AsyncIterator[Process]:
    metrics, probes = _free_addresses()
    # Nothing is inherited, so no kubeconfig, proxy or tuning of the caller's reaches an operator.
    environment = {"HOME": str(sandbox.directory), "EXPECTED_PODS": str(expected_pods)}
    if peer == "ctrlpy":
        environment |= _in_cluster(sandbox)
    else:
        environment |= {"KUBECONFIG": str(sandbox.kubeconfig), "WORKERS": str(WORKERS)}
    flags = [f"--metrics-bind-address={metrics}", f"--health-probe-bind-address={probes}"]
    if peer == "kopf":
        flags = [f"--liveness=http://{probes}/healthz"]
    log = sandbox.directory / f"operator-{probes}.log"
    with log.open("wb") as errors:
        child = await asyncio.create_subprocess_exec(
            *command,
            *flags,
            env=environment,
            cwd=CHECKOUT,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
        )
    try:
        yield Process(child, log, None if peer == "kopf" else metrics, probes)
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate()


def _in_cluster(sandbox: Sandbox) -> dict[str, str]:
    folder = sandbox.directory / "serviceaccount"
    folder.mkdir(exist_ok=True)
    (folder / "token").write_text(sandbox.token)
    (folder / "ca.crt").write_bytes(sandbox.ca_cert.read_bytes())
    return {
        "CTRLPY_SERVICE_ACCOUNT_DIR": str(folder),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(sandbox.url).port),
    }


def _free_addresses() -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]
