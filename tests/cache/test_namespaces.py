import functools

import pytest

from ctrlpy import Reconciler, TerminalError
from ctrlpy.api.core_v1 import ConfigMap, Namespace
from ctrlpy.cache.informer import Informer
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named


async def label(client, namespace, value):
    await client.patch(named(Namespace, namespace), {"metadata": {"labels": {"tenant-of": value}}})


async def test_namespaces_come_and_go_with_their_label_and_leaving_is_no_deletion(
    sandbox, client, namespace, operate
):
    gone = []

    async def act(self, gadget):
        await self.client.apply(named(ConfigMap, gadget.name), owner=gadget)

    async def missing(request):
        gone.append(request)

    await install(client, Gadget)
    other = sandbox.create_namespace()
    first = await client.create(named(Gadget, "first", namespace))
    await client.create(named(Gadget, "second", other))
    reconciler = Scripted(act, lambda builder: builder.owns(ConfigMap), missing=missing)
    scope = {"namespace_selector": {"tenant-of": namespace}}
    operator = await operate(reconciler, least_privilege=True, **scope)
    await operator.settle()
    assert reconciler.passes == {}
    assert await reconciler.client.list(Gadget) == await reconciler.client.live.list(Gadget) == []

    for each in (namespace, other):
        await label(client, each, namespace)
    await eventually(lambda: client.find(ConfigMap, "first", namespace))
    await eventually(lambda: client.find(ConfigMap, "second", other))
    await operator.settle()

    await label(client, namespace, None)
    await operator.settle()
    before = reconciler.passes["first"]
    await client.patch(first, {"spec": {"size": 1}})
    await operator.settle()
    assert [gadget.name for gadget in await reconciler.client.list(Gadget)] == ["second"]
    assert (await reconciler.client.get(Gadget, *first.key)).spec.size == 1
    assert (reconciler.passes["first"], gone) == (before, [])

    await label(client, namespace, namespace)
    await eventually(lambda: reconciler.seen[-1].spec.size == 1)


async def test_failures_leave_with_their_namespace(client, namespace, operate):
    async def act(*_):
        raise TerminalError("for good")

    await install(client, Gadget)
    await client.create(named(Gadget, "broken", namespace))
    await label(client, namespace, namespace)
    scope = {"namespace_selector": {"tenant-of": namespace}}
    manager = (await operate(Scripted(act), **scope)).manager
    await eventually(lambda: any(state.failing for state in manager.report()))
    await label(client, namespace, None)
    await eventually(lambda: manager.report() == [])


@pytest.mark.parametrize("from_the_start", [False, True])
async def test_a_namespace_that_cannot_be_listed_waits_alone(
    proxy, sandbox, client, namespace, operate, from_the_start
):
    await install(client, Gadget)
    other = sandbox.create_namespace()
    await client.create(named(Gadget, "late", other))
    await label(client, namespace, namespace)
    reconciler = Scripted(setup=lambda builder: builder.owns(ConfigMap))
    scope = {"namespace_selector": f"tenant-of={namespace}"}
    start = functools.partial(operate, reconciler, kubeconfig=proxy.kubeconfig, **scope)
    if not from_the_start:
        await (await start()).settle()
    refusal = proxy.respond(403, path=f"{other}/configmaps")
    await label(client, other, namespace)
    if from_the_start:
        await start()
    await eventually(lambda: refusal.hits > 1)
    await client.create(named(Gadget, "prompt", namespace))
    await eventually(lambda: reconciler.passes["prompt"])
    assert not reconciler.passes["late"]
    refusal.heal()
    await eventually(lambda: reconciler.passes["late"])


async def test_a_pass_looks_at_the_informer_of_its_own_namespace_alone(
    sandbox, client, operate, monkeypatch
):
    class Notes(Reconciler[ConfigMap]):
        async def reconcile(self, note):
            await self.client.list(ConfigMap, namespace=note.namespace)
            note.data["read"] = (await self.client.get(ConfigMap, "a", note.namespace)).name

    namespaces = [sandbox.create_namespace() for _ in range(3)]
    await (await operate(Notes(), namespaces=namespaces)).settle(quiet=0.05)
    asked, current = set(), Informer.current.fget
    spy = property(lambda informer: asked.add(informer.query.namespace) or current(informer))
    monkeypatch.setattr(Informer, "current", spy)
    await client.create(named(ConfigMap, "a", namespaces[1]))

    async def saved():
        return (await client.get(ConfigMap, "a", namespaces[1])).data

    await eventually(saved)
    assert asked <= {namespaces[1]}
