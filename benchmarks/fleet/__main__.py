"""Runs the rounds and prints the three verdicts. A missed target does not fail the run."""

import asyncio
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import click

from benchmarks.compare import machine
from benchmarks.fleet.rig import AT_HOME, MEMBERS, OBJECTS, SILENT, Operator, Rig
from ctrlpy import Client, Config
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import FaultProxy

_SIZES = (25, 50, MEMBERS)
_IDLE_SECONDS = 22.0
"""Long enough for every watch to be renewed."""
_LATENCY_SECONDS = 10.0
_MOST_MEGABYTES = 2.0
_MOST_RATIO = 1.5


class Cost(NamedTuple):
    """What each member after the first has added."""

    members: int
    megabytes: float
    joining_ms: float
    idle_ms_per_second: float


@click.command()
def main() -> None:
    """Measure what each member of a fleet costs, and what silent ones do to the others."""
    if sys.platform != "linux":
        raise click.ClickException("the benchmark reads /proc, so it needs Linux")
    with Sandbox() as sandbox, FaultProxy(sandbox) as proxy:
        outside = machine.OutsideLoad()
        costs, latencies = asyncio.run(_rounds(sandbox, proxy))
        load = outside.share()
    click.echo("\n".join([*_tables(costs, latencies), "", *_verdicts(costs, latencies), ""]))
    click.echo(f"{OBJECTS} objects a member. {machine.describe()}; other programs used {load:.0%}.")


async def _rounds(
    sandbox: Sandbox, proxy: FaultProxy
) -> tuple[list[Cost], dict[str, tuple[float, float]]]:
    async with Client.connect(Config.load(kubeconfig=sandbox.kubeconfig)) as client:
        rig = Rig(sandbox, proxy, client)
        await rig.populate()
        async with rig.operator("each") as operator:
            costs = await _costs(operator)
            latencies = {"In every member": await rig.latencies("each", _LATENCY_SECONDS)}
        async with rig.operator("hub") as operator:
            await operator.grow(MEMBERS, objects_each=AT_HOME)
            latencies["A hub"] = await rig.latencies("hub", _LATENCY_SECONDS)
    return costs, latencies


async def _costs(operator: Operator) -> list[Cost]:
    async def idle_share(seconds: float) -> float:
        before = operator.cpu_seconds
        await asyncio.sleep(seconds)
        return (operator.cpu_seconds - before) / seconds

    await operator.grow(1)
    base_idle, base_memory = await idle_share(5), operator.megabytes
    costs, joining = [], 0.0
    for size in _SIZES:
        before = operator.cpu_seconds
        await operator.grow(size)
        joining += operator.cpu_seconds - before
        idle = await idle_share(_IDLE_SECONDS) - base_idle
        totals = operator.megabytes - base_memory, joining * 1000, idle * 1000
        costs.append(Cost(size, *(total / (size - 1) for total in totals)))
    return costs


def _tables(costs: Sequence[Cost], latencies: Mapping[str, tuple[float, float]]) -> Iterator[str]:
    yield "| Members | Memory, each | CPU to join, each | CPU when idle, each |"
    yield "|--:|--:|--:|--:|"
    for size, memory, joining, idle in costs:
        yield f"| {size} | {memory:.2f} MB | {joining:.0f} ms | {idle:.2f} ms/s |"
    yield ""
    yield f"| Form | Median latency | With {SILENT} members silent | Ratio |"
    yield "|---|--:|--:|--:|"
    for form, (before, after) in latencies.items():
        yield f"| {form} | {before * 1000:.1f} ms | {after * 1000:.1f} ms | {after / before:.2f} |"


def _verdicts(costs: Sequence[Cost], latencies: Mapping[str, tuple[float, float]]) -> Iterator[str]:
    few, all_ = costs[0], costs[-1]
    growth = max(late / early for early, late in zip(few[1:], all_[1:], strict=True))
    slowing = max(after / before for before, after in latencies.values())
    for subject, value, limit in (
        ("Memory: MB for each idle member", all_.megabytes, _MOST_MEGABYTES),
        (
            f"Linearity: a member's cost at {all_.members} over that at {few.members}",
            growth,
            _MOST_RATIO,
        ),
        ("Isolation: the others' median latency over what it was", slowing, _MOST_RATIO),
    ):
        yield f"{'met' if value < limit else 'MISSED'}: {subject} is {value:.2f} (limit {limit:g})"


if __name__ == "__main__":
    main()
