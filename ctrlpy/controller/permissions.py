"""Rights over a kind, from which an operator's RBAC is generated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

from ctrlpy.model import Resource
from ctrlpy.model.resource import gvk_of

Verb: TypeAlias = Literal[
    "apply", "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection",
    "bind", "escalate", "impersonate", "use", "approve", "sign",
]  # fmt: skip
VerbList: TypeAlias = tuple[str, str, str, str, str, str, str, str, str, *tuple[str, ...]]
"""Lets `needs(kind, *verbs)` pass a type checker when `verbs` is a list of plain strings.

A list of unknown length fits it. Verbs that are written out are too few, and so must be `Verb`s.
"""

_APPLY = ("get", "create", "patch")
_VERBS = get_args(Verb)


@dataclass(frozen=True, kw_only=True)
class Permission:
    """Some verbs on one resource, from which an RBAC rule is made."""

    group: str
    resource: str
    verbs: tuple[str, ...]
    namespace: str | None = None
    names: tuple[str, ...] = ()
    cluster_scoped: bool = False
    kind: str = ""

    @classmethod
    def of(
        cls,
        kind: type[Resource],
        verbs: Sequence[str],
        *,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> Self:
        group = gvk_of(kind).group
        if not all(isinstance(verb, str) for verb in verbs):
            raise TypeError(f'give the verbs one by one: needs({kind.__name__}, "get", "list")')
        granted = [v for verb in verbs for v in (_APPLY if verb == "apply" else [verb])]
        if not granted or not set(granted) <= set(_VERBS):
            choices = ", ".join(_VERBS)
            raise ValueError(f"name the verbs needed on {kind.__name__}, from: {choices}")
        if isinstance(names, str):
            raise TypeError(f"names takes a list: write [{names!r}]")
        cluster_scoped = kind.definition.scope == "Cluster"
        return cls(
            group=group,
            resource="/".join(filter(None, (kind.definition.plural, subresource))),
            verbs=tuple(granted),
            namespace=None if cluster_scoped else namespace,
            names=tuple(names),
            cluster_scoped=cluster_scoped,
            kind=gvk_of(kind).kind,
        )
