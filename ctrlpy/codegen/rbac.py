"""The RBAC objects that grant an operator what it declares, and no more."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ctrlpy.controller.builder import Relation, Trigger
from ctrlpy.controller.permissions import Permission
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Unstructured

_RBAC = "rbac.authorization.k8s.io"
_READ = ("get", "list", "watch")
_VERBS = {
    Relation.RECONCILED: (*_READ, "patch"),
    Relation.OWNED: (*_READ, "create", "update", "patch", "delete"),
    Relation.WATCHED: _READ,
}


def rbac_for(spec: OperatorSpec, *, name: str, namespace: str) -> list[Unstructured]:
    """A ServiceAccount `namespace/name`, with its roles and their bindings.

    If the manager is limited to some namespaces, so is each right that names none of its own.
    """
    by_namespace: dict[str, list[Permission]] = defaultdict(list)
    for permission in permissions_of(spec):
        for scope in _scopes(permission, spec.namespaces.fixed):
            by_namespace[scope].append(permission)
    account = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
    objects: list[dict[str, Any]] = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(name, namespace)}
    ]
    for scope, permissions in sorted(by_namespace.items()):
        role = "Role" if scope else "ClusterRole"
        head = {"apiVersion": f"{_RBAC}/v1", "metadata": _metadata(name, scope)}
        reference = {"apiGroup": _RBAC, "kind": role, "name": name}
        objects += [
            {**head, "kind": role, "rules": _rules(permissions)},
            {**head, "kind": f"{role}Binding", "roleRef": reference, "subjects": [account]},
        ]
    return [Unstructured.from_dict(obj) for obj in objects]


def _scopes(permission: Permission, limit: Sequence[str]) -> Sequence[str]:
    """The namespaces to grant it in, where "" stands for the whole cluster."""
    if permission.cluster_scoped or permission.namespace == "*":
        return [""]
    return [permission.namespace] if permission.namespace else limit or [""]


def permissions_of(spec: OperatorSpec) -> Iterator[Permission]:
    """Every right that the operator declares or that its setup implies."""
    yield from _on_leases(spec)
    yield from _on_reviews(spec)
    yield from spec.needs
    yield from spec.webhooks.permissions() if spec.webhooks else ()
    if spec.namespaces.selector:
        verbs = ("list", "watch")
        yield Permission(group="", resource="namespaces", verbs=verbs, cluster_scoped=True)
    yield from spec.fleet.permissions() if spec.fleet else ()
    for declaration in spec.declarations:
        if spec.fleet and spec.fleet.runs_in_members(declaration):
            continue
        yield from declaration.permissions
        for trigger in declaration.triggers:
            yield from _implied_by(trigger)
            if trigger.relation is not Relation.WATCHED:
                yield from _on_events(trigger, limited=bool(spec.namespaces.fixed))


def _on_leases(spec: OperatorSpec) -> Iterator[Permission]:
    if spec.lease:
        name, namespace = spec.lease
        lease = functools.partial(
            Permission, group="coordination.k8s.io", resource="leases", namespace=namespace
        )
        # RBAC cannot limit `create` by name, and each replica of a sharded operator has a Lease.
        yield lease(verbs=("create", "list", "delete") if spec.shards else ("create",))
        yield lease(verbs=("get", "update"), names=() if spec.shards else (name,))


def _on_reviews(spec: OperatorSpec) -> Iterator[Permission]:
    if spec.metrics_secure and spec.bind_addresses["metrics"]:
        review = functools.partial(Permission, verbs=("create",), cluster_scoped=True)
        yield review(group="authentication.k8s.io", resource="tokenreviews")
        yield review(group="authorization.k8s.io", resource="subjectaccessreviews")


def _on_events(trigger: Trigger, *, limited: bool) -> Iterator[Permission]:
    events = functools.partial(Permission, group="", resource="events", verbs=("create", "patch"))
    yield events()
    if limited:
        # The Events of cluster-scoped objects are kept in "default".
        cluster_scoped = any(kind.definition.scope == "Cluster" for kind in trigger.kinds.values())
        yield events(namespace="default" if cluster_scoped else trigger.scope.namespace)


def _implied_by(trigger: Trigger) -> Iterator[Permission]:
    namespace = trigger.scope.namespace
    for kind in trigger.kinds.values():
        yield Permission.of(kind, _VERBS[trigger.relation], namespace=namespace)
        if trigger.relation is Relation.RECONCILED:
            yield Permission.of(kind, ["patch"], subresource="status", namespace=namespace)
            # Some clusters demand this of whoever sets blockOwnerDeletion on a child.
            yield Permission.of(kind, ["update"], subresource="finalizers", namespace=namespace)


def _rules(permissions: Iterable[Permission]) -> list[dict[str, list[str]]]:
    verbs: dict[tuple[str, tuple[str, ...], str], set[str]] = defaultdict(set)
    for each in permissions:
        verbs[each.group, each.names, each.resource].update(each.verbs)
    resources: dict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, names, resource), granted in sorted(verbs.items()):
        resources[group, names, tuple(sorted(granted))].append(resource)
    return [
        {"apiGroups": [group], "resources": listed, "verbs": list(granted)}
        | ({"resourceNames": list(names)} if names else {})
        for (group, names, granted), listed in resources.items()
    ]


def _metadata(name: str, namespace: str) -> dict[str, str]:
    return {"name": name, "namespace": namespace} if namespace else {"name": name}
