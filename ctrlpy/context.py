"""What the running task is working on, for the layers that are not told directly.

The client and the patch helper are called by user code, so they find the running pass and the
leader's write guard here.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from ctrlpy.baseline import Baseline
from ctrlpy.cache.entry import Entry
from ctrlpy.model import GroupVersionKind, Request
from ctrlpy.model.changes import FieldChange
from ctrlpy.telemetry.logs import log_fields
from ctrlpy.telemetry.tracebacks import SelfExplanatory

_random = random.Random()
"""Our own, because a program may seed the module's."""


class LeadershipLost(Exception, SelfExplanatory):
    """This replica may no longer act as the leader."""


@dataclass(slots=True, frozen=True)
class Echo:
    """A version of an object that a pass has written. Its watch event need not start a pass."""

    uid: str
    resource_version: str
    merge_patch: Mapping[str, Any] | None = None
    """Set if the write had no precondition. The version may then be someone else's."""


@dataclass(slots=True, kw_only=True)
class WriteResult:
    """What one write did. It holds values, also secret ones, so it must not outlive its pass."""

    verb: str
    kind: str
    key: Request
    subresource: str | None = None
    field_manager: str
    changes: Sequence[FieldChange] = ()
    outcome: str = ""
    """Such as "created" or "no change", where `changes` does not say it all."""
    before: Entry | None = None
    after: Entry | None = None
    member: str = ""
    """Where it went, if to a member that is not the cluster of the pass's own object."""

    @property
    def subject(self) -> tuple[str, Request, str]:
        return self.kind, self.key, self.member

    @property
    def raised_generation(self) -> bool:
        return bool(self.before and self.after and self.before.generation != self.after.generation)


@dataclass(slots=True)
class Pass:
    """One run of a reconciler for one key. Inside its `with` block, it is `current_pass`."""

    controller: str
    key: str
    id: str = field(default_factory=lambda: f"{_random.getrandbits(32):08x}")
    echoes: list[Echo] = field(default_factory=list)
    writes: list[WriteResult] = field(default_factory=list)
    children: set[GroupVersionKind] = field(default_factory=set)
    """The kinds that it has applied with its own object as their owner."""
    baseline: Baseline | None = None
    """The reconciled object as it was last saved."""
    outcome: str = "succeeded"
    accepted: str = ""
    """The UID of its object, once the reconciler has accepted that."""
    ended: bool = False
    """A task that the pass started can outlive it, and must not go on adding to it."""
    warned: bool = False
    """Whether it has recorded a Warning Event."""
    log_fields: dict[str, str] = field(init=False)
    _tokens: Any = None

    def __enter__(self) -> Self:
        self.log_fields = {"controller": self.controller, "object": self.key, "pass": self.id}
        self._tokens = current_pass.set(self), log_fields.set(self.log_fields)
        return self

    def __exit__(self, *_: object) -> None:
        self.ended, self.baseline = True, None
        self.writes.clear()
        for token in self._tokens:
            token.var.reset(token)


current_pass: ContextVar[Pass | None] = ContextVar("current_pass", default=None)
write_guard: ContextVar[Callable[[], None] | None] = ContextVar("write_guard", default=None)
"""Called just before each write is sent. It raises once this task may no longer write."""
