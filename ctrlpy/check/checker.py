"""A whole check: the undisturbed runs, then the cases for as long as the budget lasts."""

import functools
import operator
import time
from collections import Counter
from collections.abc import Callable, Mapping

from ctrlpy.check.bench import Bench, Order, open_bench
from ctrlpy.check.cases import (
    DELETION,
    PLAIN_DELETION,
    UNDISTURBED,
    Case,
    Property,
    all_cases,
    parse_case,
    sampling_order,
)
from ctrlpy.check.differences import Difference
from ctrlpy.check.errors import CheckError
from ctrlpy.check.outcomes import Outcome
from ctrlpy.check.processes import Exited
from ctrlpy.check.report import Report
from ctrlpy.check.runs import Run, StepRefused, child_name
from ctrlpy.check.secrecy import Secrecy
from ctrlpy.check.steps import load_steps
from ctrlpy.check.verdicts import Finding, Judge, merged
from ctrlpy.check.waivers import Waivers
from ctrlpy.rest import ApiError
from ctrlpy.sandbox import SandboxError

Progress = Callable[[int, int], None]
"""Is told how many cases are done, and how many there are."""

_MOST_REFERENCES = 6


async def check(order: Order, progress: Progress = lambda _done, _all: None) -> Report:
    """Raises `CheckError` if the operator cannot be checked."""
    began = time.monotonic()
    if not (order.budget > 0 and order.timeout > 0):
        raise CheckError("the budget and the timeout are seconds, and must be above zero")
    steps, waivers, secrecy = load_steps(order.steps), Waivers(order.waive), Secrecy()
    replayed = None if order.replay is None else parse_case(order.replay, len(steps))
    for secret in (obj for step in steps for obj in step.objects if obj.kind == "Secret"):
        if isinstance(values := secret.get("stringData"), dict):
            for value in values.values():
                secrecy.learn(str(value))
    report, failure = Report(order, secrecy), None
    try:
        async with open_bench(order, steps, waivers, secrecy) as bench:
            await _Checker(bench, waivers, report).run(replayed, progress)
    except* (CheckError, StepRefused, Exited, SandboxError, ApiError) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        lead = f"{order.target} exits at its start:\n" * isinstance(error, Exited)
        failure = CheckError(secrecy.scrub(f"{lead}{error}".strip()))
        failure.__cause__ = error.__cause__
    if failure:
        raise failure
    report.seconds = time.monotonic() - began
    return report


