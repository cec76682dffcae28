"""A write of an object that has a UID touches only that object."""

import json

import pytest

from ctrlpy import Client, Config, Conflict, NotFound
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.autoscaling_v1 import Scale
from ctrlpy.api.core_v1 import Binding, ConfigMap, Pod, ServiceAccount
from ctrlpy.api.policy_v1 import Eviction
from ctrlpy.applyset import apply_all
from tests.widgets import Gadget, GadgetStatus, install, named

LABEL = {"metadata": {"labels": {"a": "b"}}}
NOTE = {"status": {"note": "stale"}}
POD = {"containers": [{"name": "c", "image": "i"}]}


def by_hand(old):
    report = named(Gadget, *old.key, status=GadgetStatus(note="stale"))
    report.metadata.uid = old.metadata.uid
    return report


async def replaced(client, obj):
    old = await client.create(obj)
    await client.delete(old)
    return old, await client.create(obj)


@pytest.mark.parametrize(
    "write",
    [
        lambda client, old: client.apply(old),
        lambda client, old: client.apply(by_hand(old), subresource="status"),
        lambda client, old: client.patch(old, LABEL),
        lambda client, old: client.patch(
            old, [{"op": "add", "path": "/spec", "value": {"size": 1}}], strategy="json"
        ),
        lambda client, old: client.patch(old, NOTE, subresource="status"),
        lambda client, old: client.patch(by_hand(old), NOTE, subresource="status"),
    ],
)
async def test_a_write_neither_lands_on_a_successor_nor_brings_back(write, client, namespace):
    await install(client, Gadget)
    old, new = await replaced(client, named(Gadget, "g", namespace))
    with pytest.raises(NotFound, match=old.metadata.uid):
        await write(client, old)
    assert await client.get(Gadget, *new.key) == new
    await client.delete(new)
    with pytest.raises(NotFound):
        await write(client, old)
    assert await client.find(Gadget, *new.key) is None


async def test_an_outdated_version_of_the_same_object_still_writes(client, namespace):
    await install(client, Gadget)
    first = await client.create(named(Gadget, "g", namespace))
    await client.patch(first, LABEL)
    assert (await client.patch(first, NOTE, subresource="status")).status.note == "stale"
    first.spec.size = 3
    assert (await client.apply(first)).spec.size == 3


async def test_subresources_leave_a_successor_alone(client, namespace):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": POD}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    head = {"metadata": {"name": "x", "namespace": namespace}}
    old, new = await replaced(client, Deployment.from_dict(head | {"spec": spec}))
    with pytest.raises(NotFound):
        await client.subresource(old, "scale").patch(Scale, {"spec": {"replicas": 5}})
    with pytest.raises(Conflict):
        await client.subresource(old, "scale").update(Scale.from_dict({"spec": {"replicas": 5}}))
    assert await client.get(Deployment, *new.key) == new

    await client.apply(named(ServiceAccount, "default", namespace))
    old, new = await replaced(client, Pod.from_dict(head | {"spec": POD}))
    with pytest.raises(Conflict):
        await client.subresource(old, "binding").create(
            Binding.from_dict({"target": {"name": "n"}})
        )
    with pytest.raises(NotFound):
        await client.patch(old, {"status": {"message": "stale"}}, subresource="status")
    assert await client.get(Pod, *new.key) == new


async def test_an_eviction_names_the_pod_that_was_read(client, namespace):
    await client.apply(named(ServiceAccount, "default", namespace))
    pod = Pod.from_dict({"metadata": {"name": "x", "namespace": namespace}, "spec": POD})
    old, new = await replaced(client, pod)
    # With a version among the preconditions, the server answers without retrying for ten seconds.
    options = {"preconditions": {"resourceVersion": new.metadata.resource_version}}
    with pytest.raises(Conflict, match=old.metadata.uid):
        await client.subresource(old, "eviction").create(
            Eviction.from_dict({"deleteOptions": options})
        )


async def test_a_copy_under_another_name_or_namespace_is_applied(sandbox, client, namespace):
    source = await client.create(named(ConfigMap, "source", namespace, data={"a": "1"}))
    elsewhere = source.model_copy(deep=True)
    elsewhere.metadata.namespace = sandbox.create_namespace()
    document = source.to_dict()
    document["metadata"]["name"] = "renamed"
    for copy in (elsewhere, ConfigMap.from_dict(document)):
        assert (await client.apply(copy)).metadata.uid != source.metadata.uid
        copy.data["a"] = "2"
        assert (await client.apply(copy)).data == {"a": "2"}
        assert (await client.patch(copy, LABEL)).metadata.labels == {"a": "b"}


async def test_an_object_from_another_server_or_a_file_is_applied(client, namespace, proxy):
    source = await client.create(named(ConfigMap, "source", namespace, data={"a": "1"}))
    await client.delete(source)
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as other:
        assert (await other.apply(source)).data == {"a": "1"}
    exported = named(ConfigMap, "exported", data={"a": "1"})
    exported.metadata.uid = "from-another-cluster"
    await apply_all(client, [exported], namespace=namespace)
    assert await client.find(ConfigMap, "exported", namespace)


async def test_a_copy_of_what_another_library_has_read_is_applied(sandbox, client, namespace):
    def read_elsewhere(name):
        made = sandbox.kubectl("create", "configmap", name, "--namespace", namespace, "-ojson")
        copy = ConfigMap.from_dict(json.loads(made))
        copy.metadata.name = "copy"
        return copy

    assert (await client.apply(read_elsewhere("first"))).name == "copy"
    assert (await client.patch(read_elsewhere("second"), LABEL)).metadata.labels == {"a": "b"}
    unknown = named(ConfigMap, "copy", namespace)
    unknown.metadata.uid = "of-no-object"
    with pytest.raises(NotFound):
        await client.apply(unknown)
