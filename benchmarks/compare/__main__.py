"""python -m benchmarks.compare"""

import asyncio
import signal
import sys
from pathlib import Path

import click

from benchmarks.compare import peers, report
from benchmarks.compare.results import Results
from benchmarks.compare.schedule import Plan, Schedule
from ctrlpy.sandbox import Sandbox, SandboxError

_WORKLOADS = ("A", "B", "C", "D", "E", "F", "G", "H", "clusterset")


def _names(option: str, given: str, known: tuple[str, ...]) -> list[str]:
    names = [name for name in dict.fromkeys(given.split(",")) if name]
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"{option}: there is no {unknown[0]!r}; use {', '.join(known)}.")
    return names


@click.command(context_settings={"show_default": True})
@click.option("--workloads", default=",".join(_WORKLOADS), help="With '', only report.")
@click.option("--peers", "peer_names", default=",".join(peers.INSTALLERS), help="Whom to run.")
@click.option(
    "--repeats", default=5, type=click.IntRange(min=1), help="Runs of each of A to D, F and G."
)
@click.option("--scale", default=1.0, type=click.FloatRange(min=0.01), help="Scales every size.")
@click.option(
    "--pod-factor", default=5, type=click.IntRange(min=1), help="E's Pods, as a multiple of B's."
)
@click.option(
    "--results",
    "path",
    default=peers.cache_directory() / "results.json",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the figures are saved, after every run.",
)
@click.option("--merge", is_flag=True, help="Keep the saved figures that are not taken again.")
@click.option("--write-docs", is_flag=True, help="Rewrite the tables and the chart in docs/.")
def main(
    workloads: str,
    peer_names: str,
    repeats: int,
    scale: float,
    pod_factor: int,
    path: Path,
    merge: bool,
    write_docs: bool,
) -> None:
    """Run the same operator on ctrlpy, controller-runtime and kopf, and compare the costs."""
    chosen = _names("--workloads", workloads, _WORKLOADS)
    names = _names("--peers", peer_names, tuple(peers.INSTALLERS))
    if sys.platform != "linux":
        raise click.ClickException("the benchmark reads /proc, so it needs Linux")
    results = Results.load(path) if (merge or not chosen) and path.exists() else Results()
    try:
        if chosen:
            print("Preparing the operators. The first time, this takes minutes.", flush=True)
            plan = Plan(
                workloads=chosen,
                peers=[peer for name in names if (peer := peers.INSTALLERS[name]())],
                repeats=repeats,
                widgets=round(2_000 * scale),
                pods=round(10_000 * scale),
                sets=round(200 * scale),
                notes=round(200 * scale),
                many_widgets=round(2_000 * scale) * 10,
                many_pods=round(10_000 * scale) * pod_factor,
            )
            # So that being terminated also ends the operator that is running.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with Sandbox(audit=True) as sandbox:
                asyncio.run(Schedule(plan, sandbox, results, path).run())
        if not results.workloads:
            raise peers.BenchmarkError(f"nothing was measured, and {path} holds no figures")
        print(f"\n{report.markdown(results)}\nThe figures are in {path}.")
        if write_docs:
            report.write_docs(results, peers.CHECKOUT / "docs")
    except (peers.BenchmarkError, SandboxError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