class _Checker:
    """Fills in the report."""

    def __init__(self, bench: Bench, waivers: Waivers, report: Report) -> None:
        self._bench, self._waivers, self._report = bench, waivers, report
        self._given = str([obj.to_dict() for step in bench.steps for obj in step.objects])
        self._judge = Judge([], waivers, self._given)
        self._undisturbed_runs = 0

    async def run(self, replayed: Case | None, progress: Progress) -> None:
        report = self._report
        for _ in range(2):
            if (outcome := await self._add_reference()).unsettled:
                self._give_up(outcome)
                return
            if self._bench.settling.learning:
                self._bench.settling.learning = False
                self._require_meaningful(outcome)
        if replayed:
            cases = [] if replayed in (UNDISTURBED, PLAIN_DELETION) else [replayed]
        else:
            cases = [case for case in self._cases() if not self._waivers.cover(case.property)]
        outcomes = await self._try(cases, progress)
        report.tried = [outcomes[case] for case in cases if case in outcomes]
        report.left_out = [case for case in cases if case not in outcomes]
        found = [
            *self._judge.of_references(),
            *filter(None, map(self._judge.of_case, report.tried)),
        ]
        report.findings = merged(each for each in found if replayed in (None, each.case))
        if replayed and report.tried and report.tried[0].skipped:
            raise CheckError(f"{replayed} could not be replayed: {report.tried[0].skipped}")

    async def _try(self, cases: list[Case], progress: Progress) -> dict[Case, Outcome]:
        order, outcomes = self._report.order, dict[Case, Outcome]()
        deadline = time.monotonic() + order.budget
        ways: set[frozenset[Difference]] = set()
        progress(0, len(cases))
        for case in sampling_order(cases, order.seed):
            try:
                outcomes[case] = await Run(self._bench, self._judge, case).play()
            except StepRefused as error:
                outcomes[case] = Outcome(case, skipped=str(error))
            progress(len(outcomes), len(cases))
            if finding := self._judge.of_case(outcomes[case]):
                # Two runs can agree by chance, so each new difference is tried against more.
                ways.add(frozenset(finding.differences))
                while self._undisturbed_runs < min(3 + len(ways), _MOST_REFERENCES):
                    await self._add_reference()
            if time.monotonic() > deadline:
                break
        return outcomes

    async def _add_reference(self) -> Outcome:
        outcome = await Run(self._bench, self._judge, UNDISTURBED, self._undisturbed_runs).play()
        self._undisturbed_runs += 1
        if not outcome.unsettled:
            self._judge = Judge([*self._judge.references, outcome], self._waivers, self._given)
        return outcome

    def _give_up(self, outcome: Outcome) -> None:
        case = PLAIN_DELETION if outcome.stage == DELETION else UNDISTURBED
        if self._waivers.cover(case.property):
            raise CheckError(
                "the operator does not settle, so there is no end state to compare; "
                "waive the fields that keep changing, and not the whole property"
            )
        self._report.findings = [Finding(case, outcome, outcome.stage, outcome.unsettled)]
        self._report.notes.append("Nothing else was tried, since that needs a run that settles.")

    def _require_meaningful(self, outcome: Outcome) -> None:
        """A check in which the operator has nothing to do would pass whatever its bugs."""
        started = self._bench.started
        kinds = {kind for _, kind in self._bench.cluster.observer.resources}
        kinds |= {key.kind for state in outcome.states.values() for key in state.objects}
        self._waivers.require_known(kinds)
        if started.has_fleet:
            self._require_members(outcome.members)
        if outcome.undeletable:
            self._report.notes.append(f"Clean-up was not checked. Refused: {outcome.undeletable}")
        absent = ", ".join(sorted(set(outcome.absent_kinds)))
        if absent:
            self._report.notes.append(f"A controller never ran, because it waits for {absent}.")
        if absent and not any(outcome.writes.values()):
            raise CheckError(f"the operator waits for {absent}; put that CRD into the first step")
        if not (outcome.reconciled or started.has_webhooks or any(outcome.writes.values())):
            wanted = ", ".join(sorted({kind for _, kind in started.reconciled.values()}))
            raise CheckError(
                f"the steps hold nothing that the operator reconciles ({wanted or 'no kind'}); "
                "check their kinds, labels and namespaces"
            )

    def _require_members(self, members: Mapping[str, str]) -> None:
        if all(members.values()):
            advice = "put the kubeconfig of a second sandbox into a member's Secret in a step"
            raise CheckError(
                f"the operator has no member to act on: {'; '.join(members.values()) or advice}"
            )
        if self._bench.outside is None:
            self._report.notes.append(
                "The members were neither reset nor compared. For that, pass `outside` to "
                "check_operator."
            )

    def _cases(self) -> list[Case]:
        first = self._judge.references[0]
        writes = {}
        for stage in sorted(first.writes):
            # A write that depends on timing is tried only as often as every run has made it.
            runs = (Counter(w.label for w in run.writes[stage]) for run in self._judge.references)
            writes[stage] = list(functools.reduce(operator.and_, runs).elements())
        children = [
            child_name(self._judge, key)
            for key in first.children
            if not self._waivers.cover(Property.DRIFT, key)
        ]
        outside = self._bench.outside is not None
        return all_cases(len(self._bench.steps), writes, children, outside=outside)
