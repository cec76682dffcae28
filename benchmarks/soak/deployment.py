"""The ways in which the operator is deployed. Each has a namespace and a workload of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.soak.replica import Replica
from benchmarks.soak.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    replicas: int
    flags: Sequence[str]
    killable: bool
    """If not, its processes must last for the whole run, and so show any slow leak."""
    shards: int | None = None


@dataclass(frozen=True)
class Deployment:
    layout: Layout
    workload: Workload
    replicas: Sequence[Replica]


def layouts(replicas: int | None, shards: int | None) -> list[Layout]:
    if shards:
        flags = [f"--shards={shards}", "--leader-election-id=soak"]
        return [
            Layout(
                name="sharded", replicas=replicas or 3, flags=flags, killable=True, shards=shards
            )
        ]
    return [
        Layout(
            name="elected",
            replicas=replicas or 2,
            flags=["--leader-elect", "--leader-election-id=soak"],
            killable=True,
        ),
        # A leader exits when an outage outlasts its Lease, so the long life goes without one.
        Layout(name="lasting", replicas=1, flags=["--no-leader-elect"], killable=False),
    ]
