"""Reviews of objects that were stored before their model was tightened.

As in the API server's own validation, a request may keep a value that no longer fits, but may not
bring in a new one.
"""

import copy
from typing import Any

import msgspec

from ctrlpy.model import Resource
from ctrlpy.model.decoding import Path, misfits
from ctrlpy.model.tolerance import Fit, tolerating
from ctrlpy.patch.generations import spec_of

Json = dict[str, Any]


def read_new(kind: type[Resource], new: Json, old: Json | None) -> tuple[Resource, bool]:
    """The object under review, and whether it fits. Raises if it has a fault that `old` lacks."""
    try:
        return kind.from_dict(new), True
    except Exception:
        if old is None or not _faults(kind, new) <= _faults(kind, old):
            raise
    with tolerating(Fit.ANY):
        return kind.from_dict(new), False


def read_old(kind: type[Resource], old: Json, new: Json, fit: Fit) -> Resource:
    """The stored object. A field that fits less well than `fit` shows its value in `new`.

    A webhook that compares the two can then neither crash on that field nor forbid mending it.
    """
    try:
        return kind.from_dict(old)
    except Exception:
        old = copy.deepcopy(old)
    for path in misfits(kind, old, fit):
        _take_over(old, new, path)
    with tolerating(Fit.ANY):
        return kind.from_dict(old)


def _faults(kind: type[Resource], data: Json) -> set[tuple[Path, bytes]]:
    """Each value that does not fit, and where. An item may move within its list."""
    faults: set[tuple[Path, bytes]] = set()
    for path in misfits(kind, data, Fit.EXACT):
        # Every write changes the metadata, so a rule for the whole object is held to the rest.
        value: Any = data if path else spec_of(data)
        for step in path:
            value = value.get(step) if isinstance(value, dict) else value[step]
        place = tuple(step for step in path if isinstance(step, str))
        faults.add((place, msgspec.json.encode(value, order="sorted")))
    return faults


def _take_over(old: Json, new: Json, path: Path) -> None:
    """Items of two lists cannot be paired up, so a list is taken whole."""
    if not path:
        return
    key, rest = str(path[0]), path[1:]
    if rest and isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
        _take_over(old[key], new[key], rest)
    elif key in new:
        old[key] = copy.deepcopy(new[key])
    else:
        old.pop(key, None)
