"""The fields in which two states of an object differ."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import msgspec

Step: TypeAlias = str | int | tuple[str, str]
"""A key, a position in a list, or the field and value that identify a list's item."""
Path: TypeAlias = tuple[Step, ...]

_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "uid", "creationTimestamp")
_DIGESTS = "applied.ctrlpy/"
_MAP, _LIST = (dict, NoneType), (list, NoneType)
_NESTED = (dict, list)
_ITEM_KEYS = ("name", "type")
_PLAIN_KEY = re.compile(r"[\w-]+")


class FieldChange(NamedTuple):
    """None stands for absent."""

    path: Path
    old: Any
    new: Any


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[FieldChange]:
    """Leaves out what changes with every write, such as the resource version."""
    found: list[FieldChange] = []
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if key == "metadata":
            old, new = _content(old), _content(new)
        if old != new and key not in ("apiVersion", "kind"):
            _compare((key,), old, new, found)
    return found


@functools.lru_cache(maxsize=1024)
def dotted(path: Path) -> str:
    """As in `spec.containers[name=app].image` and `metadata.labels["example.com/tier"]`."""
    text = ""
    for step in path:
        if isinstance(step, tuple):
            text += f"[{step[0]}={step[1]}]"
        elif isinstance(step, str) and _PLAIN_KEY.fullmatch(step):
            text += f".{step}"
        else:
            text += f"[{msgspec.json.encode(step).decode()}]"
    return text.removeprefix(".")


def managers_of(obj: Mapping[str, Any], path: Path) -> Iterator[str]:
    """The field managers that own the field at `path`, or the value that holds it."""
    for entry in obj.get("metadata", {}).get("managedFields") or ():
        if _owns(entry.get("fieldsV1") or {}, path):
            yield entry.get("manager", "")


def _content(metadata: Any) -> dict[str, Any]:
    content = {key: value for key, value in (metadata or {}).items() if key not in _BOOKKEEPING}
    annotations = content.get("annotations") or {}
    content["annotations"] = {k: v for k, v in annotations.items() if not k.startswith(_DIGESTS)}
    # The server stores no empty list or map in metadata.
    return {key: value for key, value in content.items() if value not in ({}, [])}


def _compare(path: Path, old: Any, new: Any, found: list[FieldChange]) -> None:
    pair: tuple[Mapping[Any, Any], Mapping[Any, Any]] | None = None
    if isinstance(old, _MAP) and isinstance(new, _MAP) and (old or new):
        pair = old or {}, new or {}
    elif isinstance(old, _LIST) and isinstance(new, _LIST):
        pair = _items(old or (), new or ())
    count = len(found)
    before, after = pair or ({}, {})
    for step in {**before, **after}:
        if (was := before.get(step)) == (now := after.get(step)):
            continue
        if type(was) in _NESTED or type(now) in _NESTED:
            _compare((*path, step), was, now, found)
        else:
            found.append(FieldChange((*path, step), was, now))
    if len(found) == count:
        found.append(FieldChange(path, old, new))


def _items(
    old: Sequence[Any], new: Sequence[Any]
) -> tuple[Mapping[Step, Any], Mapping[Step, Any]] | None:
    """Both lists by their items' identities, or None if they are best compared whole."""
    if not all(isinstance(item, dict) for item in (*old, *new)):
        return None
    for key in _ITEM_KEYS:
        keyed = [
            {(key, item[key]): item for item in items if isinstance(item.get(key), str)}
            for items in (old, new)
        ]
        if len(keyed[0]) == len(old) and len(keyed[1]) == len(new):
            return dict(keyed[0].items()), dict(keyed[1].items())
    return (dict(enumerate(old)), dict(enumerate(new))) if len(old) == len(new) else None


def _owns(fields: Mapping[str, Any], path: Path) -> bool:
    if not path:
        return True
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        inner = [fields[f"f:{step}"]] if f"f:{step}" in fields else []
    else:
        items = ((msgspec.json.decode(k[2:]), v) for k, v in fields.items() if k.startswith("k:"))
        inner = [v for key, v in items if isinstance(step, int) or key.get(step[0]) == step[1]]
    return any(not each or _owns(each, rest) for each in inner)
