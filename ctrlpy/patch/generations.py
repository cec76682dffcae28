"""Kinds without the status subresource, where a write of the status raises the generation.

A status that records the generation would be out of date as soon as it was stored, and the next
pass would write it again. So the write records the generation that it is about to cause.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from ctrlpy.model import Model
from ctrlpy.model.mergepatch import same

_NOT_SPEC = ("metadata", "status")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?(\.\d+)?|\b1\d{9}(\.\d+)?\b")


def spec_of(obj: Mapping[str, Any]) -> dict[str, Any]:
    """All of an object, or of a patch, but its metadata and status."""
    return {key: value for key, value in obj.items() if key not in _NOT_SPEC}


def advance(status: Any, current: Collection[int], to: int) -> None:
    """Sets each `observedGeneration` that is in `current`, in a status or any of its conditions.

    The status is a model or plain data, and is edited in place.
    """
    for holder in (status, *_conditions(status)):
        fields = _fields(holder)
        for name in ("observedGeneration", "observed_generation"):
            if type(fields.get(name)) is int and fields[name] in current:
                _set(holder, name, to)


def only_restamped(old: bytes, new: bytes) -> bool:
    """Whether two versions differ in nothing but the generations and times in their status."""
    before, after = msgspec.json.decode(old), msgspec.json.decode(new)
    was, now = before.get("status"), after.get("status")
    restamped = was != now and same(_without_stamps(was), _without_stamps(now))
    return restamped and same(spec_of(before), spec_of(after))


def _fields(holder: Any) -> Mapping[str, Any]:
    if isinstance(holder, Model):
        return (holder.model_extra or {}) | vars(holder)
    return holder if isinstance(holder, dict) else {}


def _set(holder: Any, name: str, value: int) -> None:
    if isinstance(holder, Model):
        holder = vars(holder) if name in vars(holder) else holder.model_extra
    holder[name] = value


def _conditions(value: Any) -> list[Any]:
    """Some kinds keep further lists of conditions deeper down, such as one for each listener."""
    if isinstance(value, list):
        return [condition for item in value for condition in _conditions(item)]
    found = []
    for name, inner in _fields(value).items():
        found += inner if name == "conditions" and isinstance(inner, list) else _conditions(inner)
    return found


def _without_stamps(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _without_stamps(inner, key) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_stamps(item) for item in value]
    if name.lower().endswith("generation") and str(value).isdecimal():
        return ""
    return _TIME.sub("", str(value)) if _TIME.search(str(value)) else value
