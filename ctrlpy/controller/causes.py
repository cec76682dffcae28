"""Why a key is in the queue."""

from ctrlpy.cache.informer import Change, Origin
from ctrlpy.model import Request


class Cause(str):
    """Why a key was queued, as a text for people that also knows the object that changed."""

    __slots__ = ("subject",)
    subject: tuple[str, Request]
    """The kind and key of that object."""


def cause_of(change: Change) -> str:
    if change.origin is Origin.FIRST_LIST:
        return "start"
    entry = change.subject
    verb = "deleted" if not change.new else "updated" if change.old else "created"
    cause = Cause(f"{entry.gvk.kind} {entry.key} {verb}")
    cause.subject = entry.gvk.kind, entry.key
    return cause
