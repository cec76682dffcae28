"""The figures of a run, and the file that keeps them."""

import statistics
from pathlib import Path
from typing import Self, TypeAlias

import msgspec

Sample: TypeAlias = dict[str, float]
"""One run's figures. Times are in seconds and memory is in MB."""


class Series(msgspec.Struct, kw_only=True):
    """The runs of one peer on one workload, with the conditions under which they were taken."""

    size: int
    version: str
    machine: str
    date: str
    samples: list[Sample]

    def values(self, figure: str) -> list[float]:
        return [sample[figure] for sample in self.samples if figure in sample]

    def median(self, figure: str) -> float | None:
        values = self.values(figure)
        return statistics.median(values) if values else None


class Results(msgspec.Struct):
    workloads: dict[str, dict[str, Series]] = {}

    @classmethod
    def load(cls, path: Path) -> Self:
        return msgspec.json.decode(path.read_bytes(), type=cls)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def put(self, workload: str, peer: str, series: Series) -> None:
        """Replaces that peer's earlier figures, and any that were taken at another size."""
        earlier = self.workloads.get(workload, {})
        comparable = {name: each for name, each in earlier.items() if each.size == series.size}
        self.workloads[workload] = comparable | {peer: series}

    def series(self, workload: str, peer: str) -> Series | None:
        return self.workloads.get(workload, {}).get(peer)

    def median(self, workload: str, peer: str, figure: str) -> float | None:
        series = self.series(workload, peer)
        return series.median(figure) if series else None
