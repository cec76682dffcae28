"""Judging a run by what the undisturbed ones have shown."""

import functools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ctrlpy.check.cases import DELETION, PLAIN_DELETION, START, UNDISTURBED, Case, Property
from ctrlpy.check.differences import (
    FAILING,
    HELD,
    Difference,
    failing,
    field_name,
    left_behind,
    since_restart,
)
from ctrlpy.check.expectations import Expectation
from ctrlpy.check.messages import Key
from ctrlpy.check.names import Names
from ctrlpy.check.outcomes import Deletion, Outcome
from ctrlpy.check.states import State
from ctrlpy.check.waivers import Waivers


@dataclass
class Finding:
    """A case that broke its property."""

    case: Case
    outcome: Outcome
    stage: int
    """After which the differences showed."""
    differences: Sequence[Difference]
    alike: list[Case] = field(default_factory=list)
    """Further cases of the property that led to the same differences."""


class Judge:
    """`references` are undisturbed runs that went to the end. States need two to be compared."""

    def __init__(self, references: Sequence[Outcome], waivers: Waivers, given: str) -> None:
        self.references, self._waivers = references, waivers
        self.names = Names([list(run.states.values()) for run in references])
        self._expected = {
            stage: Expectation([run.states[stage] for run in references], self.names, given)
            for stage in (references[0].states if len(references) > 1 else ())
        }
        self._last = max(self._expected, default=START)
        self._usual_leftovers = [
            functools.reduce(operator.or_, (Counter(self._leftovers(each)) for each in wave))
            for wave in zip(*(run.deletions for run in references), strict=False)
        ]

    def is_expected(self, tried: Property, stage: int, state: State) -> bool:
        expected = self._expected.get(stage)
        return expected is not None and not self._unwaived(expected.differences(state), tried)

    def after_drift(self, child: Key, state: State) -> list[Difference]:
        """The child must be back as it was. Its owner may well have noted that it was away."""
        expected, subject = self._expected[self._last], self.names.general(child)
        found = expected.differences(state)
        usual = self.references[0].states[self._last]
        counts = [Counter(key.kind for key in each.objects) for each in (usual, state)]
        return [
            each
            for each in self._unwaived(found, Property.DRIFT)
            if each.other
            or each.wording == FAILING
            or (each.subject == subject and each.path and each.path[0] != "status")
            or (not each.path and counts[0][each.subject.kind] != counts[1][each.subject.kind])
        ]

    def after_deletion(self, wave: int, deletion: Deletion) -> list[Difference]:
        """What is left, and is not left by an undisturbed run too."""
        usual = self._usual_leftovers[wave] if wave < len(self._usual_leftovers) else Counter()
        return list((Counter(self._leftovers(deletion)) - usual).elements())

    def of_references(self) -> Iterator[Finding]:
        first = self.references[0]
        for stage, state in first.states.items():
            # Before the last step, a correct operator may be waiting for what a later one brings.
            failures = [
                failing(each, self.names.general(each.key))
                for each in state.failures
                if stage == max(first.states) or not each.waiting
            ]
            if found := self._unwaived(failures, Property.SETTLES):
                yield Finding(UNDISTURBED, first, stage, found)
                break
        for run in self.references:
            for deletion in (each for each in run.deletions if not each.partial):
                if found := self._unwaived(self._leftovers(deletion), Property.CLEAN_UP):
                    yield Finding(PLAIN_DELETION, run, DELETION, found)
                    return

    def of_case(self, outcome: Outcome) -> Finding | None:
        for stage, differences in () if outcome.skipped else self._differences(outcome):
            found = self._unwaived(differences, outcome.case.property)
            if found := self._unwaived(found, Property.CLEAN_UP) if stage == DELETION else found:
                return Finding(outcome.case, outcome, stage, found)
        return None

    def _differences(self, outcome: Outcome) -> Iterator[tuple[int, Iterable[Difference]]]:
        case = outcome.case
        first = {None: self._last, DELETION: self._last + 1}.get(case.stage, case.stage or START)
        for stage, state in outcome.states.items():
            if case.property is Property.RESTART and stage == case.stage:
                for restarted in outcome.restarts:
                    yield stage, since_restart(state, restarted, self.names.general)
            elif stage >= first and not case.child:
                yield stage, self._expected[stage].differences(state)
        if outcome.child and outcome.drifted:
            yield self._last, self.after_drift(outcome.child, outcome.drifted)
        for wave, deletion in enumerate(outcome.deletions):
            if not deletion.partial:
                yield DELETION, self.after_deletion(wave, deletion)
        yield outcome.stage, outcome.unsettled

    def _leftovers(self, deletion: Deletion) -> list[Difference]:
        found = left_behind(deletion.start, deletion.state, deletion.excused, self.names.general)
        return [each for each in found if each.wording == HELD or not deletion.partial]

    def _unwaived(self, differences: Iterable[Difference], tried: Property) -> list[Difference]:
        return [
            each
            for each in dict.fromkeys(differences)
            if not any(
                self._waivers.cover(tried, key, field_name(path))
                for key, path in filter(None, [(each.subject, each.path), each.other])
            )
        ]


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for all the cases of a property that went wrong in the same way."""
    first: dict[tuple[Property, frozenset[Difference]], Finding] = {}
    stale: set[Difference] = set()
    for finding in sorted(findings, key=lambda each: list(Property).index(each.case.property)):
        tried, differences = finding.case.property, frozenset(finding.differences)
        if tried is Property.HISTORY:
            stale |= differences
        # What an earlier step has left over is not expected to come back.
        elif tried is Property.DRIFT and differences <= stale:
            continue
        if (kept := first.setdefault((tried, differences), finding)) is not finding:
            kept.alike.append(finding.case)
    return list(first.values())
