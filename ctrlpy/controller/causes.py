"""Why a key is in the queue."""

from typing import Self

from ctrlpy.cache.informer import Change, Origin
from ctrlpy.model import Request


class Cause(str):
    """Why a key was queued, as a text for people that also knows the object that changed."""

    __slots__ = ("subject",)
    subject: tuple[str, Request, str]
    """The kind and key of that object, and its member if it is in another cluster."""


class RemoteChange(Change):
    """A change in a member, which starts a pass at home."""

    member: str

    @classmethod
    def of(cls, change: Change, member: str) -> Self:
        remote = cls(*change)
        remote.member = member
        return remote


def cause_of(change: Change) -> str:
    if change.origin is Origin.FIRST_LIST:
        return "start"
    entry = change.subject
    verb = "deleted" if not change.new else "updated" if change.old else "created"
    member = change.member if isinstance(change, RemoteChange) else ""
    cause = Cause(f"{entry.gvk.kind} {entry.key} {verb}{member and f' in {member}'}")
    cause.subject = entry.gvk.kind, entry.key, member
    return cause
