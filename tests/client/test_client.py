import pytest

from ctrlpy import (
    AlreadyExists,
    Conflict,
    DecodeError,
    Invalid,
    KindNotServed,
    MetadataOnly,
    NotFound,
    ObjectMeta,
    Resource,
    Unstructured,
    owners,
)
from ctrlpy.api import autoscaling_v1
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Service, ServicePort, ServiceSpec
from ctrlpy.api.scheduling_v1 import PriorityClass
from tests.widgets import named


async def test_an_object_lives_through_every_verb(client, namespace):
    created = await client.create(named(ConfigMap, "a", namespace, data={"k": "1"}))
    with pytest.raises(AlreadyExists, match=f"create ConfigMap {namespace}/a"):
        await client.create(named(ConfigMap, "a", namespace))
    created.data["k"] = "2"
    updated = await client.update(created)
    with pytest.raises(Conflict):
        await client.update(created)
    await client.patch(updated, {"data": {"m": "3"}})
    await client.patch(updated, [{"op": "remove", "path": "/data/k"}], strategy="json")
    assert (await client.get(ConfigMap, "a", namespace)).data == {"m": "3"}
    assert await client.delete(updated)
    assert not await client.delete(updated)
    assert await client.find(ConfigMap, "a", namespace) is None
    with pytest.raises(NotFound, match=f"get ConfigMap {namespace}/a"):
        await client.get(ConfigMap, "a", namespace)


async def test_preconditions_protect_a_changed_or_replaced_object(client, namespace):
    old = await client.create(named(ConfigMap, "a", namespace))
    await client.patch(old, {"data": {"k": "v"}}, if_unchanged=True)
    for patch, strategy in [({"data": None}, "merge"), ({"data": None}, "strategic"), ([], "json")]:
        with pytest.raises(Conflict):
            await client.patch(old, patch, strategy=strategy, if_unchanged=True)
    with pytest.raises(Conflict):
        await client.delete(old, if_unchanged=True)
    await client.delete(old)
    new = await client.create(named(ConfigMap, "a", namespace))
    assert not await client.delete(old)
    assert await client.get(ConfigMap, "a", namespace) == new


async def test_a_dry_run_changes_nothing(client, namespace):
    kept = await client.create(named(ConfigMap, "a", namespace))
    assert (await client.create(named(ConfigMap, "b", namespace), dry_run=True)).metadata.uid
    assert (await client.patch(kept, {"data": {"k": "v"}}, dry_run=True)).data == {"k": "v"}
    await client.apply(named(ConfigMap, "a", namespace, data={"k": "v"}), dry_run=True)
    await client.delete(kept, dry_run=True)
    await client.delete_all(ConfigMap, namespace=namespace, dry_run=True)
    assert await client.list(ConfigMap, namespace=namespace) == [kept]


async def test_lists_filter_and_sort_and_delete_all_takes_only_the_matches(client, namespace):
    owner = await client.create(named(ConfigMap, "c", namespace, labels={"x": "1"}))
    child = await client.create(named(ConfigMap, "b"), owner=owner)
    await client.create(named(ConfigMap, "a", namespace, labels={"x": "2"}))
    assert owners.is_controlled_by(child, owner)

    async def names(**filters):
        return [obj.name for obj in await client.list(ConfigMap, namespace=namespace, **filters)]

    assert await names() == ["a", "b", "c"]
    assert await names(labels="x") == ["a", "c"]
    assert await names(fields="metadata.name=c") == ["c"]
    assert await names(owner=owner) == ["b"]
    with pytest.raises(ValueError, match="empty selector"):
        await client.delete_all(ConfigMap, namespace=namespace, labels={})
    await client.delete_all(ConfigMap, namespace=namespace, labels={"x": "1"})
    assert await names() == ["a", "b"]


async def test_a_strategic_patch_merges_lists_by_key(client, namespace):
    spec = ServiceSpec(ports=[ServicePort(name="a", port=1)])
    service = await client.create(named(Service, "s", namespace, spec=spec))
    patch = {"spec": {"ports": [{"name": "b", "port": 2}]}}
    patched = await client.patch(service, patch, strategy="strategic")
    assert sorted(port.name for port in patched.spec.ports) == ["a", "b"]


