"""The `client` and `events` of a reconciler that works in many clusters.

There is one reconciler, so these pass each call on to the cluster that the caller works in.
"""

from collections.abc import Callable
from typing import Any

from ctrlpy.cache.entry import Entry
from ctrlpy.client import Client, ReadOnlyClient
from ctrlpy.events import EventSink
from ctrlpy.model import Resource
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)


class NoMember(RuntimeError):
    """The caller works in no member, so nothing says which cluster it means."""


class _FollowingReads(ReadOnlyClient):
    """It has no state of its own, so every attribute is found on the client that `locate` gives."""

    def __init__(self, locate: Callable[[], ReadOnlyClient]) -> None:
        self._locate = locate

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_locate":
            raise AttributeError(name)
        return getattr(self._locate(), name)


class FollowingClient(_FollowingReads, Client):
    """`locate` takes a field manager, and returns the caller's client with it."""

    def __init__(self, locate: Callable[[str], Client], field_manager: str, dry_run: bool) -> None:
        super().__init__(lambda: locate(field_manager))
        self.live = _FollowingReads(lambda: locate(field_manager).live)
        self._locate_as, self._dry_run = locate, dry_run

    @property
    def dry_run(self) -> bool:
        return self._dry_run

    def with_field_manager(self, name: str) -> Client:
        return FollowingClient(self._locate_as, name, self._dry_run)


class FollowingSink(EventSink):
    """Records each Event in the caller's cluster."""

    def __init__(self, locate: Callable[[], EventSink]) -> None:
        self._locate = locate

    def record(
        self, source: str, about: Resource | Entry, type: str, reason: str, message: str
    ) -> None:
        try:
            self._locate().record(source, about, type, reason, message)
        except NoMember as error:
            metrics.EVENTS_DROPPED.inc()
            log.warning("cannot record an Event", reason=reason, error=error)
