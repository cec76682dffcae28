"""What the tables and the chart call each workload and figure."""

from typing import NamedTuple


class Figure(NamedTuple):
    key: str
    label: str
    unit: str = ""

    def number(self, value: float) -> str:
        value *= 1000 if self.unit == "ms" else 1
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    def show(self, value: float) -> str:
        return f"{self.number(value)} {self.unit}".strip()


WALL = Figure("wall", "Wall time", "s")
CPU = Figure("cpu", "Operator CPU", "s")
RSS = Figure("rss", "Peak RSS", "MB")
P50 = Figure("p50", "Edit to status, median", "ms")
P99 = Figure("p99", "Edit to status, p99", "ms")
_REQUESTS = Figure("requests", "Requests")
_WRITES = Figure("writes", "Writes")
_STALLS = (
    Figure("stall", "Longest stall", "ms"),
    Figure("stall_cpu", "Longest stall, in CPU time", "ms"),
)
_HANDOVER = (
    Figure("wait", "From taking the Lease to the first pass", "ms"),
    Figure("few_wait", "The same with a hundredth of the objects", "ms"),
    Figure("lists", "List requests"),
)

PEERS = {"ctrlpy": "ctrlpy", "go": "Go", "go-tuned": "Tuned Go", "kopf": "kopf"}
TITLES = {
    "A": "A. {:,} new Widgets",
    "B": "B. Reading {:,} Pods",
    "C": "C. 50 edits a second among {:,} Widgets",
    "D": "D. A restart over {:,} settled Widgets",
    "E-A": "E. {:,} new Widgets",
    "E-B": "E. Reading {:,} Pods",
    "F-leader": "F. A new leader with {:,} objects cached",
    "F-shard": "F. A shard's new holder with {:,} objects cached",
    "G": "G. A pass with {:,} selected namespaces",
    "H": "H. A minute in which nothing changes",
    "clusterset": "ClusterSet: {:,} sets over ten times as many clusters",
}
FIGURES = {
    "A": (WALL, CPU, RSS, _REQUESTS, _WRITES),
    "B": (WALL, CPU, RSS, _REQUESTS),
    "C": (Figure("edits", "Edits"), P50, P99, CPU, _REQUESTS),
    "D": (CPU, RSS, _REQUESTS, _WRITES, Figure("gets", "GETs of an object")),
    "E-A": (WALL, CPU, RSS, _REQUESTS, _WRITES, *_STALLS),
    "E-B": (
        *(WALL, CPU, RSS, _REQUESTS, *_STALLS),
        Figure("relist_rss", "Peak RSS, relist included", "MB"),
        Figure("relist_stall", "Longest stall, relist included", "ms"),
        Figure("relist_stall_cpu", "Longest stall in CPU time, relist included", "ms"),
    ),
    "F-leader": _HANDOVER,
    "F-shard": _HANDOVER,
    "G": (
        Figure("cpu_per_pass", "Operator CPU for a pass", "ms"),
        Figure("few_cpu_per_pass", "The same with a tenth of the namespaces", "ms"),
    ),
    "H": (Figure("cpu", "Operator CPU", "ms"), _REQUESTS),
    "clusterset": (
        Figure("wall", "Wall time until all sets have picked", "s"),
        Figure("cpu", "Operator CPU until then", "s"),
        RSS,
        Figure("cpu_per_change", "Operator CPU for one cluster's change", "ms"),
        Figure("decodes_per_change", "Clusters decoded for it"),
        Figure("passes_per_change", "Passes for it"),
        Figure("writes_per_change", "Writes for it"),
    ),
}
