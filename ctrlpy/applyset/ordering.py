"""The order in which objects can be applied, and the wait for CRDs in between."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import anyio

from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.client.sync import takes_async_client
from ctrlpy.model import GroupVersionKind, Resource
from ctrlpy.rest import ApiResource, KindNotServed

NAMESPACE = ("", "Namespace")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")

_OTHERS = ("*", "*")
_STAGES = (
    [NAMESPACE],
    [CRD],
    # A token Secret whose ServiceAccount is absent gets deleted.
    [("", "ServiceAccount")],
    [
        *(("", kind) for kind in ("Secret", "ConfigMap", "LimitRange", "ResourceQuota")),
        *(("rbac.authorization.k8s.io", kind) for kind in ("ClusterRole", "Role")),
        ("scheduling.k8s.io", "PriorityClass"),
        ("storage.k8s.io", "StorageClass"),
        ("node.k8s.io", "RuntimeClass"),
    ],
    [("rbac.authorization.k8s.io", kind) for kind in ("ClusterRoleBinding", "RoleBinding")],
    [_OTHERS],
    # Until their servers run, these fail the requests that would bring those servers up.
    [
        ("apiregistration.k8s.io", "APIService"),
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
        ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
    ],
)
_STAGE_OF = {kind: stage for stage, kinds in enumerate(_STAGES) for kind in kinds}
_SERVED_WITHIN = 30.0


def group_kind(obj: Resource) -> tuple[str, str]:
    return obj.gvk.group, obj.kind


def stage(kind: tuple[str, str]) -> int:
    return _STAGE_OF.get(kind, _STAGE_OF[_OTHERS])


def in_order(objects: Iterable[Resource]) -> list[Resource]:
    return sorted(objects, key=lambda obj: stage(group_kind(obj)))


@takes_async_client
async def apply_all(client: Client, objects: Iterable[Resource], *, namespace: str) -> None:
    """Apply objects in a working order, and keep no record of them.

    `namespace` is for the objects that need one and have none.
    """
    copies = [obj.model_copy(deep=True) for obj in in_order(objects)]
    for obj in copies:
        obj.metadata.namespace = obj.namespace or namespace
        obj.metadata.uid = ""  # A manifest may have been exported from another cluster.
    await apply_each(client, copies, client.apply)


async def apply_each(
    client: Client, ordered: Iterable[Resource], apply: Callable[[Resource], Awaitable[Resource]]
) -> None:
    """CRDs that follow one another are awaited together, since each takes a moment."""
    crds: list[Resource] = []
    for obj in ordered:
        if group_kind(obj) == CRD:
            crds.append(await apply(obj))
            continue
        while crds:
            await wait_until_served(client, crds.pop())
        await apply(obj)
    for crd in crds:
        await wait_until_served(client, crd)


@takes_async_client
async def wait_until_served(client: Client, crd: Resource) -> None:
    """Return once the server serves each version of this CRD; `KindNotServed` after 30 s."""
    data = crd.to_dict()
    # What discovery remembers of a CRD that is not yet established is of an earlier namesake.
    established = any(
        (each.get("type"), each.get("status")) == ("Established", "True")
        for each in (data.get("status") or {}).get("conditions") or ()
    )
    deadline = anyio.current_time() + _SERVED_WITHIN
    for resource in defined_by(data):
        while True:
            try:
                await backend_of(client).cluster.discovery.resolve(
                    resource.gvk, refresh=not established
                )
                break
            except KindNotServed:
                if anyio.current_time() > deadline:
                    raise KindNotServed(
                        f"{resource.gvk} is still not served {_SERVED_WITHIN:g} s after its CRD "
                        f"was applied: see the conditions of {crd}"
                    ) from None
            await anyio.sleep(0.05)


def defined_by(crd: dict[str, Any]) -> Iterator[ApiResource]:
    """What a CRD will serve. A malformed one serves nothing: the server says what is wrong."""
    try:
        spec, names = crd["spec"], crd["spec"]["names"]
        for version in spec["versions"]:
            if version.get("served"):
                gvk = GroupVersionKind(spec["group"], version["name"], names["kind"])
                yield ApiResource(gvk, names["plural"], spec["scope"] == "Namespaced")
    except (KeyError, TypeError, AttributeError):
        return
