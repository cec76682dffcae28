"""Replays our edits, from `before` to `after`, on the `latest` state of an object."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ctrlpy.model.mergepatch import same

_TIMES = ("lastTransitionTime", "lastUpdateTime", "lastHeartbeatTime", "lastProbeTime")
_IDENTITIES: dict[tuple[str, ...], Callable[[Any], Any]] = {
    ("metadata", "finalizers"): lambda finalizer: finalizer,
    ("metadata", "ownerReferences"): lambda reference: reference.get("uid"),
}


class ConditionClash(Exception):
    """Both sides changed a condition that we do not own. The argument is its type."""


def merge(
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    latest: Mapping[str, Any],
    owned_conditions: Collection[str],
    path: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Where both sides changed one value, ours wins. Most lists count as one value."""
    merged = dict(latest)
    for key in dict.fromkeys([*before, *after]):
        old, new, theirs = before.get(key), after.get(key), latest.get(key)
        if same(old, new):
            continue
        here, value = (*path, key), new
        if here in _IDENTITIES:
            value = _merge_items(old, new, theirs, _IDENTITIES[here]) or None
        elif here[0] == "status" and key == "conditions" and _are_conditions(old, new, theirs):
            _check_conditions(old, new, theirs, owned_conditions)
            value = _merge_conditions(old, new, theirs, owned_conditions) or None
        elif isinstance(theirs, dict) and isinstance(old or {}, dict):
            # Emptying a map of metadata removes our keys, not those added meanwhile.
            if isinstance(new, dict) or (new is None and here[0] == "metadata"):
                value = merge(old or {}, new or {}, theirs, owned_conditions, here)
        elif theirs is None and isinstance(old, dict) and isinstance(new, dict):
            # What they removed and we did not touch stays removed.
            value = merge(old, new, {}, owned_conditions, here) or None
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def _by(items: list[Any] | None, identity: Callable[[Any], Any]) -> dict[Any, Any]:
    return {identity(item): item for item in items or ()}


def _merge_items(before: Any, after: Any, latest: Any, identity: Callable[[Any], Any]) -> list[Any]:
    old, new, merged = _by(before, identity), _by(after, identity), _by(latest, identity)
    for key in old.keys() - new.keys():
        merged.pop(key, None)
    merged.update({key: item for key, item in new.items() if item != old.get(key)})
    return list(merged.values())


def _are_conditions(*lists: Any) -> bool:
    return all(
        isinstance(items or [], list)
        and all(isinstance(item, dict) and "type" in item for item in items or ())
        for items in lists
    )


def _type(condition: Mapping[str, Any]) -> Any:
    return condition["type"]


def _state(condition: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if condition is None:
        return None
    return {key: value for key, value in condition.items() if key not in _TIMES and value}


def _check_conditions(before: Any, after: Any, latest: Any, owned: Collection[str]) -> None:
    old, new, theirs = _by(before, _type), _by(after, _type), _by(latest, _type)
    for name in old.keys() | new.keys():
        was, wanted, found = old.get(name), new.get(name), theirs.get(name)
        if name in owned or was == wanted or found == was or _state(found) == _state(wanted):
            continue
        if wanted is not None or _state(found) != _state(was):
            raise ConditionClash(name)


def _merge_conditions(before: Any, after: Any, latest: Any, owned: Collection[str]) -> list[Any]:
    old, theirs = _by(before, _type), _by(latest, _type)

    def kept(condition: Mapping[str, Any]) -> Any:
        """Where they reached the same state first, their time stands."""
        name = condition["type"]
        found = theirs.get(name)
        agreed = found != old.get(name) and _state(found) == _state(condition)
        edited = condition != old.get(name)
        return found if edited and agreed and name not in owned else condition

    return _merge_items(before, [kept(condition) for condition in after or ()], latest, _type)
