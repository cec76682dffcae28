"""What an object looked like before it was edited."""

import operator
from collections.abc import Collection
from typing import Any, Literal, TypeAlias

import msgspec

from ctrlpy.cache.entry import Entry
from ctrlpy.model import Resource
from ctrlpy.model.meta import without_managed_fields

OnConflict: TypeAlias = Literal["merge", "raise"]

_NOT_OURS_TO_EDIT = ("resourceVersion", "generation", "managedFields")
_LARGE = 2000
"""Bytes of JSON from which an imprint is cheaper than a snapshot."""

_imprint = msgspec.msgpack.Encoder(
    enc_hook=operator.attrgetter("__dict__", "__pydantic_fields_set__", "__pydantic_extra__")
).encode


class Baseline:
    """The state of an object when it was read or last saved. Its edits are the difference from
    this.
    """

    def __init__(self, obj: Resource, source: Entry | None = None) -> None:
        """`source` is what `obj` has just been decoded from.

        Most passes edit nothing. For a large object, a cheap imprint shows that, and the
        snapshot is taken from the source only if the imprint changes.
        """
        self.obj = obj
        self.uid = obj.metadata.uid
        self.resource_version = obj.metadata.resource_version
        self.generation = obj.metadata.generation or 0
        """The server's generation at `resource_version`."""
        self.theirs: dict[str, Any] | None = None
        """The server's state at `resource_version`, once it is known to hold edits of others."""
        self.owned_conditions: Collection[str] = ()
        self.on_conflict: OnConflict = "merge"
        """These two are the defaults of each helper that shares this baseline."""
        self.conflict: Exception | None = None
        """The last conflict that a save gave up on."""
        self._source = source
        self._imprint = imprint(obj) if source and len(source.raw) > _LARGE else None
        self._saved = None if self._imprint else snapshot(obj)

    def untouched(self) -> bool:
        """True only if there is surely nothing to save."""
        return self._saved is None and imprint(self.obj) == self._imprint

    @property
    def saved(self) -> dict[str, Any]:
        """The object as it was when last saved, or first seen."""
        if self._saved is None:
            assert self._source is not None
            self._saved = snapshot(self._source.decode_tolerantly(type(self.obj)))
        return self._saved

    @saved.setter
    def saved(self, state: dict[str, Any]) -> None:
        self._saved = state


def imprint(obj: Resource) -> bytes | None:
    """Equal imprints mean equal content. None for an object that holds an unusual type."""
    try:
        return without_managed_fields(lambda: _imprint(obj), obj.metadata)
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None


def snapshot(obj: Resource) -> dict[str, Any]:
    data = without_managed_fields(obj.to_dict, obj.metadata)
    # The server stores no empty list or map in metadata, so writing one would never settle.
    data["metadata"] = {
        key: value
        for key, value in data["metadata"].items()
        if key not in _NOT_OURS_TO_EDIT and value not in ([], {})
    }
    return data
