import json
from typing import Any

import pytest

from ctrlpy import Request, Resource, TooLarge
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.cache.listing import PAGE_SIZE
from ctrlpy.codegen import crd_for
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.caching import reads
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named, uninstall

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_kinds_are_followed_as_their_crds_come_and_go(client, namespace, operate, caplog):
    class Late(Resource, group="late.example.com", version="v1"):
        pass

    async def count(self, gadget):
        gadget.status.note = f"{len(await self.client.list(Late))} late"

    def optionally(builder):
        builder.watches(Late, lambda late: [Request("g", namespace)], optional=True)

    async def shows(note):
        return (await client.get(Gadget, "g", namespace)).status.note == note

    await client.create(named(Gadget, "g", namespace))
    waiting = Scripted(setup=lambda builder: builder.reconciles(Late), name="waiting")
    operator = await operate(waiting, Scripted(count, optionally), install_crds=False)
    await operator.settle()
    assert await shows("0 late")
    assert "Waiting for Late" in operator.manager.report()[0].summary
    assert caplog.text.count("waiting for a kind") == 1
    for name in ("first", "second"):
        crd = await install(client, Late)
        await client.create(named(Late, name, namespace))
        await eventually(lambda: shows("1 late"))
        await eventually(lambda name=name: waiting.passes[name])
        await uninstall(client, crd)
        await eventually(lambda: shows("0 late"))
        await eventually(lambda: operator.manager.report()[0].key is None)


async def test_the_preferred_version_takes_over_when_it_appears(client, namespace, operate):
    class Old(Resource, group="upgrade.example.com", version="v1", kind="Tool"):
        pass

    class New(Old, version="v2"):
        pass

    gone = []

    async def missing(request):
        gone.append(request)

    await install(client, Old)
    await client.create(named(Old, "t", namespace))
    reconciler = Scripted(setup=lambda builder: builder.reconciles([New, Old]), missing=missing)
    await (await operate(reconciler, install_crds=False)).settle()
    await install(client, crd=crd_for(Old, New))
    await eventually(lambda: type(reconciler.seen[-1]) is New)
    assert (type(reconciler.seen[0]), gone) == (Old, [])
    assert await reconciler.client.served(Old, New) is New


def config_maps(builder):
    builder.reconciles(ConfigMap)


async def test_a_watch_that_is_reset_or_cut_resumes_without_a_relist(
    client, namespace, operate, proxy
):
    reconciler = Scripted(setup=config_maps)
    operator = await operate(reconciler, kubeconfig=proxy.kubeconfig)
    await operator.settle()
    mark = len(proxy.requests)
    cut = proxy.cut_watches(count=1)
    await client.create(named(ConfigMap, "a", namespace))
    await eventually(lambda: reconciler.passes["a"])
    await eventually(
        lambda: not runtime_of(operator.manager).controllers[0].watch.informers[namespace]._failures
    )
    reset = proxy.reset(watch=True)
    await client.create(named(ConfigMap, "b", namespace))
    await eventually(lambda: reconciler.passes["b"])
    assert (cut.hits, reset.hits, reconciler.passes) == (1, 1, {"a": 1, "b": 1})
    assert str(PAGE_SIZE) not in [r.query["limit"] for r in reads(proxy, mark, "configmaps")]


async def test_an_expired_watch_or_page_relists_and_delivers_what_was_missed(
    client, namespace, operate, proxy, monkeypatch
):
    gone = []

    async def missing(request):
        gone.append(request.name)

    monkeypatch.setattr("ctrlpy.cache.listing.PAGE_SIZE", 2)
    made = {name: await client.create(named(ConfigMap, name, namespace)) for name in "abcde"}
    reconciler = Scripted(setup=config_maps, missing=missing)
    operator = await operate(reconciler, kubeconfig=proxy.kubeconfig)
    await operator.settle()
    proxy.hold_events()
    await client.delete(made["a"])
    await client.delete(made["b"])
    await client.create(named(ConfigMap, "b", namespace))
    page = proxy.respond(410, path="continue=", count=1)
    proxy.expire_watches(count=1)
    await eventually(lambda: gone and reconciler.passes["b"] == 2)
    assert (gone, page.hits) == (["a"], 1)
    assert reconciler.passes == {"a": 1, "b": 2, "c": 1, "d": 1, "e": 1}


@pytest.mark.parametrize("character", ["x", "<"], ids=["1 MB", "6 MB once escaped"])
async def test_a_large_object_is_watched_listed_and_patched(
    character, client, namespace, operate, caplog
):
    async def act(self, config):
        config.metadata.labels[self.name] = str(len(config.data["big"]))

    await (await operate(Scripted(act, config_maps, name="watched"))).settle()
    await client.create(named(ConfigMap, "c", namespace, data={"big": character * 1_000_000}))
    await operate(Scripted(act, config_maps, name="listed"))
    await eventually(lambda: client.keys(ConfigMap, labels="watched=1000000,listed=1000000"))
    assert "watch failing" not in caplog.text
    with pytest.raises(TooLarge, match=f"create ConfigMap {namespace}/huge"):
        await client.create(named(ConfigMap, "huge", namespace, data={"big": "x" * 4_000_000}))


async def test_an_object_nested_too_deep_to_parse_hides_no_other(
    sandbox, client, namespace, operate
):
    class Nest(Resource, group="deep.example.com", version="v1"):
        spec: dict[str, Any] = {}

    await install(client, Nest)
    shallow = json.dumps(named(Nest, "deep", namespace, spec={"a": "HERE"}).to_dict())
    path = f"/apis/deep.example.com/v1/namespaces/{namespace}/nests"
    text = shallow.replace('"HERE"', "[" * 5000 + "]" * 5000)
    sandbox.kubectl("create", "--raw", path, "--filename=-", input=text)
    await client.create(named(Nest, "plain", namespace))
    reconciler = Scripted(setup=lambda builder: builder.reconciles(Nest))
    operator = await operate(reconciler)
    await operator.settle()
    assert reconciler.passes == {"plain": 1}
    assert "does not fit Nest" in operator.manager.report()[0].summary
