"""The properties, and the cases that try them: which there are, and in which order they run."""

import enum
import itertools
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ctrlpy.check.errors import CheckError
from ctrlpy.check.messages import Fault

START, DELETION = 0, -1
"""The stages before the first step and after the last. The steps count from 1."""


class Property(enum.Enum):
    """What must hold. The value is its name in waivers and cases."""

    SETTLES = "settles"
    RESTART = "restart"
    CRASH = "crash"
    LOST_ANSWER = "lost-answer"
    HISTORY = "history"
    MISSED_STEPS = "missed-steps"
    DRIFT = "drift"
    CLEAN_UP = "clean-up"

    def __str__(self) -> str:
        return (
            "Clean-up" if self is Property.CLEAN_UP else self.value.replace("-", " ").capitalize()
        )


@dataclass(frozen=True)
class Case:
    """One run of the scenario, with at most one disturbance."""

    property: Property
    stage: int | None = None
    """That of the restart or the fault, or the first during which the operator is away."""
    fault: Fault | None = None
    away_until: int | None = None
    child: tuple[str, int] | None = None
    """The name of the child to delete, and which of those with that name, from 1."""

    def __str__(self) -> str:
        """The name by which it is replayed, which holds nothing that differs between runs."""
        parts: list[object] = [self.property.value]
        if self.stage not in (None, DELETION):
            parts.append(self.stage)
        if self.away_until is not None:
            parts.append("away" if self.away_until == DELETION else self.away_until)
        if self.fault:
            parts += ["before"] * (self.fault.action == "crash-before")
            parts += [self.fault.label, self.fault.nth]
        return ":".join(map(str, [*parts, *(self.child or ())]))


UNDISTURBED = Case(Property.SETTLES)
PLAIN_DELETION = Case(Property.CLEAN_UP)

_NAME = re.compile(
    r"""
      restart:(?P<restart>\d+)
    | missed-steps:(?P<first>\d+):(?P<last>\d+)
    | drift:(?P<child>.+):(?P<which>[1-9]\d*)
    | (?:(?:crash|lost-answer):(?P<stage>\d+)|clean-up)
      (?P<before>:before)?:(?P<label>[^:]+):(?P<nth>[1-9]\d*)
    | clean-up(?P<away>:away)? | history | settles
    """,
    re.VERBOSE,
)


def parse_case(name: str, steps: int) -> Case:
    if not (found := _NAME.fullmatch(name)):
        raise CheckError(f"there is no case {name!r} to replay; copy the name from a finding")
    numbers = {key: int(found[key]) for key in ("restart", "first", "last", "stage") if found[key]}
    if any(n > steps or (n < 1 and key != "stage") for key, n in numbers.items()):
        raise CheckError(f"the case {name} needs other steps; give those of its finding")
    tried = Property(name.partition(":")[0])
    if found["label"]:
        crash: Literal["crash", "crash-before"] = "crash-before" if found["before"] else "crash"
        fault = Fault(
            "lose" if tried is Property.LOST_ANSWER else crash, found["label"], int(found["nth"])
        )
        return Case(tried, numbers.get("stage", DELETION), fault)
    if found["child"]:
        return Case(tried, child=(found["child"], int(found["which"])))
    if found["away"]:
        return Case(tried, DELETION, away_until=DELETION)
    return Case(tried, numbers.get("restart", numbers.get("first")), None, numbers.get("last"))


def all_cases(
    steps: int, writes: Mapping[int, Sequence[str]], children: Sequence[str], *, outside: bool
) -> list[Case]:
    """`writes` has the labels of each stage's writes in an undisturbed run.

    The cluster is the same just before a write as just after the last. A system outside it may
    not be, so with `outside` the operator also dies before each write.
    """
    numbers = range(1, steps + 1)
    cases = [Case(Property.RESTART, step) for step in numbers]
    for stage, labels in writes.items():
        tried = Property.CLEAN_UP if stage == DELETION else Property.CRASH
        for label, nth in _numbered(labels):
            if outside:
                cases.append(Case(tried, stage, Fault("crash-before", label, nth)))
            cases.append(Case(tried, stage, Fault("crash", label, nth)))
            if stage != DELETION:
                cases.append(Case(Property.LOST_ANSWER, stage, Fault("lose", label, nth)))
    for first, last in itertools.combinations_with_replacement(numbers, 2):
        cases.append(Case(Property.MISSED_STEPS, first, away_until=last))
    cases += [Case(Property.HISTORY)] * (steps > 1)
    cases += [Case(Property.DRIFT, child=child) for child in _numbered(sorted(children))]
    cases.append(Case(Property.CLEAN_UP, DELETION, away_until=DELETION))
    return sorted(cases, key=lambda case: list(Property).index(case.property))


def sampling_order(cases: Sequence[Case], seed: int) -> list[Case]:
    """The properties take turns, so that a run which is cut short has tried each of them."""
    groups = [
        sorted(
            (case for case in cases if case.property is tried),
            key=lambda case: random.Random(f"{seed} {case}").random(),
        )
        for tried in Property
    ]
    return [case for turn in itertools.zip_longest(*groups) for case in turn if case]


def _numbered(names: Sequence[str]) -> Iterator[tuple[str, int]]:
    counts: Counter[str] = Counter()
    for name in names:
        counts[name] += 1
        yield name, counts[name]
