import pytest

from ctrlpy import ConnectionFailed, MetadataOnly, ObjectMeta, Resource
from ctrlpy.api.core_v1 import ConfigMap, Container, Namespace, Pod, PodSpec, Secret
from ctrlpy.codegen import crd_for
from ctrlpy.rest import Backoff
from ctrlpy.testing import eventually
from tests.caching import cached_client, reads
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, GadgetSpec, absent, install, named, uninstall


async def test_watched_kinds_cost_no_request_and_each_reader_gets_its_own_object(
    client, namespace, operate, proxy
):
    await client.create(named(ConfigMap, "a", namespace, labels={"x": "1"}, data={"k": "v"}))
    cached = await cached_client(operate, proxy, ConfigMap)
    mark = len(proxy.requests)
    (await cached.get(ConfigMap, "a", namespace)).data.clear()
    (listed,) = await cached.list(ConfigMap, labels="x=1")
    assert (listed.kind, listed.data) == ("ConfigMap", {"k": "v"})
    assert await cached.keys(ConfigMap, namespace=namespace) == [listed.key]
    assert await cached.find(ConfigMap, "b", namespace) is None
    assert (await cached.get(MetadataOnly.of(ConfigMap), "a", namespace)).metadata.labels
    assert reads(proxy, mark, "configmaps") == []

    await cached.live.get(ConfigMap, "a", namespace)
    await cached.find(ConfigMap, "a", "default")
    assert len(reads(proxy, mark, "configmaps")) == 2
    await cached.list(Secret, namespace=namespace)
    assert [r.query.get("watch") for r in proxy.requests if "secrets" in r.path] == [None]


async def test_reads_outside_a_selector_go_to_the_server(client, namespace, operate, proxy):
    await client.create(named(ConfigMap, "in", namespace, labels={"x": "1", "y": "2"}))
    await client.create(named(ConfigMap, "out", namespace))
    cached = await cached_client(operate, proxy, ConfigMap, labels="x=1")
    mark = len(proxy.requests)
    assert len(await cached.list(ConfigMap, labels="x=1,y")) == 1
    assert reads(proxy, mark, "configmaps") == []
    assert len(await cached.list(ConfigMap, namespace=namespace)) == 2
    assert await cached.find(ConfigMap, "out", namespace)


async def test_a_live_list_keeps_to_the_managers_namespaces(
    sandbox, client, namespace, operate, proxy
):
    await client.create(named(Secret, "ours", namespace))
    await client.create(named(Secret, "theirs", sandbox.create_namespace()))
    cached = await cached_client(operate, proxy)
    assert [secret.name for secret in await cached.list(Secret)] == ["ours"]


def pod(name, namespace, **metadata):
    spec = PodSpec(containers=[Container(name="c", image="i")])
    return Pod(metadata=ObjectMeta(name=name, namespace=namespace, **metadata), spec=spec)


@pytest.mark.parametrize("kind", [ConfigMap, Pod, Gadget])
async def test_every_write_shows_at_once_while_the_watch_is_silent(
    kind, client, namespace, operate, proxy
):
    await install(client, Gadget)
    cached = await cached_client(operate, proxy, kind)
    proxy.hold_events()

    def new(name, **metadata):
        if kind is Pod:
            return pod(name, namespace, **metadata)
        return kind(metadata=ObjectMeta(name=name, namespace=namespace, **metadata))

    async def names(**filters):
        return [obj.name for obj in await cached.list(kind, **filters)]

    first = await cached.create(new("a"))
    await cached.patch(first, {"metadata": {"labels": {"x": "1"}}})
    assert await names(labels="x") == ["a"]
    await cached.delete(first)
    assert await names() == []
    second = await cached.create(new("a", finalizers=["example.com/hold"]))
    await cached.delete(second)
    held = await cached.get(kind, "a", namespace)
    assert (held.metadata.uid, held.deleting) == (second.metadata.uid, True)
    await cached.patch(held, {"metadata": {"finalizers": None}})
    assert await names() == []

    await client.create(new("unseen"))
    await cached.delete(new("unseen"))
    await cached.create(new("b"))
    await cached.create(new("c", finalizers=["example.com/hold"]))
    await cached.delete_all(kind, namespace=namespace)
    assert [(obj.name, obj.deleting) for obj in await cached.list(kind)] == [("c", True)]

    proxy.heal()
    await client.create(new("a"))
    await eventually(lambda: cached.find(kind, "a", namespace))
    assert await names() == ["a", "c"]


