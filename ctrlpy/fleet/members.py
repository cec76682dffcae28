"""What a hub declares and calls to reach the members."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar, cast, overload

from ctrlpy.client import Client, SyncClient
from ctrlpy.controller.builder import Builder, Declared, Kinds, declared_by, require_arguments
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.permissions import Permission, Verb, VerbList
from ctrlpy.controller.reconciler import AnyReconciler, Reconciler, SyncReconciler
from ctrlpy.fleet.hub import Hub
from ctrlpy.model import Labels, Request, Resource, Selector

C = TypeVar("C", Client, SyncClient)
K = TypeVar("K", bound=Resource)


class Members(Generic[C]):
    """The members, for a hub. Make it in `setup`: `self.members = Members(self, builder)`.

    That keeps the reconciler at home. An object whose pass has called `names` or `client` is
    reconciled again when the answer would differ.
    """

    @overload
    def __init__(
        self: "Members[Client]", reconciler: Reconciler[Any], builder: Builder, /
    ) -> None: ...
    @overload
    def __init__(
        self: "Members[SyncClient]", reconciler: SyncReconciler[Any], builder: Builder, /
    ) -> None: ...
    def __init__(self, reconciler: AnyReconciler, builder: Builder, /) -> None:
        if not (isinstance(reconciler, Reconciler | SyncReconciler) and type(builder) is Builder):
            raise SetupError("in `setup`, write self.members = Members(self, builder)")
        declared = declared_by(builder)
        self._blocking = isinstance(reconciler, SyncReconciler)
        self._declared = declared.in_members = declared.in_members or Declared()
        self._builder: Builder = Builder(self._declared)

    def watches(
        self,
        kind: Kinds[K],
        to_requests: Callable[[str, K], Iterable[Request] | Awaitable[Iterable[Request]]],
        *,
        where: Callable[[K], bool] | None = None,
        when: Callable[[K, K], bool] | None = None,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        optional: bool = False,
    ) -> None:
        """Like `Builder.watches`, in every member.

        `to_requests` takes the member's name and the object, and returns keys at home.
        """
        require_arguments(to_requests, "a map function for the members", "member", "obj")
        self._builder.watches(
            kind,
            cast(Any, to_requests),
            where=where,
            when=when,
            namespace=namespace,
            labels=labels,
            fields=fields,
            optional=optional,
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
        """Like `Builder.caches`, in every member."""
        self._builder.caches(
            kind, namespace=namespace, labels=labels, fields=fields, optional=optional
        )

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
        """Like `Builder.needs`, in every member."""
        self._declared.permissions.append(
            Permission.of(kind, verbs, subresource=subresource, namespace=namespace, names=names)
        )

    def names(self, *, labels: Labels | None = None) -> list[str]:
        """The members that carry these labels, or all, sorted. Those in trouble are among them."""
        return self._hub.names(Selector.parse(labels))

    def client(self, name: str) -> C:
        """The member's client. Ask in each pass, since new credentials replace it.

        Raises `Unavailable` at once if there is no such member, or if it cannot be used: its
        kubeconfig is bad, it is down, or a kind that this hub watches is refused or missing there.
        """
        hub = self._hub
        client = hub.client(name)
        return cast(C, SyncClient(client, hub.binding.loop_access) if self._blocking else client)

    @property
    def _hub(self) -> Hub:
        if not isinstance(hub := self._declared.hub, Hub):
            raise RuntimeError("the members can be reached once the manager runs, not in `setup`")
        return hub
