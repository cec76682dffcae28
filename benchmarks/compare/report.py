"""The results as Markdown, for the terminal and for docs/performance.md."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.compare import chart
from benchmarks.compare.figures import FIGURES, PEERS, TITLES, Figure
from benchmarks.compare.peers import BenchmarkError
from benchmarks.compare.results import Results, Series
from benchmarks.compare.targets import TIMES, Verdict, judge

_BEGIN, _END = "<!-- results begin -->\n", "<!-- results end -->\n"
_OUTCOMES = {True: "held", False: "**missed**", None: "not measured"}
_NOISY = 0.1


def markdown(results: Results) -> str:
    verdicts = [(*verdict[:3], _outcome(verdict)) for verdict in judge(results)]
    parts = [
        *_conditions(results),
        "### Targets",
        _table(("Workload", "Target", "Measured", "Outcome"), verdicts),
    ]
    for workload, title in TITLES.items():
        if peers := results.workloads.get(workload):
            size = next(iter(peers.values())).size
            parts += [f"### {title.format(size)}", _figures(peers, FIGURES[workload])]
    return "\n\n".join(parts) + "\n"


def write_docs(results: Results, folder: Path) -> None:
    page = folder / "performance.md"
    before, begin, rest = page.read_text().partition(_BEGIN)
    _, end, after = rest.partition(_END)
    if not end:
        raise BenchmarkError(f"{page} needs the lines {_BEGIN.strip()} and {_END.strip()}")
    page.write_text(f"{before}{begin}\n{markdown(results)}\n{end}{after}")
    (folder / "performance.svg").write_text(chart.svg(results))


def _outcome(verdict: Verdict) -> str:
    if verdict.held is False and verdict.nearly:
        return "**not in every round**"
    return _OUTCOMES[verdict.held]


def _conditions(results: Results) -> Iterator[str]:
    series = [each for peers in results.workloads.values() for each in peers.values()]
    dates = " and ".join(sorted({each.date for each in series}))
    machines = " and on ".join(sorted({each.machine for each in series}))
    loads = [load for each in series for load in each.values("outside_load")]
    yield "\n".join(
        [
            f"- Taken on {dates}, on {machines}.",
            *(f"- {version}." for version in dict.fromkeys(each.version for each in series)),
            f"- Other programs used {min(loads):.0%} to {max(loads):.0%} of the CPU during a run.",
        ]
    )
    if max(loads) > _NOISY:
        yield (
            "**The machine was busy with other work. Wall times, latencies and stalls say little, "
            "and CPU times are somewhat high. Memory and request counts are not affected.**"
        )


def _figures(peers: dict[str, Series], figures: Sequence[Figure]) -> str:
    names = [name for name in PEERS if name in peers]
    rivals = names[1:] if "ctrlpy" in peers else []
    rows = [["Runs", *(str(len(peers[name].samples)) for name in names), *[""] * len(rivals)]]
    for figure in figures:
        ratios = [_ratio(peers["ctrlpy"], peers[name], figure) for name in rivals]
        rows.append([figure.label, *(_spread(peers[name], figure) for name in names), *ratios])
    head = ["", *(PEERS[name] for name in names), *(f"ctrlpy ÷ {PEERS[name]}" for name in rivals)]
    return _table(head, rows)


def _spread(series: Series, figure: Figure) -> str:
    median, values = series.median(figure.key), series.values(figure.key)
    if median is None:
        return ""
    low, high = figure.number(min(values)), figure.number(max(values))
    return figure.show(median) + (f" ({low} to {high})" if low != high else "")


def _ratio(ours: Series, theirs: Series, figure: Figure) -> str:
    mine, other = ours.median(figure.key), theirs.median(figure.key)
    return f"{mine / other:.2f}{TIMES}" if mine is not None and other else ""


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]])
