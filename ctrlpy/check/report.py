"""The result of a check in words. Each finding is a short story."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ctrlpy.check.bench import Order
from ctrlpy.check.cases import DELETION, START, Case, Property
from ctrlpy.check.defaults import SEED, TIMEOUT
from ctrlpy.check.differences import Difference, field_name
from ctrlpy.check.messages import Key
from ctrlpy.check.outcomes import Outcome
from ctrlpy.check.secrecy import Secrecy
from ctrlpy.check.verdicts import Finding
from ctrlpy.model.changes import Path

_MOST_DIFFERENCES = 8
_MOST_VALUES = 4
_WIDEST_VALUE = 70
_WIDEST_MESSAGE = 600


@dataclass
class Report:
    """`str` gives the text."""

    order: Order
    secrecy: Secrecy
    findings: list[Finding] = field(default_factory=list)
    tried: list[Outcome] = field(default_factory=list)
    left_out: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def __str__(self) -> str:
        lines = [line for each in self.findings for line in (*self._story(each), "")]
        lines += self.remarks()
        count, cases = len(self.findings), sum(not each.skipped for each in self.tried) + 1
        lines.append(
            f"{count or 'No'} finding{'s' * (count != 1)} in {cases} case{'s' * (cases != 1)} "
            f"({self.seconds:.0f} s)."
        )
        # The text of an object must not move the cursor.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)

    def remarks(self) -> list[str]:
        """What was not checked."""
        lines = [self.secrecy.scrub(note) for note in self.notes]
        for reason in dict.fromkeys(each.skipped for each in self.tried if each.skipped):
            names = ", ".join(str(each.case) for each in self.tried if each.skipped == reason)
            lines.append(f"Not tried: {names} ({self.secrecy.scrub(reason)}).")
        if self.left_out:
            left = Counter(case.property for case in self.left_out)
            total = left + Counter(outcome.case.property for outcome in self.tried)
            counts = ", ".join(f"{left[each]} of {total[each]} for {each}" for each in left)
            lines.append(
                f"The budget of {self.order.budget:g} s left out these cases: {counts}. "
                f"A seed other than {self.order.seed} picks others."
            )
        return lines

    def _story(self, finding: Finding) -> Iterator[str]:
        yield f"{finding.case.property}: {self._disturbance(finding)}"
        if write := finding.outcome.struck:
            yield f"    {write.action}" + f" ({write.place})" * bool(write.place)
        yield f"  {self._moment(finding)}:"
        for difference in finding.differences[:_MOST_DIFFERENCES]:
            yield from (
                f"    {line}" for line in self._words(difference, finding.case).splitlines()
            )
        if (more := len(finding.differences) - _MOST_DIFFERENCES) > 0:
            yield f"    and {more} more"
        if count := len(finding.alike):
            yield f"  {count} other case{'s end' if count > 1 else ' ends'} the same way."
        yield f"  Replay: {self._replay(finding.case)}"

    def _disturbance(self, finding: Finding) -> str:
        case = finding.case
        stage = "" if case.stage is None else self._stage(case.stage)
        if case.fault:
            return (
                f"during {stage}, "
                + {
                    "crash": "the operator died just after this write:",
                    "crash-before": "the operator died just before this write:",
                    "lose": "this write landed, but failed for the operator:",
                }[case.fault.action]
            )
        if case.child and not finding.outcome.child:
            return "nothing was disturbed yet."
        if case.away_until is not None:
            until = f" to {self._stage(case.away_until)}" * (case.away_until != case.stage)
            return f"the operator was away {'from' if until else 'during'} {stage}{until}."
        return {
            Property.RESTART: f"the operator was restarted after {stage} had settled.",
            Property.HISTORY: "only the final state was applied, without the steps before it.",
            Property.DRIFT: f"{finding.outcome.child} was deleted after the last step.",
        }.get(case.property, "nothing was disturbed.")

    def _moment(self, finding: Finding) -> str:
        case = finding.case
        if case.property is Property.HISTORY and finding.stage != DELETION:
            return "Afterwards"
        if finding.stage != DELETION and (
            finding.outcome.child
            or (case.property, case.stage) == (Property.RESTART, finding.stage)
        ):
            return "Afterwards"
        return f"After {self._stage(finding.stage)}"

    def _stage(self, stage: int) -> str:
        if stage in (START, DELETION):
            return "the start" if stage == START else "the deletion"
        return f"step {stage} ({self.order.steps[stage - 1]})"

    def _words(self, difference: Difference, case: Case) -> str:
        shown = [
            [self.secrecy.show(difference.subject, difference.path, each) for each in side]
            for side in difference.values
        ]
        widest = _WIDEST_VALUE if difference.path else _WIDEST_MESSAGE
        values = [_listed(side, widest) for side in _from_where_they_differ(shown, widest)]
        history = case.property is Property.HISTORY
        usually = "after all the steps" if history else "in an undisturbed run"
        wording = difference.wording.format(*values, usually=usually)
        if len(shown) == 2 and shown[0] == shown[1]:  # They differ only in what is hidden.
            wording = (
                "has changed"
                if wording.startswith("changed")
                else f"has another value than {usually}"
            )
        words = [_place(difference.subject, difference.path), wording]
        words += [_place(*difference.other)] if difference.other else []
        words += [f"({difference.place})"] if difference.place else []
        return " ".join(filter(None, words))

    def _replay(self, case: Case) -> str:
        order = self.order
        if order.outside is not None:
            return f"add replay={str(case)!r} to the call of check_operator"
        words = ["ctrlpy", "check", order.target, *order.steps, "--replay", str(case)]
        words += [word for waiver in order.waive for word in ("--waive", waiver)]
        words += ["--seed", str(order.seed)] * (order.seed != SEED)
        words += ["--timeout", f"{order.timeout:g}"] * (order.timeout != TIMEOUT)
        return shlex.join([*words, "--", *order.flags] if order.flags else words)


def _from_where_they_differ(sides: list[list[str]], widest: int) -> list[list[str]]:
    """Two long values, such as two versions of a file, often begin the same."""
    texts = [text for side in sides for text in side]
    if len(texts) < 2 or max(map(len, texts)) <= widest:
        return sides
    start = len(os.path.commonprefix(texts)) - widest // 2  # noqa: RUF071
    return [[f"…{text[start:]}" for text in side] for side in sides] if start > 0 else sides


def _listed(texts: Sequence[str], widest: int) -> str:
    cut = [text[:widest] + "…" * (len(text) > widest) for text in texts[:_MOST_VALUES]]
    return ", ".join(cut + ["…"] * (len(texts) > _MOST_VALUES)) or "nothing"


def _place(subject: Key, path: Path) -> str:
    return f"{subject}: {field_name(path)}" if path else str(subject)
