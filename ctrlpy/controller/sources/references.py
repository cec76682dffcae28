"""From a referenced object to those that name it, through an index of the reconciled kind."""

from collections.abc import Iterator

from ctrlpy.cache.watch import Watch
from ctrlpy.controller.builder import References, Trigger
from ctrlpy.controller.sources import routing
from ctrlpy.model import Request, Resource
from ctrlpy.telemetry.logs import Logger

_ANY_NAMESPACE = "*"


class Referrers:
    """Finds the reconciled objects that refer to a given object."""

    def __init__(self, reconciled: Trigger, watch: Watch, names: References, log: Logger) -> None:
        self._watch = watch
        self._names = names
        self._indexer = watch.indexers[self] = routing.indexer(reconciled, self._keys, log)

    def of(self, key: Request) -> Iterator[Request]:
        for informer in self._watch.informers.values():
            for value in (key, Request(key.name, _ANY_NAMESPACE)):
                yield from (entry.key for entry in informer.store.lookup(self._indexer, value))

    def _keys(self, obj: Resource) -> Iterator[Request]:
        found = self._names(obj)
        for name in [found] if isinstance(found, str | Request) else found or ():
            if isinstance(name, Request) and name.namespace:
                yield name
            elif isinstance(name, Request):
                yield from _nearby(name.name, obj)
            elif not isinstance(name, str | None):
                raise TypeError(f"a reference is a name or a Request, not {type(name).__name__}")
            elif name:
                yield from _nearby(name, obj)


def _nearby(name: str, obj: Resource) -> list[Request]:
    """Only the server knows whether the referenced kind is namespaced."""
    return [Request(name), Request(name, obj.namespace or _ANY_NAMESPACE)]
