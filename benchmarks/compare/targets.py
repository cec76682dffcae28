"""What ctrlpy aims for, and whether the figures meet it."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.compare.clustersets import CLUSTERS_PER_SET
from benchmarks.compare.results import Results

TIMES = "\N{MULTIPLICATION SIGN}"
_NAMES = {"wall": "wall time", "cpu": "CPU", "rss": "peak RSS", "p99": "p99", "go": "Go"}
_RATIOS = (
    ("A", "wall", "go", 1.0),
    ("A", "cpu", "go", 1.0),
    ("A", "rss", "go", 1.15),
    ("A", "cpu", "kopf", 1 / 3),
    ("B", "wall", "go", 1.6),
    ("B", "cpu", "go", 1.1),
    ("B", "rss", "go", 0.35),
    ("B", "wall", "kopf", 1 / 5),
    ("C", "cpu", "go", 1.0),
    ("C", "p99", "go", 1.1),
    ("C", "p99", "kopf", 1.0),
    ("D", "cpu", "go", 2.0),
)
_SCALING = (
    ("F-leader", "wait", 1.5, "a new leader's wait {} that with a hundredth of the objects"),
    ("F-shard", "wait", 1.5, "a shard's wait {} that with a hundredth of the objects"),
    ("G", "cpu_per_pass", 1.2, "CPU for a pass {} that with a tenth of the namespaces"),
)
_MOST_GROWTH = 1.2
_LONGEST_STALL = 0.1


class Verdict(NamedTuple):
    workload: str
    target: str
    measured: str = ""
    held: bool | None = None
    """None if a figure that it needs was not taken."""
    nearly: bool = False
    """Whether the medians meet it."""


def judge(results: Results) -> list[Verdict]:
    verdicts = [
        *_ratios(results),
        *_counts(results),
        *_growth(results),
        *_scaling(results),
        _fleet(results),
    ]
    return sorted(verdicts, key=lambda verdict: (len(verdict.workload), verdict.workload))


def _ratios(results: Results) -> Iterator[Verdict]:
    for workload, figure, peer, limit in _RATIOS:
        target = f"{_NAMES[figure]} ≤ {limit:.3g}{TIMES} {_NAMES.get(peer, peer)}'s"
        ours, theirs = (results.series(workload, name) for name in ("ctrlpy", peer))
        if ours and theirs:
            yield _by_rounds(workload, target, ours.values(figure), theirs.values(figure), limit)
        else:
            yield Verdict(workload, target)


def _scaling(results: Results) -> Iterator[Verdict]:
    for workload, figure, limit, target in _SCALING:
        target = target.format(f"≤ {limit:g}{TIMES}")
        if series := results.series(workload, "ctrlpy"):
            many, few = series.values(figure), series.values(f"few_{figure}")
            yield _by_rounds(workload[0], target, many, few, limit)
        else:
            yield Verdict(workload[0], target)


def _by_rounds(
    workload: str, target: str, ours: list[float], theirs: list[float], limit: float
) -> Verdict:
    """A target is held only if it holds in every round."""
    ratio = statistics.median(ours) / statistics.median(theirs)
    worst = max(mine / other for mine, other in zip(ours, theirs, strict=False))
    measured = f"{ratio:.2f}{TIMES}, worst round {worst:.2f}{TIMES}"
    return Verdict(workload, target, measured, worst <= limit, nearly=ratio <= limit)


def _counts(results: Results) -> Iterator[Verdict]:
    """A count must be right in every run, so the worst run is judged."""
    for workload, figure, each, target in (
        ("A", "writes", 2, "exactly 2 writes for each Widget"),
        ("D", "writes", 0, "no write"),
        ("D", "gets", 0, "no GET of an object"),
        ("F-leader", "lists", 0, "a new leader lists nothing"),
        ("F-shard", "lists", 0, "a shard's new holder lists nothing"),
    ):
        if series := results.series(workload, "ctrlpy"):
            wanted = each * series.size
            worst = max(series.values(figure), key=lambda count: abs(count - wanted))
            yield Verdict(workload[0], target, f"{worst:,.0f} for {series.size:,}", worst == wanted)
        else:
            yield Verdict(workload[0], target)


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