async def test_a_terminating_namespace_is_not_taken_for_gone(client, namespace, operate, proxy):
    cached = await cached_client(operate, proxy, Namespace)
    proxy.hold_events()
    await cached.delete(named(Namespace, namespace))
    assert (await cached.get(Namespace, namespace)).deleting


@pytest.mark.parametrize("scope", [{"labels": "x=1"}, {"fields": "type=example.com/a"}])
async def test_writes_move_objects_in_and_out_of_a_narrow_watch(scope, namespace, operate, proxy):
    cached = await cached_client(operate, proxy, Secret, **scope)
    proxy.hold_events()
    inside = await cached.create(
        named(Secret, "a", namespace, labels={"x": "1"}, type="example.com/a")
    )
    await cached.create(named(Secret, "b", namespace))
    assert await cached.list(Secret, **scope) == [inside]
    await cached.patch(inside, {"metadata": {"labels": None}})
    assert len(await cached.list(Secret, **scope)) == ("fields" in scope)


async def test_a_write_in_one_version_shows_in_the_cache_of_another(
    client, namespace, operate, proxy
):
    class Twin(Resource, group="versions.example.com", version="v1"):
        spec: GadgetSpec = GadgetSpec()

    class TwinV2(Twin, version="v2"):
        pass

    await install(client, crd=crd_for(Twin, TwinV2))
    cached = await cached_client(operate, proxy, Twin)
    proxy.hold_events()
    await cached.create(named(TwinV2, "a", namespace, spec=GadgetSpec(size=2)))
    (twin,) = await cached.list(Twin)
    assert (twin.gvk.version, twin.spec.size) == ("v1", 2)


async def test_a_create_that_landed_unanswered_shows_in_the_next_read(namespace, operate, proxy):
    cached = await cached_client(operate, proxy, ConfigMap)
    proxy.hold_events()
    for count, metadata in enumerate([{"name": "a"}, {"generate_name": "b-"}], 1):
        proxy.drop_responses(method="POST", count=1)
        with pytest.raises(ConnectionFailed):
            await cached.create(ConfigMap(metadata=ObjectMeta(namespace=namespace, **metadata)))
        assert len(await cached.list(ConfigMap)) == count


async def test_an_outside_deletion_reaches_the_cache(client, namespace, operate, proxy):
    cached = await cached_client(operate, proxy, ConfigMap)
    await client.delete(await cached.create(named(ConfigMap, "a", namespace)))
    await eventually(lambda: absent(cached, ConfigMap, "a", namespace))


class Latecomer(Resource, group="late.example.com", version="v1"):
    pass


async def test_a_write_to_a_kind_that_has_just_appeared_is_read_back(
    client, namespace, operate, monkeypatch
):
    # The watch looks for the kind as seldom as it does after a long absence.
    monkeypatch.setattr("ctrlpy.cache.watch.Backoff", lambda *_: Backoff(4.0, 4.0))
    await install(client, Gadget)
    reconciler = Scripted(setup=lambda builder: builder.owns(Latecomer, optional=True))
    operator = await operate(reconciler, install_crds=False)
    await operator.settle()
    crd = await install(client, Latecomer)
    await reconciler.client.create(named(Latecomer, "x", namespace))
    assert await reconciler.client.find(Latecomer, "x", namespace)
    assert len(await reconciler.client.list(Latecomer, namespace=namespace)) == 1
    await uninstall(client, crd)
