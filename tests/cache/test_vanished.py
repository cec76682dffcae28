"""Whatever this process knew to exist is reported when it vanishes, also if no event says so."""

import pytest

from ctrlpy import predicates
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named


@pytest.fixture
async def gadget(client, namespace):
    await install(client, Gadget)
    return await client.create(named(Gadget, "g", namespace))


@pytest.mark.parametrize("scope", [{}, {"fields": "metadata.name=child"}])
@pytest.mark.parametrize("learn", ["apply", "get", "list"])
async def test_a_child_whose_whole_life_the_watch_missed_starts_a_pass(
    learn, scope, gadget, client, operate, proxy
):
    reconciler = Scripted(setup=lambda builder: builder.owns(ConfigMap, **scope))
    await (await operate(reconciler, kubeconfig=proxy.kubeconfig)).settle(quiet=0.05)
    proxy.hold_events(path="/configmaps")
    writer = reconciler.client if learn == "apply" else client
    child = await writer.apply(named(ConfigMap, "child"), owner=gadget)
    if learn == "get":
        await reconciler.client.live.get(ConfigMap, *child.key)
    elif learn == "list":
        await reconciler.client.live.list(ConfigMap)
    await client.delete(child)
    assert reconciler.passes["g"] == 1
    proxy.expire_watches(path="/configmaps", count=1)
    await eventually(lambda: reconciler.passes["g"] > 1, timeout=10)


async def test_an_edit_that_was_undone_unseen_passes_a_predicate(gadget, client, operate, proxy):
    def setup(builder):
        builder.owns(ConfigMap, when=lambda old, new: old.data != new.data)

    child = await client.create(named(ConfigMap, "child", data={"a": "0"}), owner=gadget)
    reconciler = Scripted(setup=setup)
    await (await operate(reconciler, kubeconfig=proxy.kubeconfig)).settle(quiet=0.05)
    proxy.hold_events(path="/configmaps")
    await reconciler.client.patch(child, {"data": {"a": "1"}})
    await client.patch(child, {"data": {"a": "0"}})
    proxy.expire_watches(path="/configmaps", count=1)
    await eventually(lambda: reconciler.passes["g"] > 1, timeout=10)


async def test_a_namesake_that_only_a_list_shows_is_a_new_object(gadget, client, operate, proxy):
    def setup(builder):
        builder.reconciles(Gadget, when=predicates.generation_changed)

    reconciler = Scripted(setup=setup)
    await (await operate(reconciler, kubeconfig=proxy.kubeconfig)).settle(quiet=0.05)
    proxy.hold_events()
    await client.delete(gadget)
    successor = await client.create(named(Gadget, *gadget.key))
    proxy.expire_watches(count=1)
    await eventually(lambda: reconciler.seen[-1] == successor, timeout=10)
