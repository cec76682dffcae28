"""The record in a Lease, as client-go reads and writes it, and the timers of an election."""

import math
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

_NOTE = "handover.ctrlpy/note"

Lease = dict[str, Any]


@dataclass(slots=True, frozen=True, kw_only=True)
class LeaseTimers:
    """The timers of leader election, in seconds."""

    lease_duration: float = 15.0
    """How long a standby waits after it last saw the Lease change."""
    renew_deadline: float = 10.0
    """How long the leader may act after its last renewal. The rest of the lease is the margin."""
    retry_period: float = 2.0
    """The time between renewals. A standby looks this often, and at least once a second."""

    def __post_init__(self) -> None:
        if not 0 < self.retry_period < self.renew_deadline < self.lease_duration < 2**31 - 1:
            raise ValueError(
                "leader election needs 0 < retry_period < renew_deadline < lease_duration, not "
                f"{self.retry_period}, {self.renew_deadline} and {self.lease_duration}"
            )


def request_timeout(timers: LeaseTimers) -> float:
    """How long to wait for one answer about a Lease, as Kubernetes' own components do."""
    return max(timers.renew_deadline / 2, 1.0)


def clock() -> float:
    """Monotonic seconds that keep counting while the machine is suspended, where possible."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    elif sys.platform == "darwin":  # noqa: RET505 (mypy needs the chain)
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    else:
        return time.monotonic()


def micro_time() -> str:
    """The time to write into a Lease. It is there for people: no candidate judges by it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def holder(lease: Lease) -> str:
    return str(lease["spec"].get("holderIdentity") or "")


def claimed(lease: Lease, identity: str, at: str, timers: LeaseTimers) -> Lease:
    """`lease` with a new holder. Creating a Lease is no transition."""
    spec = lease["spec"]
    transitions = spec.get("leaseTransitions", 0) + 1 if spec else 0
    claim = {"holderIdentity": identity, "acquireTime": at, "leaseTransitions": transitions}
    return annotated(renewed(lease | {"spec": spec | claim}, timers), {_NOTE: ""})


def renewed(lease: Lease, timers: LeaseTimers) -> Lease:
    renewal = {"renewTime": micro_time(), "leaseDurationSeconds": math.ceil(timers.lease_duration)}
    return lease | {"spec": lease["spec"] | renewal}


def annotated(lease: Lease, changes: Mapping[str, str]) -> Lease:
    """`lease` with these annotations set. An empty value removes one."""
    kept = {
        k: v for k, v in (lease["metadata"].get("annotations") or {}).items() if k not in changes
    }
    annotations = kept | {name: value for name, value in changes.items() if value}
    return lease | {"metadata": lease["metadata"] | {"annotations": annotations}}


def released(lease: Lease, note: str = "") -> Lease:
    """`lease` without a holder, and with a note for the next one."""
    release = {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": micro_time()}
    signed = note and f"{lease['spec'].get('acquireTime')} {note}"
    return annotated(lease | {"spec": lease["spec"] | release}, {_NOTE: signed})


def note_of(lease: Lease) -> str:
    """What its last holder left. A holder that knows nothing of notes keeps an earlier one's."""
    signed = (lease["metadata"].get("annotations") or {}).get(_NOTE, "")
    acquired, _, note = signed.partition(" ")
    return note if acquired == lease["spec"].get("acquireTime") and not holder(lease) else ""


def recreated(lease: Lease) -> Lease:
    """What to create in place of a deleted Lease."""
    kept = ("name", "namespace", "labels", "annotations")
    return lease | {"metadata": {k: v for k, v in lease["metadata"].items() if k in kept}}


class Observer:
    """Judges when another's Lease has expired, by the local clock alone."""

    def __init__(self, default_duration: float) -> None:
        self.free_at = -math.inf
        self._default_duration = default_duration
        self._record: object = None
        self._duration = 0.0

    def see(self, lease: Lease | None, now: float) -> None:
        """Note an answer that arrived by `now`. None means that there is no Lease."""
        record = None if lease is None else (lease["metadata"]["uid"], lease["spec"])
        if record == self._record:
            return
        self._record = record
        # A deleted Lease keeps its last duration: its holder may have renewed just before, and
        # does not know yet.
        if lease is not None:
            stated = lease["spec"].get("leaseDurationSeconds") or self._default_duration
            self._duration = stated if holder(lease) else 0.0
        self.free_at = now + self._duration
