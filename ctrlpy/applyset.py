"""Applying a set of objects in an order that works."""

from collections.abc import Iterable

import anyio

from ctrlpy.client import Client
from ctrlpy.model import GroupVersionKind, Resource, Unstructured
from ctrlpy.rest import KindNotServed

_FIRST = ("Namespace", "CustomResourceDefinition")
_SERVED_WITHIN = 30.0


async def apply_all(client: Client, objects: Iterable[Resource], *, namespace: str) -> None:
    """Namespaces and CRDs go first. `namespace` is for the objects that need one and have none."""
    for obj in sorted(objects, key=lambda obj: obj.kind not in _FIRST):
        if not obj.namespace:
            obj = obj.model_copy(deep=True)
            obj.metadata.namespace = namespace
        await client.apply(obj)
        if obj.kind == "CustomResourceDefinition":
            await wait_until_served(client, obj)


async def wait_until_served(client: Client, crd: Resource) -> None:
    spec = crd.to_dict()["spec"]
    for version in (each["name"] for each in spec["versions"] if each.get("served")):
        gvk = GroupVersionKind(spec["group"], version, spec["names"]["kind"])
        deadline = anyio.current_time() + _SERVED_WITHIN
        while not await client.live.served(Unstructured.of(gvk.api_version, gvk.kind)):
            if anyio.current_time() > deadline:
                raise KindNotServed(
                    f"{gvk} is still not served {_SERVED_WITHIN:g} s after its CRD was applied: "
                    f"see the conditions of {crd}"
                )
            await anyio.sleep(0.05)
