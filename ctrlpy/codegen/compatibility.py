"""The changes to a CRD that could strand or prune the objects that are already stored.

An object is stranded if it is no longer valid or readable, and pruned if it loses a field.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctrlpy.codegen.embedded import LIST_KEYS, LIST_TYPE
from ctrlpy.codegen.scalars import Json
from ctrlpy.codegen.schema import PRESERVE
from ctrlpy.model import Unstructured

_INT_OR_STRING = "x-kubernetes-int-or-string"
_ANYTHING: Json = {PRESERVE: True, "nullable": True}
_BOUNDS = (
    *("minimum", "minLength", "minItems", "minProperties"),
    *("maximum", "maxLength", "maxItems", "maxProperties"),
)
_HOLDS_ANY_VALUE = (None, "int64", "double", "password")
"""The formats that refuse nothing."""


class Change(NamedTuple):
    """One way in which a schema holds less than before."""

    path: str
    what: str
    loses_data: bool = False
    """True if a stored value is dropped or unreadable, and not merely refused when it is edited."""

    def __str__(self) -> str:
        return f"{self.path.removeprefix('.') or 'the object'} {self.what}"


def breaking_changes(old: Unstructured, new: Unstructured) -> list[str]:
    """One sentence for each. `old` may come from a file, and then has no `status`."""
    before, after = versions_of(old), versions_of(new)
    found = [
        f"the {what} changes from {was} to {now}"
        for what, was, now in (
            ("scope", old["spec"]["scope"], new["spec"]["scope"]),
            ("kind", old["spec"]["names"]["kind"], new["spec"]["names"]["kind"]),
        )
        if was != now
    ]
    storage = storage_version(new)
    newly_relabelled = not has_webhook(new) and (
        has_webhook(old) or storage != storage_version(old)
    )
    for name in stored_versions(old):
        if name not in after:
            found.append(f"{name} is dropped, but objects may be stored in it; migrate them first")
        elif name != storage and newly_relabelled:
            found += [
                f"{name} becomes {storage} without a conversion webhook: {change}"
                for change in schema_changes(before[name], after[storage])
            ]
    for name in (name for name in before if name in after):
        found += [f"{name}: {change}" for change in schema_changes(before[name], after[name])]
    return found


def versions_of(crd: Unstructured) -> dict[str, Json]:
    return {version["name"]: version for version in crd["spec"]["versions"]}


def storage_version(crd: Unstructured) -> str:
    [name] = [name for name, version in versions_of(crd).items() if version.get("storage")]
    return name


def stored_versions(crd: Unstructured) -> list[str]:
    return (crd.get("status") or {}).get("storedVersions") or [storage_version(crd)]


def has_webhook(crd: Unstructured) -> bool:
    return (crd["spec"].get("conversion") or {}).get("strategy") == "Webhook"


def schema_changes(old: Json, new: Json) -> list[Change]:
    """Both are members of a CRD's `spec.versions`."""
    return list(_compare(old["schema"]["openAPIV3Schema"], new["schema"]["openAPIV3Schema"], ""))


def _compare(old: Json, new: Json, path: str) -> Iterator[Change]:
    old, new = _folded(old), _folded(new)
    was, now = _type_of(old), _type_of(new)
    wider = (was, now) == ("integer", "number") or (
        was in ("integer", "string") and now == "int-or-string"
    )
    if was != now and now != "any" and not wider:
        yield Change(path, f"changes from {was} to {now}", loses_data=True)
        return
    if old.get("nullable") and not new.get("nullable") and now != "any":
        yield Change(path, "can no longer be null")
    for limits in (_values, _bounds, _uniqueness, _rules):
        yield from (Change(path, what) for what in limits(old, new))
    if now == "array":
        yield from _compare(old.get("items", _ANYTHING), new.get("items", _ANYTHING), f"{path}[*]")
    elif now == "object":
        yield from _fields(old, new, path)


def _folded(schema: Json) -> Json:
    """With an `allOf` that only limits declared fields moved to those fields."""
    match schema.get("allOf"), schema.get("properties"):
        case [{"properties": limits, **rest}], dict(fields) if not rest:
            limited = {name: field | limits.get(name, {}) for name, field in fields.items()}
            return schema | {"allOf": None, "properties": limited}
    return schema


def _type_of(schema: Json) -> str:
    return "int-or-string" if schema.get(_INT_OR_STRING) else schema.get("type") or "any"


