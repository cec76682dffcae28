"""What ctrlpy aims for, and whether the figures meet it."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.compare.clustersets import CLUSTERS_PER_SET
from benchmarks.compare.results import Results

TIMES = "\N{MULTIPLICATION SIGN}"
_NAMES = {"wall": "wall time", "cpu": "CPU", "rss": "peak RSS", "p99": "p99", "go": "Go"}
_RATIOS = (
    ("A", "wall", "go", 1.0),
    ("A", "cpu", "go", 1.25),
    ("A", "rss", "go", 1.5),
    ("A", "cpu", "kopf", 1 / 3),
    ("B", "rss", "go", 0.5),
    ("B", "wall", "go", 2.5),
    ("B", "wall", "kopf", 1 / 5),
    ("C", "p99", "go", 1.25),
    ("C", "p99", "kopf", 1.0),
)
_MOST_GROWTH = 1.2
_LONGEST_STALL = 0.1


class Verdict(NamedTuple):
    workload: str
    target: str
    measured: str = ""
    held: bool | None = None
    """None if a figure that it needs was not taken."""


def judge(results: Results) -> list[Verdict]:
    verdicts = [*_ratios(results), *_counts(results), *_growth(results), _fleet(results)]
    return sorted(verdicts, key=lambda verdict: (len(verdict.workload), verdict.workload))


def _ratios(results: Results) -> Iterator[Verdict]:
    for workload, figure, peer, limit in _RATIOS:
        target = f"{_NAMES[figure]} ≤ {limit:.3g}{TIMES} {_NAMES.get(peer, peer)}'s"
        ours, theirs = (results.median(workload, name, figure) for name in ("ctrlpy", peer))
        if ours and theirs:
            yield Verdict(workload, target, f"{ours / theirs:.2f}{TIMES}", ours / theirs <= limit)
        else:
            yield Verdict(workload, target)


def _counts(results: Results) -> Iterator[Verdict]:
    """A count must be right in every run, so the worst run is judged."""
    for workload, figure, each, target in (
        ("A", "writes", 2, "exactly 2 writes for each Widget"),
        ("D", "writes", 0, "no write"),
        ("D", "gets", 0, "no GET of an object"),
    ):
        if series := results.series(workload, "ctrlpy"):
            wanted = each * series.size
            worst = max(series.values(figure), key=lambda count: abs(count - wanted))
            yield Verdict(workload, target, f"{worst:,.0f} for {series.size:,}", worst == wanted)
        else:
            yield Verdict(workload, target)


def _growth(results: Results) -> Iterator[Verdict]:
    for workload, kind, stall in (("A", "Widget", "stall"), ("B", "Pod", "relist_stall")):
        small, large = (results.series(name, "ctrlpy") for name in (workload, f"E-{workload}"))
        for figure in ("wall", "rss"):
            target = f"{_NAMES[figure]} for each {kind} ≤ {_MOST_GROWTH}{TIMES} that in {workload}"
            if small and large and (few := small.median(figure)) and (many := large.median(figure)):
                growth = (many / large.size) / (few / small.size)
                measured = f"{growth:.2f}{TIMES} at {large.size:,}"
                yield Verdict("E", target, measured, growth <= _MOST_GROWTH)
            else:
                yield Verdict("E", target)
        target = f"no stall over 100 ms with {kind}s" + ", relist included" * (workload == "B")
        if large:
            longest = max(large.values(stall))
            yield Verdict("E", target, f"{longest * 1000:.0f} ms", longest <= _LONGEST_STALL)
        else:
            yield Verdict("E", target)


def _fleet(results: Results) -> Verdict:
    target = "a cluster's change decodes under a tenth of the clusters"
    if not (series := results.series("clusterset", "ctrlpy")):
        return Verdict("ClusterSet", target)
    decodes, clusters = max(series.values("decodes_per_change")), series.size * CLUSTERS_PER_SET
    measured = f"{decodes:.0f} of {clusters:,}"
    return Verdict("ClusterSet", target, measured, 0 < decodes < clusters / 10)
