"""What a reconciler declares in `setup`. Nothing here talks to a server."""

import enum
import inspect
import math
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeAlias, overload

from typing_extensions import TypeVar

from ctrlpy.cache.dropping import FieldPath, droppable
from ctrlpy.cache.watch import WatchScope
from ctrlpy.controller.permissions import Permission, Verb, VerbList
from ctrlpy.model import GroupVersionKind, Labels, MetadataOnly, Request, Resource, Selector
from ctrlpy.model.duration import seconds
from ctrlpy.model.resource import gvk_of
from ctrlpy.ownership import ByReference, Ownership

K = TypeVar("K", bound=Resource)
R = TypeVar("R", bound=Resource, default=Any)

Kinds: TypeAlias = type[K] | Sequence[type[K]]
"""A kind, or several versions of it in order of preference, of which one is used."""
MapFunction: TypeAlias = Callable[[K], Iterable[Request] | Awaitable[Iterable[Request]]]
NamesOf: TypeAlias = Callable[[R], Iterable[str | Request | None]]
References: TypeAlias = NamesOf[Any]
IndexFunction: TypeAlias = Callable[[Any], Iterable[Hashable]]
ObjectTask: TypeAlias = Callable[[Any, Callable[[], None]], Awaitable[object]]
Source: TypeAlias = Callable[[Callable[[Request], None]], Awaitable[None]]


class Relation(enum.Enum):
    """What a watched kind is to a reconciler."""

    RECONCILED = enum.auto()
    OWNED = enum.auto()
    WATCHED = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Trigger:
    """One kind that a reconciler watches, and how its changes lead to keys."""

    relation: Relation
    kinds: dict[GroupVersionKind, type[Resource]]
    scope: WatchScope
    optional: bool = False
    where: Callable[[Any], bool] | None = None
    when: Callable[[Any, Any], bool] | None = None
    to_requests: MapFunction[Any] | None = None
    ownership: Ownership | None = None
    references: References | None = None


class Periodic(NamedTuple):
    """A function that runs for each object at an interval, in seconds."""

    interval: float
    run: Callable[[Any], object]


@dataclass
class Declared:
    """Collects what is said to a `Builder`."""

    reconciled: Trigger | None = None
    others: list[Trigger] = field(default_factory=list)
    indexes: list[tuple[GroupVersionKind, IndexFunction]] = field(default_factory=list)
    dropped: dict[GroupVersionKind, set[FieldPath]] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    permissions: list[Permission] = field(default_factory=list)
    tasks: list[ObjectTask | Periodic] = field(default_factory=list)
    backoff: tuple[float, float] = (0.05, 300.0)
    """The first and the longest wait after a failure."""
    passes_per_second: float | None = None
    failure_condition: str | None = None
    finalizer_where: Callable[[Any], bool] | None = None
    in_members: "Declared | None" = None
    """What a hub has declared for the members of the fleet."""
    hub: object = None
    """In that, what runs the hub."""


