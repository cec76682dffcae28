"""Runs the rounds and prints their table. A missed target does not fail the run."""

import asyncio
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from benchmarks.compare import machine
from benchmarks.shards.operator import BURN_SECONDS
from benchmarks.shards.rig import SHARDS, Rig, Round
from ctrlpy import Client, Config
from ctrlpy.sandbox import Sandbox

_PAGE = Path(__file__).parents[2] / "docs" / "scaling.md"
_RESULTS = re.compile(r"(?<=<!-- results begin -->\n).*(?=<!-- results end -->)", re.DOTALL)


@click.command()
@click.option("--objects", type=click.IntRange(100, 5000), default=1000, show_default=True)
@click.option("--write-docs", is_flag=True, help="Rewrite the table in docs/scaling.md.")
def main(objects: int, write_docs: bool) -> None:
    """Compare one replica with two, on a reconciler that is bound by CPU."""
    if sys.platform != "linux":
        raise click.ClickException("the benchmark reads /proc, so it needs Linux")
    with Sandbox() as sandbox:
        outside = machine.OutsideLoad()
        rounds = asyncio.run(_rounds(sandbox, objects))
        load = outside.share()
    setting = (
        f"{objects:,} objects in {SHARDS} shards, {BURN_SECONDS * 1000:g} ms of CPU a pass, one "
        f"run of each. CPU is in cores.\n{machine.describe()}; other programs used {load:.0%}."
    )
    report = "\n".join([*_table(rounds), "", setting, ""])
    click.echo(report, nl=False)
    if write_docs:
        page, found = _RESULTS.subn(lambda _: report, _PAGE.read_text())
        if not found:
            raise click.ClickException(f"{_PAGE} lacks the markers around its results")
        _PAGE.write_text(page)


async def _rounds(sandbox: Sandbox, objects: int) -> list[Round]:
    config = Config.load(kubeconfig=sandbox.kubeconfig)
    async with Client.connect(config, field_manager="benchmark") as client:
        rig = Rig(sandbox, client, objects)
        await rig.populate()
        async with rig.replica():
            one = [await rig.measure(write=write) for write in (False, True)]
            async with rig.replica():
                return one + [await rig.measure(write=write) for write in (False, True)]


def _table(rounds: Sequence[Round]) -> Iterator[str]:
    yield "| A pass | Replicas | Passes/s | Ratio | CPU: replicas | API server | etcd | Together |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    alone = {each.write: each.per_second for each in rounds if each.replicas == 1}
    for each in sorted(rounds, key=lambda each: each.write):
        cores = [*each.cores.values(), sum(each.cores.values())]
        cells = [
            "writes its status" if each.write else "writes nothing",
            str(each.replicas),
            f"{each.per_second:.0f}",
            *(f"{figure:.2f}" for figure in (each.per_second / alone[each.write], *cores)),
        ]
        yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
