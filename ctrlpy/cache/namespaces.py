"""The namespaces that a cache covers: all, a fixed list, or those that carry a label."""

from collections.abc import Collection, Sequence

from ctrlpy.cache.informer import Change
from ctrlpy.cache.signal import Signal
from ctrlpy.model import Selector
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)


class Namespaces:
    """The namespaces that the manager watches. With a selector, they change as labels do."""

    def __init__(self, names: Sequence[str], selector: Selector, state: Signal) -> None:
        self.fixed = tuple(dict.fromkeys(names))
        self.selector = selector
        self.known = not selector
        """False until the first list of the selected namespaces is in."""
        self.terminating: set[str] = set()
        """Selected ones that are being deleted. Kubernetes removes our RoleBinding from those."""
        self._selected: set[str] = set()
        self._state = state

    @property
    def current(self) -> Collection[str | None]:
        """None stands for all."""
        return self._selected if self.selector else self.fixed or (None,)

    async def wait_known(self) -> None:
        await self._state.until(lambda: self.known)

    def note(self, change: Change) -> None:
        """The handler of the watch on the selected Namespaces."""
        if change.old:
            self.terminating.discard(change.old.key.name)
        if change.new and change.new.deleting:
            self.terminating.add(change.new.key.name)
        if change.new and not change.old:
            self._selected.add(change.new.key.name)
            log.info("watching a namespace", namespace=change.new.key.name)
        elif change.old and not change.new:
            self._selected.discard(change.old.key.name)
            log.info("no longer watching a namespace", namespace=change.old.key.name)
        self._state.notify()
