"""Whether a server-side apply would change nothing, judged without asking the server.

Values cannot simply be compared, since the server defaults and normalises them. But whoever
changes or removes a field takes it out of our entry in `managedFields`. So if we last applied this
same configuration, and our entry still lists every field of it, nothing has drifted.
"""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from ctrlpy.client.applying.fieldsets import (
    Fields,
    contains,
    fields_of,
    has_parts,
    identifies,
    items,
    split_entries,
)

_IDENTITY = ("name", "namespace", "uid", "resourceVersion")
_SCALARS = (str, int, bool)
_ANNOTATION_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


@functools.lru_cache(maxsize=256)
def digest_annotation(field_manager: str) -> str:
    """Each field manager has its own, or two that share an object would take turns for ever."""
    if not _ANNOTATION_NAME.fullmatch(field_manager):
        field_manager = hashlib.sha256(field_manager.encode()).hexdigest()[:32]
    return f"applied.ctrlpy/{field_manager}"


def digest(wanted: Mapping[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(wanted, order="sorted")).hexdigest()[:32]


def agrees(
    wanted: Mapping[str, Any],
    live: Mapping[str, Any],
    *,
    field_manager: str,
    subresource: str | None,
    digested: bool,
) -> bool:
    """`digested` says that `wanted` carries its digest. If not, values are compared directly."""
    entry, entries = split_entries(live, field_manager, subresource)
    ours, others = fields_of(entry), list(map(fields_of, entries))
    content = {key: value for key, value in wanted.items() if key not in ("apiVersion", "kind")}
    content["metadata"] = {k: v for k, v in wanted["metadata"].items() if k not in _IDENTITY}
    if digested:
        name = digest_annotation(field_manager)
        applied = (live["metadata"].get("annotations") or {}).get(name)
        if applied != content["metadata"]["annotations"][name]:
            return False
    elif not contains(live, content) or (ours and _any_dropped(content, live, ours, others)):
        return False
    return _owned_fields(content, live, ours, others)


def _holds(
    key: str, wanted: Any, holder: Mapping[str, Any], ours: Fields, others: Sequence[Fields]
) -> bool:
    """Whether the field `key` is still ours, with everything inside it."""
    step, live = f"f:{key}", holder.get(key)
    theirs = [fields[step] for fields in others if step in fields]
    if step in ours:
        return _owned(wanted, live, ours[step], theirs)
    # The server may record no owner for a field without content.
    if isinstance(wanted, dict):
        inside = isinstance(live, dict) and _owned_fields(wanted, live, {}, theirs)
        return inside or (live is None and wanted != {} and _is_hollow(wanted))
    return wanted is None or (wanted == [] and (not live or any(theirs)))


def _owned(wanted: Any, live: Any, ours: Fields, others: Sequence[Fields]) -> bool:
    if not wanted or not isinstance(wanted, dict | list):
        return True
    if not has_parts(ours):
        # Either we own it whole, or it is owned in parts and we have lost them all.
        if any(map(has_parts, others)):
            return False
        if isinstance(wanted, list):
            return bool(live)
        # In a value that is owned whole, the server may leave out the zero fields.
        present = wanted.keys() & live if isinstance(live, dict) else set()
        return bool(present) and all(key in present for key, value in wanted.items() if value)
    if isinstance(wanted, dict):
        return _owned_fields(wanted, live if isinstance(live, dict) else {}, ours, others)
    stored = live if isinstance(live, list) else []
    # The item that spells out all its keys goes first, or one that leaves some to the server's
    # defaults could be taken for it.
    unclaimed = dict(items(ours))
    if len(wanted) > 1:
        wanted = sorted(wanted, key=lambda item: not _spells_out(item, unclaimed.values()))
    return all(_claim_item(item, unclaimed, stored, ours, others) for item in wanted)


def _owned_fields(
    wanted: Mapping[str, Any], live: Mapping[str, Any], ours: Fields, others: Sequence[Fields]
) -> bool:
    for key, value in wanted.items():
        # Most fields are plain values, and it is enough that our entry lists them.
        listed = type(value) in _SCALARS and f"f:{key}" in ours
        if not (listed or _holds(key, value, live, ours, others)):
            return False
    return True


def _spells_out(item: Any, identities: Iterable[Any]) -> bool:
    return any(contains(item, identity) for identity in identities)


def _claim_item(
    wanted: Any, unclaimed: dict[str, Any], live: list[Any], ours: Fields, others: Sequence[Fields]
) -> bool:
    for step, identity in unclaimed.items():
        if not identifies(identity, wanted):
            continue
        stored = next((item for item in live if contains(item, identity)), None)
        theirs = [fields[step] for fields in others if step in fields]
        if step.startswith("v:") or _owned(wanted, stored, ours[step], theirs):
            del unclaimed[step]
            return True
    return False


def _is_hollow(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(map(_is_hollow, value.values()))
    return value is None or value == []


def _any_dropped(wanted: Any, live: Any, ours: Fields, others: Sequence[Fields]) -> bool:
    """Whether something that we own is no longer wanted."""
    if not ours:
        owned_whole = not any(map(has_parts, others))
        return owned_whole and not _exactly(live, wanted)

    def inside(step: str, part: Any, stored: Any) -> bool:
        theirs = [fields[step] for fields in others if step in fields]
        return _any_dropped(part, stored, ours[step], theirs)

    if isinstance(wanted, list):
        for step, key in items(ours):
            stored = next((item for item in live or () if contains(item, key)), None)
            if all(inside(step, item, stored) for item in wanted if identifies(key, item)):
                return True
        return False
    return any(
        not (isinstance(wanted, dict) and step[2:] in wanted)
        or inside(step, wanted[step[2:]], (live or {}).get(step[2:]))
        for step in ours
        if step.startswith("f:")
    )


def _exactly(live: Any, wanted: Any) -> bool:
    """An apply replaces a value that is owned whole, so its order and every extra count."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(_exactly(live.get(key), wanted.get(key)) for key in live.keys() | wanted.keys())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(_exactly, live, wanted))
    return contains(live, wanted)
