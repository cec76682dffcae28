"""Which of others' fields an apply takes, so as to remove them.

Server-side apply removes only what its own manager has set. That leaves an adopted object its old
sidecars, and lets an edited port clash for ever with the one that is applied again. Nothing tells
whether a manager still runs, so only what competes with the applied fields is ever taken.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ctrlpy.client.applying.fieldsets import (
    Document,
    Fields,
    Pair,
    applied,
    contains,
    difference,
    dropped,
    fields_of,
    has_parts,
    items,
    outside,
    parts,
    split_entries,
    union,
)

_LEFT_TO_AUTOSCALERS: Fields = {"f:spec": {"f:replicas": {}}}
"""Its creator owns it until the first scaling, and removing it would scale down to one."""
_NOT_CONTENT: Fields = {"f:metadata": {}, "f:status": {}, **_LEFT_TO_AUTOSCALERS}
_BOOKKEEPING: Fields = {
    "f:metadata": {"f:annotations": {}, "f:finalizers": {}, "f:ownerReferences": {}},
    **_LEFT_TO_AUTOSCALERS,
}
_ONE_OF = re.compile(r"may not (specify more than 1|be specified when|have more than one field)")


class FieldManagers:
    """Judges one stored object against what one field manager wants of it."""

    def __init__(self, live: Document, wanted: Document, field_manager: str) -> None:
        self._live, self._wanted = live, wanted
        self._head = {"manager": field_manager, "operation": "Apply"}
        self._ours, self._others = split_entries(live, field_manager)

    @property
    def applied_before(self) -> bool:
        return bool(self._ours)

    def of_predecessors(self) -> Fields:
        """The content of each manager that has set a field or label which is now applied."""
        if (self._live["apiVersion"], self._live["kind"]) == ("v1", "Secret"):
            return {}  # A key that is left over may be the only copy.
        former = [each for each in self._others if self._is_predecessor(each)]
        helpers = union(fields_of(each) for each in self._others if each not in former)
        content = outside(union(map(fields_of, former)), _NOT_CONTENT)
        # An object that is applied without data or spec is a placeholder for others to fill.
        replaced = {step: inner for step, inner in content.items() if self._wanted.get(step[2:])}
        return difference(_without_templates_metadata(replaced), helpers)

    def shared_with_predecessors(self) -> Fields:
        """What is now applied and was set before. If left shared, it could never be dropped."""
        first = [] if self._ours else self._others
        former = [each for each in first if self._is_edit(each) or self._is_predecessor(each)]
        theirs = outside(union(map(fields_of, former)), _LEFT_TO_AUTOSCALERS)
        return difference(applied(theirs, self._live, self._wanted), self._of_appliers(former))

    def dropped_but_shared(self) -> Fields:
        """What is no longer applied, and would stay because a manager had set it before us."""
        ours = outside(fields_of(self._ours), _LEFT_TO_AUTOSCALERS)
        former = [each for each in self._others if self._is_edit(each)]
        if not (former and (unwanted := dropped(ours, self._live, self._wanted))):
            return {}
        shared = difference(unwanted, difference(unwanted, union(map(fields_of, former))))
        return difference(shared, self._of_appliers(former))

    def _of_appliers(self, former: list[Document]) -> Fields:
        return union(fields_of(each) for each in self._others if each not in former)

    def in_the_way(self, causes: Iterable[Mapping[str, str]]) -> list[Fields]:
        """Each thing that an edit may have put in the place of an applied field."""
        known = union(map(fields_of, [self._ours, *self._others]))
        declared = union(fields_of(each) for each in self._others if not self._is_edit(each))
        found = []
        for cause in causes:
            *path, field = re.sub(r"\[[^]]*\]", ".[]", cause.get("field", "")).split(".")
            blame = (field, cause.get("message", ""))
            found += _rivals(self._live, self._wanted, known, declared, path, blame)
        return [each for number, each in enumerate(found) if each not in found[:number]]

    def managed_fields(self, taken: Fields) -> list[Document]:
        """The object's `managedFields`, with `taken` moved to our entry."""
        ours = union([fields_of(self._ours), taken])
        head = self._head | {"apiVersion": self._live["apiVersion"], "fieldsType": "FieldsV1"}
        entries = [head | self._ours | {"fieldsV1": ours}]
        for entry in self._others:
            if rest := difference(fields_of(entry), taken):
                entries.append(entry | {"fieldsV1": rest})
        return entries

    def outcome(self, taken: Fields) -> Document:
        """The object after an apply that owns `taken`, without the server's defaults."""
        ours, *others = map(fields_of, self.managed_fields(taken))
        merged: Document = _applied(self._live, self._wanted, ours, union(others))
        return merged

    def _is_direct(self, entry: Document) -> bool:
        """Autoscalers write through a subresource. In another version, paths may differ."""
        return not entry.get("subresource") and entry.get("apiVersion") == self._live["apiVersion"]

    def _is_edit(self, entry: Document) -> bool:
        return self._is_direct(entry) and entry.get("operation") == "Update"

    def _is_predecessor(self, entry: Document) -> bool:
        # Appliers share labels freely. Any other manager owns one only by having set it first.
        ignored = _BOOKKEEPING if entry.get("operation") == "Update" else _NOT_CONTENT
        fields = outside(fields_of(entry), ignored)
        first = not self._ours and self._is_direct(entry)
        return first and _overlaps(self._live, self._wanted, fields)