async def test_a_subresource_of_its_own_kind_is_read_and_written(client, namespace):
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "c", "image": "i"}]},
    }
    kind = Unstructured.of("v1", "ReplicationController")
    metadata = {"name": "r", "namespace": namespace}
    parent = await client.create(
        kind.from_dict({"metadata": metadata, "spec": {"template": template}})
    )
    scale = client.subresource(parent, "scale")
    current = await scale.get(autoscaling_v1.Scale)
    current.spec.replicas = 3
    await scale.update(current)
    assert (await client.get(kind, "r", namespace))["spec"]["replicas"] == 3
    assert (await scale.patch(autoscaling_v1.Scale, {"spec": {"replicas": 2}})).spec.replicas == 2


async def test_an_eviction_that_is_answered_with_a_status_returns_what_was_sent(client, namespace):
    kind = Unstructured.of("v1", "Pod")
    metadata = {"name": "p", "namespace": namespace}
    spec = {"containers": [{"name": "c", "image": "i"}]}
    pod = await client.create(kind.from_dict({"metadata": metadata, "spec": spec}))
    eviction = Unstructured.of("policy/v1", "Eviction").from_dict({})
    assert await client.subresource(pod, "eviction").create(eviction) is eviction
    assert await client.find(kind, *pod.key) is None


async def test_an_object_that_does_not_fit_is_never_skipped_unasked(client, namespace):
    class Numbers(Resource, group="", version="v1", kind="ConfigMap"):
        data: dict[str, int] = {}

    await client.create(named(ConfigMap, "good", namespace, data={"n": "1"}))
    await client.create(named(ConfigMap, "bad", namespace, data={"n": "x"}))
    with pytest.raises(DecodeError, match=r"bad does not fit Numbers: data\.n"):
        await client.list(Numbers, namespace=namespace)
    found = await client.list(Numbers, namespace=namespace, skip_undecodable=True)
    assert [obj.name for obj in found] == ["good"]


async def test_metadata_alone_can_be_read_and_patched_but_not_updated(client, namespace):
    await client.create(named(ConfigMap, "a", namespace, data={"k": "v"}))
    (partial,) = await client.list(MetadataOnly.of(ConfigMap), namespace=namespace)
    assert partial.to_dict().keys() == {"apiVersion", "kind", "metadata"}
    patched = await client.patch(partial, {"metadata": {"labels": {"x": "1"}}})
    assert (patched.kind, patched.metadata.labels) == ("ConfigMap", {"x": "1"})
    with pytest.raises(TypeError, match="erase"):
        await client.update(patched)
    assert (await client.get(ConfigMap, "a", namespace)).data == {"k": "v"}


async def test_a_kubernetes_asyncio_model_is_accepted(client, namespace):
    from kubernetes_asyncio.client import CoreV1Api, V1ConfigMap, V1ObjectMeta

    model = V1ConfigMap(metadata=V1ObjectMeta(name="a", namespace=namespace), data={"k": "v"})
    assert (await client.apply(model))["data"] == {"k": "v"}
    async with client.api_client() as api:
        assert (await CoreV1Api(api).read_namespaced_config_map("a", namespace)).data == {"k": "v"}


async def test_mistakes_get_clear_errors(client, namespace):
    with pytest.raises(ValueError, match="ConfigMap a needs a namespace"):
        await client.get(ConfigMap, "a")
    with pytest.raises(ValueError, match="name"):
        await client.find(ConfigMap, "", namespace)
    with pytest.raises(ValueError, match="name"):
        await client.delete(ConfigMap(metadata=ObjectMeta(namespace=namespace)))
    with pytest.raises(TypeError, match=r"Unstructured\.from_dict"):
        await client.create({"kind": "ConfigMap"})
    with pytest.raises(TypeError, match="pass a name and a namespace, not None"):
        await client.find(ConfigMap, None, namespace)
    with pytest.raises(TypeError, match="names no kind"):
        await client.list(Unstructured)
    with pytest.raises(KindNotServed):
        await client.list(Unstructured.of("nowhere.example.com/v1", "Thing"))
    with pytest.raises(Invalid, match=r"create Namespace Bad.*metadata\.name"):
        await client.create(named(Namespace, "Bad"))


async def test_a_namespace_is_refused_where_it_would_not_narrow_a_deletion(client, namespace):
    labels = {"test": namespace}
    kept = await client.create(named(PriorityClass, namespace, labels=labels, value=1))
    with pytest.raises(ValueError, match="cluster-scoped"):
        await client.delete_all(PriorityClass, namespace=namespace, labels=labels)
    assert await client.delete(kept)
