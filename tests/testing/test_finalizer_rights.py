"""With `least_privilege`, owner references need the rights that OpenShift demands."""

import pytest

from ctrlpy import Forbidden, Model, ObjectMeta, Reconciler, Resource, owners
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.api.networking_v1 import NetworkPolicy


class Declaring(Reconciler[Secret]):
    def __init__(self, declare):
        self._declare = declare

    def setup(self, builder):
        self._declare(builder)

    async def reconcile(self, secret):
        pass


@pytest.fixture
def client_with(operate):
    async def start(declare):
        operator = await operate(Declaring(declare), least_privilege=True, manual=True)
        return operator.manager.client

    return start


def config(name, namespace):
    return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace))


async def test_changing_the_owners_needs_the_right_to_delete(client_with, client, namespace):
    owner = await client.create(Secret(metadata=ObjectMeta(name="owner", namespace=namespace)))
    child = await client.create(config("child", namespace))
    owners.set_controller(child, owner)

    with pytest.raises(Forbidden, match="ownerRef on a resource you can't delete"):
        await (await client_with(lambda b: b.needs(ConfigMap, "update"))).update(child)
    adopted = await (await client_with(lambda b: b.owns(ConfigMap))).update(child)
    assert owners.is_controlled_by(adopted, owner)


async def test_blocking_an_owner_needs_the_right_to_its_finalizers(client_with, client, namespace):
    def declare(builder):
        builder.owns(ConfigMap)
        builder.needs(NetworkPolicy, "update", subresource="finalizers", names=["named"])

    limited = await client_with(declare)
    named, other = [
        await client.create(
            NetworkPolicy.from_dict(
                {"metadata": {"name": name, "namespace": namespace}, "spec": {"podSelector": {}}}
            )
        )
        for name in ("named", "other")
    ]
    await limited.create(config("allowed", namespace), owner=named)
    with pytest.raises(Forbidden, match="cannot set blockOwnerDeletion"):
        await limited.create(config("refused", namespace), owner=other)

    unblocking = config("unblocking", namespace)
    owners.add(unblocking, other)
    await limited.create(unblocking)
    blocked_before = await client.create(config("before", namespace), owner=other)
    await limited.patch(blocked_before, {"data": {"a": "b"}})


async def test_a_kind_that_was_just_installed_can_own_at_once(operate, client, namespace):
    # The first kind makes the server list the kinds that it knows, and the second comes after.
    for group in ("early", "late"):

        class Empty(Model):
            pass

        class Shelf(Resource, group=f"{group}.finalizers.example.com", version="v1"):
            spec: Empty = Empty()

        class Stocking(Reconciler[Shelf]):
            def setup(self, builder):
                builder.owns(ConfigMap)

            async def reconcile(self, shelf):
                await self.client.apply(config(shelf.name, shelf.namespace), owner=shelf)

        operator = await operate(Stocking(), least_privilege=True, manual=True)
        shelf = await client.create(Shelf(metadata=ObjectMeta(name=group, namespace=namespace)))
        await operator.reconcile(shelf)
        assert owners.is_controlled_by(await client.get(ConfigMap, group, namespace), shelf)