def _without_templates_metadata(fields: Fields) -> Fields:
    """Removing an annotation such as `restartedAt` from a Pod template would restart the Pods."""
    kept = {}
    for step, inner in fields.items():
        if step == "f:metadata" and inner.keys() & {"f:annotations", "f:labels"}:
            continue
        rest = _without_templates_metadata(inner)
        if rest == inner or has_parts(rest):
            kept[step] = rest
    return kept


def _overlaps(live: Any, wanted: Any, fields: Fields) -> bool:
    keys = dict(items(fields))
    for step, stored, mine in parts(live, wanted, fields):
        if step not in fields or mine in (None, "", {}, []):
            continue
        if step.startswith("k:"):
            # Whoever applies one field of an item must name its keys too.
            inner = outside(fields[step], {f"f:{key}": {} for key in keys[step]})
        elif not (inner := fields[step]):
            return True
        if _overlaps(stored, mine, inner):
            return True
    return False


def _rivals(
    live: Any, wanted: Any, known: Fields, declared: Fields, path: list[str], blame: tuple[str, str]
) -> list[Fields]:
    """`path` leads to the holder of the blamed field. Its indexes are those of a merged list."""
    pairs, (field, message) = parts(live, wanted, known), blame
    steps = []
    if path == ["[]"] and field == "name":
        # An item whose key was edited: it still has the name of the one that is missing.
        missing = [_name(part.wanted) for part in pairs if part.wanted and not part.live]
        steps = [p.step for p in pairs if not p.wanted and _name(p.live) in missing]
    elif not path and _ONE_OF.search(message) and any(map(_has_drifted, pairs)):
        # Another choice among alternatives, such as a probe's handler or a volume's source.
        unwanted = [part for part in pairs if part.wanted is None]
        steps = [
            p.step for p in unwanted if isinstance(p.live, dict) or f"`{p.step[2:]}`" in message
        ]
    found: list[Fields] = [
        {step: known.get(step, {})} for step in steps if step and step not in declared
    ]
    for step, stored, mine in pairs if path else ():
        if step and path[0] in ("[]", step[2:]):
            inside = known.get(step, {}), declared.get(step, {})
            found += [{step: inner} for inner in _rivals(stored, mine, *inside, path[1:], blame)]
    return found


def _name(item: Any) -> Any:
    return (item.get("name") or "") if isinstance(item, dict) else item


def _has_drifted(part: Pair) -> bool:
    return part.wanted is not None and (part.live is None or not contains(part.live, part.wanted))


def _applied(live: Any, wanted: Any, ours: Fields, others: Fields) -> Any:
    """The server's merge, for a dry run cannot try an apply on ownership that was not stored."""
    known = union([ours, others])
    if not (has_parts(known) and (pairs := parts(live, wanted, known))):
        return wanted
    kept = []
    for step, stored, mine in pairs:
        inside = ours.get(step, {}), others.get(step, {})
        if mine is not None:
            kept.append((step, _applied(stored, mine, *inside)))
        elif step not in ours or (step in others and not has_parts(inside[0])):
            kept.append((step, stored))
        elif step in others and step.startswith("f:"):
            kept.append((step, _applied(stored, type(stored)(), *inside)))
        elif step in others and ("." in inside[1] or not inside[1]):
            kept.append((step, stored))
    if isinstance(live, list):
        return [value for _, value in kept]
    return {step[2:]: value for step, value in kept if value is not None}
