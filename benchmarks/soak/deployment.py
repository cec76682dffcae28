"""The ways in which the operator is deployed. Each has a namespace and a workload of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.soak.operator import WATCHES, WORKERS
from benchmarks.soak.replica import Replica
from benchmarks.soak.workload import Workload

_CALLS_OF_A_WATCH = 2
"""One that recovers asks about the server's history while it is open."""
_OTHER_CALLS = 2
"""Sending Events, and renewing the leader's Lease."""
_SHARDING_CALLS = 3
"""Renewing a member's Lease, listing all Leases, and sending the Events of a shard that leaves."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    replicas: int
    flags: Sequence[str]
    killable: bool
    """If not, its processes must last for the whole run, and so show any slow leak."""
    shards: int | None = None

    @property
    def most_connections(self) -> int:
        """A pool connects only when none of its connections is idle: this many calls at once."""
        sharding = self.shards + _SHARDING_CALLS if self.shards else 0
        return WORKERS + WATCHES * _CALLS_OF_A_WATCH + _OTHER_CALLS + sharding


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
