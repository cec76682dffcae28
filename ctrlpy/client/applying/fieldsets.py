"""The server's FieldsV1 trees, which say who has set what, and walking an object along one."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from ctrlpy.model.mergepatch import same

Document = dict[str, Any]
"""An object in its wire form."""
Fields = Mapping[str, Any]
"""Each key is a step: `f:` and a field, `k:` and an item's keys, `v:` and an item, or `.`."""

_ITSELF: Fields = {".": {}}
"""What a leaf means: the value is owned, but none of the parts that it may have."""


class Pair(NamedTuple):
    """A field or list item as it is stored and as it is wanted. None stands for absent."""

    step: str
    live: Any
    wanted: Any


def union(trees: Iterable[Fields]) -> Fields:
    result: dict[str, Any] = {}
    for tree in trees:
        for step, inner in tree.items():
            if result.setdefault(step, inner) != inner:
                result[step] = union([result[step] or _ITSELF, inner or _ITSELF])
    return result


def difference(tree: Fields, other: Fields) -> Fields:
    result = {}
    for step, inner in tree.items():
        if step not in other:
            result[step] = inner
        elif inner != other[step] and (
            rest := difference(inner or _ITSELF, other[step] or _ITSELF)
        ):
            result[step] = {} if rest == _ITSELF else rest
    return result


def outside(tree: Fields, branches: Fields) -> Fields:
    """A leaf of `branches` stands for all that is inside it."""
    result = {}
    for step, inner in tree.items():
        if step not in branches:
            result[step] = inner
        elif branches[step] and (rest := outside(inner, branches[step])):
            result[step] = rest
    return result


def has_parts(fields: Fields) -> bool:
    """If not, the value is owned whole."""
    return bool(fields.keys() - {"."})


def parts(live: Any, wanted: Any, fields: Fields) -> list[Pair]:
    """Pairs up two mappings, or two lists by the keys in `fields`. An unkeyed item has no step."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return [Pair(f"f:{key}", live.get(key), wanted.get(key)) for key in live | wanted]
    if not (isinstance(live, list) and isinstance(wanted, list)):
        return []
    keys, unpaired, paired = dict(items(fields)), list(wanted), []
    for stored in live:
        step = next((step for step, key in keys.items() if contains(stored, key)), "")
        key = keys.get(step, stored)
        # An item that spells out all its keys goes before one that leaves some to the defaults.
        matches = [item for item in unpaired if contains(item, key)]
        matches += [item for item in unpaired if step and identifies(key, item)]
        if matches:
            unpaired.remove(matches[0])
        paired.append(Pair(step, stored, matches[0] if matches else None))
    return [*paired, *(Pair("", None, item) for item in unpaired)]


def applied(fields: Fields, live: Any, wanted: Any) -> Fields:
    """Those of `fields` that `wanted` sets."""
    result: dict[str, Any] = {}
    for step, stored, mine in parts(live, wanted, fields):
        if step not in fields or mine is None:
            continue
        if not has_parts(fields[step]):
            result[step] = fields[step]
        elif inner := applied(fields[step], stored, mine):
            is_item = step.startswith("k:") and "." in fields[step]
            result[step] = {**_ITSELF, **inner} if is_item else inner
    return result


def dropped(fields: Fields, live: Any, wanted: Any) -> Fields:
    """Those of `fields` that `wanted` leaves out."""
    result = {}
    for step, stored, mine in parts(live, wanted, fields):
        if step in fields and mine is None:
            result[step] = fields[step]
        elif step in fields and (inner := dropped(fields[step], stored, mine)):
            result[step] = inner
    return result


def items(fields: Fields) -> Iterator[tuple[str, Any]]:
    """The step and the identity of each list item."""
    for step in fields:
        if step.startswith(("k:", "v:")):
            yield step, msgspec.json.decode(step[2:])


def identifies(identity: Any, item: Any) -> bool:
    if isinstance(identity, dict) and isinstance(item, dict):
        # A key that the item leaves out, such as a port's protocol, was defaulted.
        return all(item.get(key, value) == value for key, value in identity.items())
    return same(identity, item)


def contains(live: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(live, dict | None):
        return all(contains((live or {}).get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list | None):
        return all(any(contains(item, each) for item in live or ()) for each in wanted)
    # The server leaves out some zero values.
    return same(live, wanted) or (live is None and not wanted)


def split_entries(
    live: Mapping[str, Any], field_manager: str, subresource: str | None = None
) -> tuple[Document, list[Document]]:
    """The entry of `managedFields` that our applies have made, or an empty one, and the others."""
    entries = live["metadata"].get("managedFields") or []
    us = (field_manager, "Apply", subresource)
    ours = (
        e for e in entries if (e.get("manager"), e.get("operation"), e.get("subresource")) == us
    )
    entry: Document = next(ours, {})
    return entry, [each for each in entries if each is not entry]


def fields_of(entry: Document) -> Fields:
    return entry.get("fieldsV1") or {}
