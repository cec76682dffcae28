"""Conditions computed from others: the summary of several, and the mirror of another object's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctrlpy.conditions.access import find, items_of, read
from ctrlpy.conditions.dialects import SEVERITIES, Severity, dialect_of
from ctrlpy.conditions.marking import STATUSES, is_valid_reason, mark
from ctrlpy.model import Resource

_OPPOSITE = {"True": "False", "False": "True"}
_SUMMARY_REASONS = {"False": "IssuesReported", "Unknown": "UnknownReported", "True": "InfoReported"}


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """What `mirror` sets while the source has no such condition."""

    status: str
    """Such as "False"."""
    reason: str = ""
    """One CamelCase word. A `Condition` requires it."""
    message: str = ""
    """The details, for people."""
    severity: Severity | None = None
    """For the severity dialect alone, where False defaults to "Error"."""


def _state(item: Any, *, negative: bool = False) -> Fallback:
    status, severity = read(item, "status"), read(item, "severity")
    return Fallback(
        status=_OPPOSITE.get(status, status) if negative else status or "Unknown",
        reason=read(item, "reason") or "",
        message=read(item, "message") or "",
        severity=severity if severity in SEVERITIES else None,
    )


def summarize(
    obj: Resource,
    type: str = "Ready",
    *,
    of: Sequence[str] | None = None,
    negative: Collection[str] = (),
    ignore_missing: Collection[str] = (),
    step_counter: bool = False,
) -> bool:
    """Sets `type` from the conditions listed in `of`, and returns whether that changed it.

    Types in `negative` are good when False. In the severity dialect `of` defaults to all others,
    missing ones are skipped, and `step_counter` makes the message "2 of 3 completed". Elsewhere
    a missing one counts as Unknown unless it is in `ignore_missing`.
    """
    if any(isinstance(types, str) for types in (of, negative, ignore_missing)):
        raise TypeError(f"summary {type} of {obj}: give lists of types, not one string")
    items = items_of(obj)
    has_severity = dialect_of(obj, items).has_severity
    if of is None and has_severity:
        of = sorted({read(item, "type") for item in items} - {type})
    elif not of or type in of:
        raise ValueError(f"summary {type} of {obj}: `of` must list other types, and only others")
    if step_counter and not has_severity:
        raise ValueError(f"summary {type} of {obj}: only the severity dialect has a step counter")
    inputs = {}
    for name in of:
        if (item := find(items, name)) is not None:
            inputs[name] = _state(item, negative=name in negative)
        elif not has_severity and name not in ignore_missing:
            inputs[name] = Fallback(status="Unknown", message="Condition not yet reported")
    if has_severity:
        steps = len(set(of)) if step_counter else None
        return bool(inputs) and _summarize_severity(obj, type, list(inputs.values()), steps)
    if not inputs:
        raise ValueError(f"summary {type} of {obj}: all the conditions to summarize are missing")
    return _summarize_reports(obj, type, inputs)


def _summarize_severity(
    obj: Resource, type: str, inputs: list[Fallback], steps: int | None
) -> bool:
    def rank(state: Fallback) -> int:
        if state.status == "False":
            return SEVERITIES.index(state.severity or "Error")
        # Cluster API lets True outrank Unknown.
        return 3 if state.status == "True" else 4

    worst = min(inputs, key=rank)
    if worst.status == "True":
        return mark(obj, type, "True")
    done = sum(state.status == "True" for state in inputs)
    message = f"{done} of {steps} completed" if steps else worst.message
    severity = worst.severity if worst.status == "False" else None
    return mark(obj, type, worst.status, reason=worst.reason, message=message, severity=severity)


def _summarize_reports(obj: Resource, type: str, inputs: dict[str, Fallback]) -> bool:
    if listed := {name: state for name, state in inputs.items() if state.status != "True"}:
        status = "False" if any(s.status == "False" for s in listed.values()) else "Unknown"
    else:
        status, listed = "True", {name: state for name, state in inputs.items() if state.message}
    lines = [_bullet(name, s.message or s.reason or s.status) for name, s in listed.items()]
    return mark(obj, type, status, reason=_SUMMARY_REASONS[status], message="\n".join(lines))


def _bullet(name: str, text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) < 2 and not text.startswith("* "):
        return f"* {name}: {text.strip()}"
    nested = [f"  {line}" if line.startswith(("* ", " ")) else f"  * {line}" for line in lines]
    return "\n".join([f"* {name}:", *nested])


def mirror(
    obj: Resource,
    type: str,
    *,
    source: Resource | None,
    source_type: str | None = None,
    fallback: Fallback | None = None,
) -> bool:
    """Copies a condition of `source` to `obj` as `type`, and returns whether that changed it.

    `source_type` defaults to "Ready" in the severity dialect, and to `type` elsewhere. While the
    source or its condition is absent, `fallback` is set. Without one, the severity dialect sets
    nothing, and the others Unknown.
    """
    dialect = dialect_of(obj, items_of(obj))
    source_type = source_type or ("Ready" if dialect.has_severity else type)
    item = None if source is None else find(items_of(source), source_type)
    if item is None:
        if fallback is None and dialect.has_severity:
            return False
        absent = f"Condition {source_type} not yet reported"
        state = fallback or Fallback(status="Unknown", reason="NotYetReported", message=absent)
        status, reason, severity = state.status, state.reason, state.severity
    else:
        state = _state(item)
        status, reason = state.status, state.reason
        severity = state.severity if dialect.has_severity else None
        if dialect.strict:
            # The source may speak a laxer dialect, and what it says must not fail our pass.
            status = status if status in STATUSES else "Unknown"
            reason = reason if is_valid_reason(reason) else "NoReasonReported"
    time = read(item, "last_transition_time")
    return mark(
        obj,
        type,
        status,
        reason=reason,
        message=state.message,
        severity=severity,
        last_transition_time=datetime.fromisoformat(time) if isinstance(time, str) else time,
    )
