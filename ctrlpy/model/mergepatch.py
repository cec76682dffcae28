"""JSON merge patches (RFC 7386), in which null and absent are the same."""

from collections.abc import Mapping
from typing import Any


def diff(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The smallest patch that turns `before` into `after`."""
    patch: dict[str, Any] = {
        key: None for key, old in before.items() if old is not None and after.get(key) is None
    }
    for key, new in after.items():
        old = before.get(key)
        if isinstance(new, dict):
            inner = diff(old if isinstance(old, dict) else {}, new)
            if inner or not isinstance(old, dict):
                patch[key] = inner
        elif new is not None and not same(old, new):
            patch[key] = new
    return patch


def apply(target: Any, patch: Any) -> Any:
    """`target` with `patch` applied. Neither is changed."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = apply(merged.get(key), value)
    return merged


def same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: unlike in Python, true is not 1."""
    if left != right:
        return False
    if isinstance(left, dict):
        return all(same(value, right[key]) for key, value in left.items())
    if isinstance(left, list):
        return all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool)
