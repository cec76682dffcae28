"""The note that a replica leaves on a Lease, so that its successor need not list anything."""

import msgspec

from ctrlpy.cache.cache import Cache
from ctrlpy.cache.marks import Mark, Marks, mark
from ctrlpy.manager.lease import Lease


class _Note(msgspec.Struct):
    """The marks of a cache, and the layout and the term of the leader under which it worked."""

    layout: str
    term: int
    marks: dict[str, Mark]


async def note_for_successor(cache: Cache, layout: str, leader: Lease) -> str:
    """Call once the work has ended. `leader` is the leader's Lease as it was during the work."""
    note = _Note(layout, _term(leader), dict(await mark(cache)))
    return msgspec.json.encode(note).decode()


def marks_in(note: str, layout: str, leader: Lease) -> Marks:
    """Empty if someone else than the note's author may have done the work since."""
    try:
        read = msgspec.json.decode(note, type=_Note)
    except msgspec.DecodeError:
        return {}
    # Going to another layout and back takes two changes of leader.
    unbroken = read.layout == layout and _term(leader) - read.term in (0, 1)
    return read.marks if unbroken else {}


def _term(leader: Lease) -> int:
    return int(leader["spec"].get("leaseTransitions") or 0)
