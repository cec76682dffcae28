"""The objects that the tests of several controllers make and read."""

from controllers.providerlocal import ProviderLocalOptions
from controllers.providerlocal.kinds import (
    Infrastructure,
)
from ctrlpy import ObjectMeta
from ctrlpy.api.core_v1 import Secret

DEFAULTS = ProviderLocalOptions()


async def create(client, kind, name, namespace="", *, metadata=(), **spec):
    metadata = {"name": name, "namespace": namespace, **dict(metadata)}
    return await client.create(kind.from_dict({"metadata": metadata, "spec": spec}))


async def infrastructure(client, shoot, name="infra", type="local", **more):
    regional = {"region": "local", "secretRef": {"name": "cloudprovider", "namespace": shoot}}
    return await create(client, Infrastructure, name, shoot, type=type, **regional, **more)


async def fresh(client, obj):
    return await client.get(type(obj), obj.name, obj.namespace)


async def credentials(client, shoot, name="backup"):
    metadata = ObjectMeta(name=name, namespace=shoot)
    return await client.create(Secret(metadata=metadata, data={"token": name.encode()}))
