"""Runs the soak, prints its figures, and exits with 1 unless all held."""

import contextlib
import json
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import anyio
import click

from benchmarks.soak.chaos import Chaos
from benchmarks.soak.deployment import Deployment, Layout, layouts
from benchmarks.soak.operator import Hive
from benchmarks.soak.replica import Replica
from benchmarks.soak.servers import in_place_of_its_own
from benchmarks.soak.tenures import POLICY, judge_tenures, replicas_writes
from benchmarks.soak.verdict import judge
from benchmarks.soak.workload import Workload
from ctrlpy import ApiError, Client, Config
from ctrlpy.applyset import wait_until_served
from ctrlpy.codegen import crd_for
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import FaultProxy

_CONVERGENCE_SECONDS = 60.0
"""Enough for the last faults to add up: a silent connection, a Lease's expiry and a start."""


@click.command()
@click.option("--minutes", type=click.FloatRange(1, 120), default=10.0, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--replicas", type=click.IntRange(1, 8), help="Default: 2, or 3 with --shards.")
@click.option(
    "--shards",
    type=click.IntRange(2, 256),
    help="Run sharded replicas, which also leave, join and freeze, and audit their writes.",
)
@click.option(
    "--api-servers",
    type=click.IntRange(1, 3),
    default=1,
    show_default=True,
    help="With several, they share one etcd behind a balancer. One lags, and they restart in turn.",
)
def main(
    minutes: float, seed: int, replicas: int | None, shards: int | None, api_servers: int
) -> None:
    """Run operators under random edits and faults, against a sandbox."""
    if sys.platform != "linux":
        raise click.ClickException("the soak reads /proc, so it needs Linux")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    click.echo(f"Soaking for {minutes:g} min with seed {seed}")
    logs = Path(tempfile.mkdtemp(prefix="ctrlpy-soak-"))
    audits = [logs / f"audit-{number}.log" for number in range(api_servers)]
    server_args = [_audit_flags(audit) if shards else [] for audit in audits]
    with Sandbox(api_server_args=server_args[0]) as sandbox:
        chosen = layouts(replicas, shards)
        failures = anyio.run(_soak, sandbox, server_args, chosen, logs, minutes * 60, seed)
    if shards:
        writes = [write for audit in audits for write in replicas_writes(audit)]
        figures, found = judge_tenures(writes, shards)
        click.echo("\n".join(figures))
        failures += found
    for failure, count in Counter(failures).most_common(30):
        click.echo(f"FAILED: {failure}" + (f" ({count} times)" if count > 1 else ""))
    if failures:
        raise click.ClickException(f"the soak failed; the operators' logs are in {logs}")
    shutil.rmtree(logs)
    click.echo("Passed: all converged, no child duplicated or leaked, and no growth")
    if shards:
        click.echo("Passed: each write fell within its writer's tenure of the shard")


def _audit_flags(log: Path) -> list[str]:
    policy = log.with_name("audit-policy.json")
    policy.write_text(json.dumps(POLICY))
    return [
        f"--audit-policy-file={policy}",
        f"--audit-log-path={log}",
        "--audit-log-mode=blocking",
        "--audit-log-maxsize=1000000",
    ]


async def _soak(
    sandbox: Sandbox,
    server_args: Sequence[Sequence[str]],
    chosen: Sequence[Layout],
    logs: Path,
    seconds: float,
    seed: int,
) -> list[str]:
    async with contextlib.AsyncExitStack() as stack:
        servers = None
        if len(server_args) > 1:
            servers = await stack.enter_async_context(in_place_of_its_own(sandbox, server_args))
        config = Config.load(kubeconfig=sandbox.kubeconfig)
        client = await stack.enter_async_context(Client.connect(config, field_manager="soak"))
        await wait_until_served(client, await client.apply(crd_for(Hive)))
        deployments = []
        for layout in chosen:
            # The balancer needs this thread.
            namespace = await anyio.to_thread.run_sync(sandbox.create_namespace)
            workload = Workload(client, namespace, seed=f"{seed} {layout.name}")
            flags = [*layout.flags, f"--namespace={workload.namespace}"]
            replicas = []
            for number in range(layout.replicas):
                proxy = stack.enter_context(FaultProxy(sandbox))
                replicas.append(Replica(f"{layout.name}-{number}", flags, proxy, logs))
                stack.callback(replicas[-1].kill)
            deployments.append(Deployment(layout, workload, replicas))
        failures = await _run(deployments, Chaos(sandbox, servers, deployments, seed=seed), seconds)
    if servers:
        summary, untested = servers.judge()
        click.echo(summary)
        failures += untested
    for deployment in deployments:
        figures, found = judge(deployment)
        click.echo(f"Edits for {deployment.layout.name}: {_tally(deployment.workload.edits)}")
        click.echo("\n".join(f"  {line}" for line in figures))
        failures += found
    return failures


async def _run(deployments: Sequence[Deployment], chaos: Chaos, seconds: float) -> list[str]:
    replicas = [replica for each in deployments for replica in each.replicas]
    async with anyio.create_task_group() as kubelet:
        for replica in replicas:
            kubelet.start_soon(replica.run)
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as trouble:
                trouble.start_soon(chaos.run)
                for deployment in deployments:
                    trouble.start_soon(deployment.workload.run)
        click.echo(f"Faults: {_tally(chaos.faults)}")
        failures = await _converge(deployments)
        kubelet.cancel_scope.cancel()
    for replica in replicas:
        await replica.stop()
    return failures


async def _converge(deployments: Sequence[Deployment]) -> list[str]:
    began = time.monotonic()
    while True:
        try:
            found = [line for each in deployments for line in await each.workload.discrepancies()]
        except ApiError as error:
            found = [str(error)]
        waited = time.monotonic() - began
        if not found:
            click.echo(f"Converged {waited:.1f} s after the last edit")
        if not found or waited > _CONVERGENCE_SECONDS:
            return found
        await anyio.sleep(0.5)


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))


if __name__ == "__main__":
    main()