def _undeclared(schema: Json) -> Json | None:
    """The schema of the fields that an object does not name, or None if they are dropped."""
    if isinstance(values := schema.get("additionalProperties"), dict):
        return values
    return _ANYTHING if values or schema.get(PRESERVE) else None


def _fields(old: Json, new: Json, path: str) -> Iterator[Change]:
    before, after = old.get("properties") or {}, new.get("properties") or {}
    rest_before, rest_after = _undeclared(old), _undeclared(new)
    for name in before | after:
        # Beside declared fields, a new one is the usual growth of a partial model.
        was = before.get(name, None if before else rest_before)
        now = after.get(name, rest_after)
        always_kept = not path and name in ("apiVersion", "kind", "metadata")
        if was is None or (always_kept and not (name in before and name in after)):
            continue
        if now is None:
            yield Change(f"{path}.{name}", "is removed", loses_data=True)
        else:
            yield from _compare(was, now, f"{path}.{name}")
    if rest_before is not None and rest_after is None:
        yield Change(path, "no longer keeps undeclared fields", loses_data=True)
    elif rest_before is not None and rest_after is not None:
        yield from _compare(rest_before, rest_after, f"{path}[*]")
    for name in new.get("required") or ():
        was_there = name in (old.get("required") or ())
        if not was_there and "default" not in after.get(name, {}):
            yield Change(f"{path}.{name}", "becomes required")


def _values(old: Json, new: Json) -> Iterator[str]:
    if "enum" in new and "enum" not in old:
        yield f"is limited to {_listed(new['enum'])}"
    elif "enum" in new and (gone := [each for each in old["enum"] if each not in new["enum"]]):
        yield f"no longer allows {_listed(gone)}"
    if new.get("pattern") not in (None, old.get("pattern")):
        yield f"must now match {new['pattern']}"
    if new.get("format") not in (*_HOLDS_ANY_VALUE, old.get("format")):
        yield f"must now have the format {new['format']}"
    if (step := new.get("multipleOf")) and old.get("multipleOf", step / 2) % step:
        yield f"must now be a multiple of {step}"


def _bounds(old: Json, new: Json) -> Iterator[str]:
    for keyword in _BOUNDS:
        if _tightness(new, keyword) > _tightness(old, keyword):
            yield _narrowed(old, new, keyword)


def _tightness(schema: Json, keyword: str) -> tuple[float, bool]:
    """Grows as the bound lets less through. For integers, "above 0" equals "at least 1"."""
    is_size = keyword not in ("minimum", "maximum")
    if (limit := schema.get(keyword)) is None:
        return 0 if is_size and keyword.startswith("min") else float("-inf"), False
    limit = limit if keyword.startswith("min") else -limit
    exclusive = _is_exclusive(schema, keyword)
    return (
        (limit // 1 + 1, False)
        if exclusive and schema.get("type") == "integer"
        else (limit, exclusive)
    )


def _is_exclusive(schema: Json, keyword: str) -> bool:
    return bool(schema.get(f"exclusive{keyword.title()}"))


def _narrowed(old: Json, new: Json, keyword: str) -> str:
    was, now = (
        f"{each.get(keyword, 'none')}{' (exclusive)' * _is_exclusive(each, keyword)}"
        for each in (old, new)
    )
    return f"has a narrower {keyword}: {now}, was {was}"


def _uniqueness(old: Json, new: Json) -> Iterator[str]:
    keys, former = new.get(LIST_KEYS) or [], old.get(LIST_KEYS) or []
    if keys and not (former and set(former) <= set(keys)):
        yield f"must now be unique by {', '.join(keys)}"
    elif new.get(LIST_TYPE) == "set" and old.get(LIST_TYPE) not in ("set", "map"):
        yield "can no longer hold duplicates"


def _rules(old: Json, new: Json) -> Iterator[str]:
    """Nobody can tell what an expression lets through, so any new one counts."""
    known = [each["rule"] for each in old.get("x-kubernetes-validations") or ()]
    for each in new.get("x-kubernetes-validations") or ():
        # A rule about a transition judges edits, and not what is stored.
        on_edits = "oldSelf" in each["rule"] and not each.get("optionalOldSelf")
        if each["rule"] not in known and not on_edits:
            yield f"has the new rule {each['rule']}"
    for keyword in ("allOf", "anyOf", "oneOf", "not", "x-kubernetes-embedded-resource"):
        spells_its_type = keyword == "anyOf" and new.get(_INT_OR_STRING)
        if new.get(keyword) and new[keyword] != old.get(keyword) and not spells_its_type:
            yield f"has a new {keyword}"


def _listed(values: list[Any]) -> str:
    return ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
