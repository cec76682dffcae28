"""Kinds and shortcuts that the tests of the library share."""

from ctrlpy import Condition, Model, ObjectMeta, Resource, Unstructured
from ctrlpy.applyset import wait_until_served
from ctrlpy.codegen import crd_for
from ctrlpy.testing import eventually


class GadgetSpec(Model):
    size: int = 0
    data: dict[str, str] = {}


class GadgetStatus(Model):
    observed_generation: int | None = None
    note: str | None = None
    conditions: list[Condition] = []


class Gadget(Resource, group="test.example.com", version="v1"):
    spec: GadgetSpec = GadgetSpec()
    status: GadgetStatus = GadgetStatus()


def named(kind, name, namespace="", *, labels=None, finalizers=None, **fields):
    metadata = ObjectMeta(name=name, namespace=namespace, labels=labels, finalizers=finalizers)
    return kind(metadata=metadata, **fields)


async def install(client, *versions, crd=None):
    crd = crd or crd_for(*versions)
    await client.apply(crd)
    await wait_until_served(client, crd)
    return crd


async def uninstall(client, crd):
    await client.delete(crd)
    kind = Unstructured.of(crd.api_version, crd.kind)
    await eventually(lambda: absent(client, kind, crd.name))


async def absent(client, kind, name, namespace=""):
    return await client.find(kind, name, namespace) is None
