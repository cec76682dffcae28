"""Workload B: read many Pods once, and for workload E list them again after an outage."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from benchmarks.compare.peers import BenchmarkError
from benchmarks.compare.process import Process, running
from benchmarks.compare.results import Sample
from benchmarks.compare.server import Server

PATH = "/api/v1/namespaces/default/pods"


async def seed(server: Server, numbers: range) -> None:
    await server.create_all(PATH, map(_pod, numbers))


async def read(
    server: Server, peer: str, command: Sequence[str], count: int, *, relist: bool = False
) -> Sample:
    """From the start of the process until it has read each Pod."""
    size = len(await server.send("GET", f"{PATH}/pod-000000"))
    since = datetime.now(UTC)
    async with running(server.sandbox, peer, command, expected_pods=count) as process:
        await process.achieves(process.says_all_read())
        wall = time.monotonic() - process.started
        sample = await process.costs() | {"wall": wall, "bytes": size}
        sample["requests"] = len(server.operator_requests(since))
        if relist:
            await _relist(server, process, count)
            sample |= {f"relist_{name}": value for name, value in (await process.costs()).items()}
    return sample


async def _relist(server: Server, process: Process, count: int) -> None:
    await asyncio.to_thread(server.sandbox.stop_api_server)
    since = datetime.now(UTC)
    await asyncio.to_thread(server.sandbox.start_api_server)
    # No pass sees this Pod before the relist has been swapped in.
    await server.send("POST", PATH, _pod(count))
    await process.achieves(process.says_all_read())
    await process.achieves(process.rests())
    if not any(r.verb == "list" and r.code == 200 for r in server.operator_requests(since)):
        raise BenchmarkError("the outage caused no relist, so none was measured")


def _pod(number: int) -> dict[str, Any]:
    """About 6 kB once the server has added its defaults and managedFields."""
    name, app = f"pod-{number:06}", f"shop-{number % 100}"
    return {
        "metadata": {
            "name": name,
            "labels": {"app": app, "tier": "backend", "pod-template-hash": f"{number % 100:010}"},
            "annotations": {"example.com/scrape": "true", "example.com/build": f"{number:040x}"},
        },
        "spec": {
            "containers": [_container("app", 8080), _container("proxy", 9090)],
            "volumes": [
                {"name": "settings", "configMap": {"name": app}},
                {"name": "scratch", "emptyDir": {}},
            ],
        },
    }


def _container(name: str, port: int) -> dict[str, Any]:
    amounts = {"cpu": "100m", "memory": "128Mi"}
    return {
        "name": name,
        "image": f"example.com/shop/{name}:1.24.3",
        "args": [f"--listen=:{port}", "--log-format=json"],
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(8)],
        "ports": [{"name": name, "containerPort": port}],
        "resources": {"requests": amounts, "limits": amounts},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": port}},
        "volumeMounts": [
            {"name": "settings", "mountPath": "/etc/shop"},
            {"name": "scratch", "mountPath": "/scratch"},
        ],
    }
