import pytest

from ctrlpy import MetadataOnly, Reconciler, Request
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.api.rbac_v1 import ClusterRole
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, GadgetSpec, named

pytestmark = pytest.mark.usefixtures("gadgets")


def referring(name, namespace, **data):
    return named(Gadget, name, namespace, spec=GadgetSpec(data=data))


async def passes_after(operator, reconciler, write):
    await operator.settle(quiet=0.05)
    reconciler.passes.clear()
    await write
    await operator.settle(quiet=0.05)
    return set(reconciler.passes)


async def test_only_those_that_name_an_object_hear_of_it(sandbox, client, namespace, operate):
    elsewhere = sandbox.create_namespace()

    def secrets(gadget):
        far = gadget.spec.data.get("far")
        return [gadget.spec.data.get("near"), far and Request(far, elsewhere)]

    reconciler = Scripted(setup=lambda b: b.references(MetadataOnly.of(Secret), secrets))
    near = await client.create(referring("near", namespace, near="s"))
    await client.create(referring("far", namespace, far="s"))
    await client.create(referring("neither", namespace))
    operator = await operate(reconciler, namespaces=[namespace, elsewhere], least_privilege=True)
    here, there = named(Secret, "s", namespace), named(Secret, "s", elsewhere)
    label = {"metadata": {"labels": {"a": "1"}}}

    assert await passes_after(operator, reconciler, client.create(here)) == {"near"}
    assert await passes_after(operator, reconciler, client.create(there)) == {"far"}
    assert await passes_after(operator, reconciler, client.patch(here, label)) == {"near"}
    assert await passes_after(operator, reconciler, client.delete(there)) == {"far"}
    await client.patch(near, {"spec": {"data": {"near": "other"}}})
    assert await passes_after(operator, reconciler, client.delete(here)) == set()


async def test_a_lone_name_finds_a_cluster_scoped_object(client, namespace, operate):
    reconciler = Scripted(setup=lambda b: b.references(ClusterRole, lambda g: g.spec.data["role"]))
    await client.create(referring("g", namespace, role=namespace))
    operator = await operate(reconciler)
    role = named(ClusterRole, namespace)
    assert await passes_after(operator, reconciler, client.create(role)) == {"g"}


async def test_a_request_without_a_namespace_is_a_name(client, namespace, operate):
    reconciler = Scripted(setup=lambda b: b.references(Secret, lambda _: [Request("s", None)]))
    await client.create(referring("g", namespace))
    operator = await operate(reconciler)
    secret = named(Secret, "s", namespace)
    assert await passes_after(operator, reconciler, client.create(secret)) == {"g"}


async def test_a_name_in_a_cluster_scoped_object_counts_in_any_namespace(
    client, namespace, operate
):
    class Roles(Reconciler[ClusterRole]):
        passes = set()

        def setup(self, builder):
            builder.reconciles(ClusterRole, labels={"test": namespace})
            builder.references(ConfigMap, lambda role: ["settings"])

        async def reconcile(self, role):
            self.passes.add(role.name)

    await client.create(named(ClusterRole, namespace, labels={"test": namespace}))
    operator = await operate(reconciler := Roles())
    settings = named(ConfigMap, "settings", namespace)
    assert await passes_after(operator, reconciler, client.create(settings)) == {namespace}


async def test_a_reference_that_is_no_name_is_reported(client, namespace, operate, caplog):
    await client.create(referring("g", namespace))
    reconciler = Scripted(setup=lambda b: b.references(Secret, lambda gadget: [gadget.spec]))
    await (await operate(reconciler)).settle(quiet=0.05)
    assert "a reference is a name or a Request, not GadgetSpec" in caplog.text
    assert reconciler.passes["g"] == 1
