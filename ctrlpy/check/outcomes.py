"""The record of one run."""

from collections import defaultdict
from dataclasses import dataclass, field

from ctrlpy.check.cases import Case
from ctrlpy.check.differences import Difference
from ctrlpy.check.messages import Key, Write
from ctrlpy.check.states import State


@dataclass
class Deletion:
    """The state after some of the steps' objects were deleted."""

    state: State
    start: State
    """The state before the first step, to which it should have returned."""
    excused: set[str]
    """The UIDs of the objects that go only later."""
    partial: bool
    """Whether objects that are not Namespaces are still to be deleted. It is then not judged."""


@dataclass
class Outcome:
    """What a case led to. It is judged only later, and again when more is known of correct runs."""

    case: Case
    states: dict[int, State] = field(default_factory=dict)
    """After the start, and after each step at whose end the operator was there."""
    restarts: list[State] = field(default_factory=list)
    drifted: State | None = None
    child: Key | None = None
    deletions: list[Deletion] = field(default_factory=list)
    writes: dict[int, list[Write]] = field(default_factory=lambda: defaultdict(list))
    children: list[Key] = field(default_factory=list)
    """What the operator has made for the steps' objects, and is there after the last step."""
    stage: int = 0
    """How far it came."""
    unsettled: list[Difference] = field(default_factory=list)
    skipped: str = ""
    """Why the disturbance could not be made."""
    undeletable: str = ""
    """Why the server refused the deletion, if it did."""
    reconciled: int = 0
    absent_kinds: list[str] = field(default_factory=list)
    members: dict[str, str] = field(default_factory=dict)
    """The fleet's members at any stage, and why each could last not be used, if it could not."""

    @property
    def struck(self) -> Write | None:
        return next((w for writes in self.writes.values() for w in writes if w.struck), None)
