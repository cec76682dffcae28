"""What the processes' logs, exit codes and samples say."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.soak.deployment import Deployment, Layout
from benchmarks.soak.operator import DUPLICATE
from benchmarks.soak.replica import Life, Sample

_WARM_UP = 20.0
_FEWEST_SAMPLES = 12


class _Gauge(NamedTuple):
    read: Callable[[Sample], float]
    level: Callable[[Sequence[float]], float]
    allowed_growth: float
    """From the first third of a life to the last."""
    varies_with_role: bool = True
    """If so, only the samples of the last role count: a standby has no workers."""


_GAUGES = {
    "megabytes": _Gauge(lambda sample: sample.megabytes, statistics.median, 3),
    "tasks": _Gauge(lambda sample: sample.tasks, statistics.median, 4),
    # A socket that is opening or closing is in no pool for a moment. Only a leak lifts the lowest.
    "unpooled sockets": _Gauge(lambda sample: sample.unpooled, min, 0, varies_with_role=False),
}


def judge(deployment: Deployment) -> tuple[list[str], list[str]]:
    """The figures to print, and the failures."""
    layout, figures, failures = deployment.layout, [], []
    for replica in deployment.replicas:
        if not layout.killable and len(replica.lives) > 1:
            failures.append(f"{replica.name} did not last for the whole run")
        for life in replica.lives:
            title = life.log.stem
            shown, found = judge_samples(life.samples, layout)
            failures += [f"{title} {failure}" for failure in (*_misconduct(life), *found)]
            age = life.samples[-1].age if life.samples else 0
            end = "killed" if life.killed else f"exit {life.process.returncode}"
            figures.append(", ".join([f"{title}: {age:.0f} s", end, *shown]))
    return figures, failures


def judge_samples(samples: Sequence[Sample], layout: Layout) -> tuple[list[str], list[str]]:
    """The figures and failures of one life."""
    figures, failures = [], []
    trends = _trends(samples)
    if not trends and not layout.killable:
        failures.append("gave too few samples to judge: run for longer")
    for name, (early, late) in trends.items():
        figures.append(f"{name} {early:.1f} -> {late:.1f}")
        if late - early > _GAUGES[name].allowed_growth:
            failures.append(f"grew from {early:.1f} to {late:.1f} {name}")
    # A pool follows the load up and down, so it has a ceiling and no trend.
    pooled, most = max((each.pooled for each in samples), default=0), layout.most_connections
    figures.append(f"pooled up to {pooled:.0f} of {most}")
    if pooled > most:
        failures.append(f"pooled {pooled:.0f} connections, and can need only {most}")
    return figures, failures


def _misconduct(life: Life) -> Iterator[str]:
    code, last_words = life.process.returncode, life.last_words()
    lost_lease = code == 1 and "does not hold the Lease" in last_words
    # A process that is stopped before it has set its handlers dies of the signal.
    unborn = code == -15 and not last_words
    if code and not (life.killed or lost_lease or unborn):
        yield f"exited with {code}: {last_words}"
    for line in life.lines():
        if line["event"] == DUPLICATE:
            yield f"found a duplicate child of {line['object']}"
        elif "exception" in line:
            yield f"logged a traceback: {line['exception'].splitlines()[-1]}"


def _role(sample: Sample) -> tuple[bool, float]:
    return sample.leading, sample.shards


def _trends(samples: Sequence[Sample]) -> dict[str, tuple[float, float]]:
    """The early and the late level of each gauge that has enough samples."""
    last_role = [each for each in samples if _role(each) == _role(samples[-1])]
    trends = {}
    for name, gauge in _GAUGES.items():
        chosen = last_role if gauge.varies_with_role else samples
        steady = [gauge.read(each) for each in chosen if each.age > chosen[0].age + _WARM_UP]
        if len(steady) >= _FEWEST_SAMPLES:
            third = len(steady) // 3
            trends[name] = gauge.level(steady[:third]), gauge.level(steady[-third:])
    return trends