class Builder(Generic[R]):
    """Given to `Reconciler.setup`, to declare what starts a pass. Its methods share these options:

    - `namespace`, `labels`, `fields` narrow what the server sends and the cache holds. `namespace`
      replaces the manager's namespaces.
    - `where(obj)` picks objects. A change counts if the old or the new object passes.
    - `when(old, new)` picks updates. Creations, deletions and the start of a deletion always count.
    - `optional` lets the controller run while the kind is not installed. Reads then find nothing.

    Pass `MetadataOnly.of(kind)` to cache metadata alone. Annotate it as `Builder[Widget]`, with the
    reconciled kind, to have a type checker look into the functions that `references` is given.
    """

    def __init__(self, declared: Declared | None = None) -> None:
        self._declared = declared or Declared()

    def reconciles(
        self,
        kind: Kinds[K],
        *,
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
    ) -> None:
        """Narrow the reconciled kind, or name it if the class does not.

        An object that is filtered out gets no pass at all, whatever queues it.
        """
        self._declared.reconciled = _trigger(
            Relation.RECONCILED, kind, namespace, labels, fields, where=where, when=when
        )

    def owns(
        self,
        kind: Kinds[K],
        *,
        ownership: Ownership = ByReference(),  # noqa: B008 - frozen
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None:
        """When an object of this kind changes, reconcile the object that controls it.

        With `ByAnnotations` as `ownership`, also the one that its annotations name.
        """
        if not isinstance(ownership, Ownership):
            raise TypeError(f"ownership is ByReference() or ByAnnotations(...), not {ownership!r}")
        options = {"where": where, "when": when, "optional": optional, "ownership": ownership}
        self._declared.others.append(
            _trigger(Relation.OWNED, kind, namespace, labels, fields, **options)
        )

    @overload
    def references(
        self,
        kind: type[K],
        names: NamesOf[R],
        *,
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None: ...
    @overload
    def references(
        self,
        kind: Kinds[K],
        names: NamesOf[R],
        *,
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None: ...
    def references(
        self,
        kind: Kinds[K],
        names: References,
        *,
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None:
        """When an object of this kind changes, reconcile the objects that refer to it.

        `names` takes a reconciled object and returns those that it refers to: each a name in its
        own namespace, or a `Request` for another. None and empty names are skipped.
        """
        _require_plain(names, "`names`")
        options = {"where": where, "when": when, "optional": optional, "references": names}
        self._declared.others.append(
            _trigger(Relation.WATCHED, kind, namespace, labels, fields, **options)
        )

    def watches(
        self,
        kind: Kinds[K],
        to_requests: MapFunction[K],
        *,
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None:
        """When an object of this kind changes, reconcile the keys that `to_requests` returns.

        The function runs for the old and the new object. It may be async and read the cache.
        """
        options = {"where": where, "when": when, "optional": optional, "to_requests": to_requests}
        self._declared.others.append(
            _trigger(Relation.WATCHED, kind, namespace, labels, fields, **options)
        )

    def caches(
        self,
        kind: Kinds[K],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None:
        """Watch a kind so that reading it costs no request. Its changes start no pass."""
        trigger = _trigger(Relation.WATCHED, kind, namespace, labels, fields, optional=optional)
        self._declared.others.append(trigger)

    def index(self, kind: type[K], function: Callable[[K], Iterable[Hashable]]) -> None:
        """Make `client.list(kind, index=(function, value))` find objects by the values returned.

        This reconciler must watch the kind. The index serves whichever version is in use.
        """
        _require_plain(function, "an index function")
        self._declared.indexes.append((gvk_of(kind), function))

    def drops(self, kind: type[Resource], *fields: str | Sequence[str]) -> None:
        """Keep these fields out of the cache, for a kind that this reconciler watches.

        A field is spelt as in YAML: `"status.images"`, or a list of keys if one has a dot. This
        reconciler must not edit such a field, and cannot `update` an object that lacks one.
        """
        paths = {droppable(kind, field) for field in fields}
        self._declared.dropped.setdefault(gvk_of(kind), set()).update(paths)

    def source(self, run: Source) -> None:
        """Feed in events from outside: `async def run(enqueue)` calls `enqueue(request)`.

        It runs while the controller does. If it raises, it is started again after a backoff.
        """
        self._declared.sources.append(run)

    def task(self, run: Callable[[R, Callable[[], None]], Awaitable[object]]) -> None:
        """Keep `async def run(obj, request_pass)` running for each object.

        It starts after the object's first pass. It is cancelled before `finalize`, and when this
        replica stops working on the object. If it raises, it is started again after a backoff.
        `request_pass()` asks for a pass. Edits to `obj` are not saved.
        """
        if not callable(run) or (inspect.isroutine(run) and not _may_be_async(run)):
            raise TypeError("a task must be an `async def`, since a thread cannot be stopped")
        require_arguments(run, "a task", "obj", "request_pass")
        self._declared.tasks.append(run)

    def every(self, interval: float | timedelta, run: Callable[[R], object]) -> None:
        """Call `run(obj)` for each object after its first pass, and then at this interval.

        Changes do not set it off. It gets the latest state of the object, and its edits are saved.
        It is stopped and retried as a `task` is. A plain function runs in a thread.
        """
        if not 0 < seconds(interval) < math.inf:
            raise ValueError(f"the interval must be above zero, not {interval}")
        require_arguments(run, "the function of `every`", "obj")
        self._declared.tasks.append(Periodic(seconds(interval), run))

    def backoff(self, *, first: float | timedelta = 0.05, longest: float | timedelta = 300) -> None:
        """Wait `first` after a failure, and twice as long after each next one, up to `longest`."""
        if not 0 < seconds(first) <= seconds(longest):
            raise ValueError(f"a backoff needs 0 < first <= longest, not {first} and {longest}")
        self._declared.backoff = seconds(first), seconds(longest)

    def rate_limit(self, *, per_second: float) -> None:
        """Start at most this many passes per second in each replica, for all objects together."""
        if not (isinstance(per_second, int | float) and per_second > 0):
            raise ValueError(f"the rate limit must be a number above zero, not {per_second!r}")
        self._declared.passes_per_second = per_second

    def adds_finalizer(self, *, where: Callable[[R], bool]) -> None:
        """Add the reconciler's `finalizer` only to objects for which `where(obj)` holds.

        The others are still reconciled. An object that has the finalizer keeps it, unless a pass
        removes it.
        """
        if not callable(where):
            raise TypeError(f"`where` must be a function that takes the object, not {where!r}")
        _require_plain(where, "`where`")
        require_arguments(where, "`where`", "obj")
        self._declared.finalizer_where = where

    def mark_failures(self, condition: str = "Ready") -> None:
        """Set this condition to False when a pass fails, with the reason `ReconcileFailed`.

        The message is that of the `ReconcileFailed` Event. A pass that has itself set the condition
        to False or Unknown keeps its own words. The next pass that succeeds removes the mark.
        """
        if not (isinstance(condition, str) and condition):
            raise TypeError(f'mark_failures takes a condition, such as "Ready", not {condition!r}')
        self._declared.failure_condition = condition

    @overload
    def needs(
        self,
        kind: type[Resource],
        *verbs: Verb,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None: ...
    @overload
    def needs(
        self,
        kind: type[Resource],
        *verbs: *VerbList,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None: ...
    def needs(
        self,
        kind: type[Resource],
        *verbs: str,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """Declare RBAC verbs beyond what the watches imply. "apply" stands for those it takes.

        A watched kind may be read, the reconciled kind also patched, and an owned kind written.
        Without `namespace`, the verbs hold in the manager's namespaces, and with "*" in all.
        """
        self._declared.permissions.append(
            Permission.of(kind, verbs, subresource=subresource, namespace=namespace, names=names)
        )


def declared_by(builder: Builder) -> Declared:
    return builder._declared


def require_arguments(function: Callable[..., object], role: str, *names: str) -> None:
    """Fail at the start, and not each time that `function` is called with these arguments."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*names)
    except ValueError:
        pass  # Some built-in functions have no signature.
    except TypeError as error:
        raise TypeError(f"{role} must take ({', '.join(names)}): {error}") from None


def _trigger(
    relation: Relation,
    kind: Kinds[Any],
    namespace: str | None = None,
    labels: Labels | None = None,
    fields: str = "",
    **options: Any,
) -> Trigger:
    versions: list[Any] = list(kind) if isinstance(kind, list | tuple) else [kind]
    kinds = {gvk_of(version): version for version in versions}
    metadata_only = {issubclass(version, MetadataOnly) for version in kinds.values()}
    if len({gvk.kind for gvk in kinds}) != 1 or len(metadata_only) != 1:
        names = ", ".join(map(str, kinds)) or "an empty list"
        raise TypeError(f"expected one kind or several versions of it, not {names}")
    for name in ("where", "when"):
        _require_plain(options.get(name), f"`{name}`")
    scope = WatchScope(
        versions=tuple(kinds),
        namespace=namespace or None,
        labels=Selector.parse(labels),
        fields=fields,
        metadata_only=metadata_only.pop(),
    )
    return Trigger(relation=relation, kinds=kinds, scope=scope, **options)


def _may_be_async(function: Callable[..., object]) -> bool:
    """A lambda may return a coroutine."""
    return inspect.iscoroutinefunction(inspect.unwrap(function)) or function.__name__ == "<lambda>"


def _require_plain(function: object, role: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{role} must be a plain function, but {function.__name__} is async")
