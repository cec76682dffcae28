"""Operators as real processes, and their probes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from ctrlpy.testing import eventually

START_SECONDS = 120
"""On a crowded machine, Python's imports alone have taken over 30 s."""
LONG_LEASE = {"lease_duration": 300, "renew_deadline": 200, "retry_period": 0.5}
"""Outlasts any test, so a takeover proves a release."""
SHORT_LEASE = {"lease_duration": 4, "renew_deadline": 3.5, "retry_period": 0.3}


class Process:
    def __init__(self, directory, flags, environment, options):
        self.scratch = directory / "scratch"
        self.scratch.mkdir(parents=True)
        self._log = directory / "log"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("KUBECONFIG", "KUBERNETES_", "CTRLPY_"))
        }
        own = {"HOME": str(self.scratch), "TMPDIR": str(self.scratch)}
        with self._log.open("wb") as log:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", "tests.faults.program", *flags],
                cwd=Path(__file__).parents[2],
                env=inherited | own | environment | {"MANAGER_OPTIONS": json.dumps(options)},
                stdout=log,
                stderr=log,
            )

    @property
    def output(self):
        return self._log.read_text()

    def lines(self, event=""):
        whole = [line for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [line for line in map(json.loads, whole) if line["event"].startswith(event)]

    async def logs(self, event, **fields):
        """The first such line, once there is one."""

        def find():
            ended = self.popen.poll() is not None
            line = next((e for e in self.lines(event) if fields.items() <= e.items()), None)
            if ended and not line:
                raise RuntimeError(f"the process ended without logging {event!r}:\n{self.output}")
            return line

        return await eventually(find, timeout=START_SECONDS)

    async def exit_code(self, timeout=START_SECONDS):
        await eventually(lambda: self.popen.poll() is not None, timeout=timeout)
        return self.popen.returncode

    async def get(self, endpoint, path):
        return await fetch((await self.logs("manager started"))[endpoint], path)

    async def metric(self, name, /, **labels):
        _, text = await self.get("metrics", "/metrics")
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def kill(self):
        self.popen.kill()
        self.popen.wait()


async def fetch(address, path):
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}{path}") as answer:
        return answer.status, await answer.text()


async def probe(operator, path="/readyz"):
    return await fetch(operator.manager.addresses["health"], path)


async def ready(operator):
    assert await probe(operator) == (200, "ok")


async def unready(operator, *words):
    status, text = await probe(operator)
    assert status == 500
    assert all(word in text for word in words), text
