"""What the running task is working on, for the layers that are not told directly."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


class LeadershipLost(Exception):
    """This replica may no longer act as the leader."""


@dataclass(slots=True, frozen=True)
class OwnWrite:
    """A version of an object that a pass may have produced."""

    uid: str
    resource_version: str
    merge_patch: Mapping[str, Any] | None = None
    """Set when the write had no precondition, so the version may be someone else's."""


@dataclass(slots=True)
class Pass:
    """One run of a reconciler for one key."""

    controller: str
    key: str
    id: str
    writes: list[OwnWrite] = field(default_factory=list)
    effects: list[Any] = field(default_factory=list)
    """What each write did, as the client describes it."""
    outcome: str = "succeeded"
    ended: bool = False
    """A task that the pass started can outlive it, and must not go on adding to it."""
    warned: bool = False
    """Whether it has recorded a Warning Event."""
    trace_id: str | None = None
    baseline: object = None
    """The patch helper's snapshot of the reconciled object."""

    def log_fields(self) -> dict[str, str]:
        fields = {"controller": self.controller, "object": self.key, "pass": self.id}
        return fields | {"trace_id": self.trace_id} if self.trace_id else fields


current_pass: ContextVar[Pass | None] = ContextVar("current_pass", default=None)

write_guard: ContextVar[Callable[[], None] | None] = ContextVar("write_guard", default=None)
"""Called just before each write is sent. It raises once this task may no longer write."""
