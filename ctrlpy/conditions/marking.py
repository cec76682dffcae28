"""Setting a condition. What is already so stays untouched, so that a pass writes nothing."""

import re
from datetime import UTC, datetime
from typing import Any

from ctrlpy.conditions.access import find, items_of, read, status_of, store
from ctrlpy.conditions.dialects import SEVERITIES, Dialect, Severity, dialect_of
from ctrlpy.model import Resource
from ctrlpy.model.base import wire_name
from ctrlpy.model.encoding import encode_value

STATUSES = ("True", "False", "Unknown")

_REASON = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,1022}[A-Za-z0-9_])?")
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_TYPE = re.compile(rf"({_LABEL}(\.{_LABEL})*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]")
_RANKS = {"Available": -2, "Ready": -1, "Paused": 1, "Deleting": 2}
_SEVERITY_RANKS = {"Ready": -1}
_CUT = "..."


def mark_true(obj: Resource, type: str, *, reason: str = "", message: str = "") -> bool:
    """Sets a condition to True, and returns whether that changed it.

    In the severity dialect, a true condition keeps no reason or message.
    """
    if dialect_of(obj, items_of(obj)).has_severity:
        reason = message = ""
    return mark(obj, type, "True", reason=reason, message=message)


def mark_false(
    obj: Resource,
    type: str,
    *,
    reason: str = "",
    message: str = "",
    severity: Severity | None = None,
) -> bool:
    """Sets a condition to False, and returns whether that changed it.

    `severity` is for the severity dialect alone, where it defaults to "Error".
    """
    return mark(obj, type, "False", reason=reason, message=message, severity=severity)


def mark_unknown(obj: Resource, type: str, *, reason: str = "", message: str = "") -> bool:
    """Sets a condition to Unknown, and returns whether that changed it."""
    return mark(obj, type, "Unknown", reason=reason, message=message)


def mark(
    obj: Resource,
    type: str,
    status: str,
    *,
    reason: str = "",
    message: str = "",
    severity: Severity | None = None,
    last_transition_time: datetime | None = None,
    **fields: Any,
) -> bool:
    """Sets a condition to any status, and returns whether that changed it.

    `fields` are further attributes of the condition's model; those not named keep their values.
    `last_transition_time` replaces the present time, if the condition is new or in transition.
    """
    items = items_of(obj)
    dialect = dialect_of(obj, items, severity=severity is not None)
    if not isinstance(status, str) or not isinstance(message, str):
        raise TypeError(f'condition {type} of {obj}: status and message are strings, like "True"')
    wanted: dict[str, Any] = {"type": type, "status": status}
    if reason or "reason" in dialect.fields:
        wanted["reason"] = reason
    if message or "message" in dialect.fields:
        wanted["message"] = _cut(message, dialect.max_message)
    if severity or dialect.has_severity:
        wanted["severity"] = severity or ("Error" if status == "False" else "")
    if "observed_generation" in dialect.fields and obj.metadata.generation is not None:
        wanted["observed_generation"] = obj.metadata.generation
    wanted.update(fields)

    old = find(items, type)
    changed = [name for name, value in wanted.items() if _differs(read(old, name), value)]
    if changed or old is None:
        if problem := _problem(dialect, wanted):
            raise ValueError(f"condition {type!r} of {obj}: {problem}")
        new = _build(dialect, old, wanted, changed, last_transition_time)
        store(obj, dialect, _placed(dialect, items, old, new))
    if type == "Ready":
        _stamp_generation(obj)
    return bool(changed)


def is_valid_reason(reason: str) -> bool:
    return _REASON.fullmatch(reason) is not None


def _differs(old: Any, new: Any) -> bool:
    if old == new or (old is None and new == ""):
        return False
    return bool(encode_value(old) != encode_value(new))


def _cut(message: str, limit: int) -> str:
    if len(message) <= limit and message.isascii():
        return message
    # The server counts bytes for built-in kinds. Encoding also rids the text of lone surrogates.
    data = message.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    return data[: limit - len(_CUT)].decode(errors="ignore") + _CUT


def _problem(dialect: Dialect, wanted: dict[str, Any]) -> str | None:
    if dialect.item and (unknown := sorted(wanted.keys() - dialect.fields.keys())):
        return f"{dialect.item.__name__} has no field {unknown[0]!r}"
    if not wanted["type"] or not wanted["status"]:
        return "type and status must not be empty"
    if wanted.get("severity") and wanted["severity"] not in SEVERITIES:
        return f"the severity must be one of {', '.join(SEVERITIES)}"
    if not dialect.strict:
        return None
    if len(wanted["type"]) > 316 or not _TYPE.fullmatch(wanted["type"]):
        return "the type must be a name like 'Ready' or 'example.com/Ready'"
    if wanted["status"] not in STATUSES:
        return f"the status must be one of {', '.join(STATUSES)}"
    if not is_valid_reason(wanted["reason"]):
        return "it needs a reason of one CamelCase word, like reason='Synced'; prose is a message"
    return None


def _build(
    dialect: Dialect, old: Any, wanted: dict[str, Any], changed: list[str], at: datetime | None
) -> Any:
    now = datetime.now(UTC).replace(microsecond=0)
    values = dict(wanted)
    moved = "status" in changed or not read(old, "last_transition_time")
    if dialect.has_severity and old is not None:
        moved, at = moved or not {"severity", "reason", "message"}.isdisjoint(changed), None
    if moved and "last_transition_time" in dialect.fields:
        values["last_transition_time"] = (at or now).astimezone(UTC).replace(microsecond=0)
    if "last_update_time" in dialect.fields:
        values.setdefault("last_update_time", now)
    data = encode_value(old) or {}
    for name, value in values.items():
        wire = dialect.fields.get(name) or wire_name(name)
        if value is None or (value == "" and name not in dialect.required):
            data.pop(wire, None)
        else:
            data[wire] = encode_value(value)
    return dialect.item.from_dict(data) if dialect.item else data


def _placed(dialect: Dialect, items: list[Any], old: Any, new: Any) -> list[Any]:
    """A new condition goes before the first that sorts after it; the others keep their order."""
    if old is not None:
        items[:] = [new if item is old else item for item in items]
        return items
    ranks = _SEVERITY_RANKS if dialect.has_severity else _RANKS

    def order(item: Any) -> tuple[int, str]:
        type = str(read(item, "type"))
        return ranks.get(type, 0), type

    later = (index for index, item in enumerate(items) if order(item) > order(new))
    items.insert(next(later, len(items)), new)
    return items


def _stamp_generation(obj: Resource) -> None:
    status, generation = status_of(obj), obj.metadata.generation
    if generation is None:
        return
    if isinstance(status, dict):
        if "observedGeneration" in status:
            status["observedGeneration"] = generation
    elif status.__dict__.get("observed_generation", generation) != generation:
        status.observed_generation = generation
