"""Remembers where each object was read, to tell a stale object from a copy of one.

Both carry a UID that the object of their name does not have. A stale object must not be written,
while a copy under another name, or for another cluster, is meant to be.
"""

from collections import OrderedDict

from ctrlpy.model import Request

_MOST_OBJECTS = 20_000

_places: OrderedDict[int, tuple[int, ...]] = OrderedDict()
"""By UID, oldest first. It holds hashes so as to keep no text alive."""


def note(uid: str, server: str, key: Request) -> None:
    """Take note that user code was given this object."""
    places, place = _places.pop(hash(uid), ()), hash((server, key))
    _places[hash(uid)] = places if place in places else (*places, place)
    if len(_places) > _MOST_OBJECTS:
        _places.popitem(last=False)


def is_copy(uid: str, server: str, key: Request) -> bool:
    """Whether the object with this UID is known to belong somewhere else."""
    places = _places.get(hash(uid))
    return places is not None and hash((server, key)) not in places


def is_known(uid: str) -> bool:
    return hash(uid) in _places
