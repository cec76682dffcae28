"""What the processes' logs, exit codes and samples say."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.soak.deployment import Deployment
from benchmarks.soak.operator import DUPLICATE
from benchmarks.soak.replica import Life, Sample

_WARM_UP = 20.0
_FEWEST_SAMPLES = 12
_ALLOWED_GROWTH = {"megabytes": 3.0, "tasks": 4.0, "sockets": 8.0}
"""From the first third of a life to the last. The pool may hold a socket for each worker."""


def judge(deployment: Deployment) -> tuple[list[str], list[str]]:
    """The figures to print, and the failures."""
    figures, failures = [], []
    for replica in deployment.replicas:
        if not deployment.layout.killable and len(replica.lives) > 1:
            failures.append(f"{replica.name} did not last for the whole run")
        for life in replica.lives:
            title = life.log.stem
            failures += [f"{title} {failure}" for failure in _misconduct(life)]
            trends = _trends(life.samples)
            if not trends and not deployment.layout.killable:
                failures.append(f"{title} gave too few samples to judge: run for longer")
            failures += [
                f"{title}: {name} grew from {early:.1f} to {late:.1f}"
                for name, (early, late) in trends.items()
                if late - early > _ALLOWED_GROWTH[name]
            ]
            shown = [f"{name} {early:.1f} -> {late:.1f}" for name, (early, late) in trends.items()]
            age = life.samples[-1].age if life.samples else 0
            end = "killed" if life.killed else f"exit {life.process.returncode}"
            figures.append(", ".join([f"{title}: {age:.0f} s", end, *shown]))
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
    """Early and late medians, of the last role alone: a standby has neither workers nor a pool."""
    steady = [each for each in samples if _role(each) == _role(samples[-1])]
    steady = [each for each in steady if each.age > steady[0].age + _WARM_UP]
    if len(steady) < _FEWEST_SAMPLES:
        return {}
    third = len(steady) // 3
    return {
        name: (
            statistics.median(getattr(each, name) for each in steady[:third]),
            statistics.median(getattr(each, name) for each in steady[-third:]),
        )
        for name in _ALLOWED_GROWTH
    }
