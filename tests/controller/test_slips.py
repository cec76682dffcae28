"""Mistakes that Python lets pass, and that would leave an operator quietly doing nothing."""

import asyncio
import functools
from unittest import mock

import pytest

from ctrlpy import Manager, Plugin, Reconciler, SetupError, TerminalError
from ctrlpy.api.core_v1 import ConfigMap, Event, Secret
from ctrlpy.cli.rehearsal import _NOWHERE
from ctrlpy.codegen import CodegenError
from ctrlpy.testing import eventually, eventually_gone
from ctrlpy.webhook import Denied, ValidatingWebhook
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, named

NEVER_AWAITED = functools.partial(pytest.warns, RuntimeWarning, match="never awaited")


async def nothing(self, obj):
    pass


def with_members(members):
    class Slip(Reconciler[Gadget]):
        reconcile = nothing

    for name, member in members.items():
        setattr(Slip, name, member)
    return Slip()


def test_a_finalizer_without_finalize_is_refused():
    with pytest.raises(SetupError, match="needs an `async def finalize"):
        Manager(with_members({"finalizer": "a.io/b", "finalise": nothing}), config=_NOWHERE)


@pytest.mark.parametrize(
    ("members", "hint"),
    [
        ({"finalizers": ["a.io/b"]}, "did you mean `finalizer`"),
        ({"resync_period": 60}, "did you mean `resync`"),
        ({"set_up": lambda *_: None}, "did you mean `setup`"),
        ({"finalize": nothing}, "no `finalizer` is named"),
        ({"finalize": nothing, "finalizer": None}, None),
        ({"resync_period": 60, "resync": 60}, None),
    ],
)
async def test_a_member_that_would_have_no_effect_is_warned_of(members, hint, operate, caplog):
    await (await operate(with_members(members))).settle(quiet=0.05)
    warnings = [r.msg["hint"] for r in caplog.records if "looks like a mistake" in r.getMessage()]
    assert [hint in each for each in warnings] == ([True] if hint else [])


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (lambda builder: builder.needs(Secret, ["get"]), "one by one"),
        (lambda builder: builder.owns(Secret | ConfigMap), "a list of the versions"),
        (lambda builder: builder.watches(Secret), "to_requests"),
        (lambda _: ConfigMap(name="a"), r"metadata=ObjectMeta\(name="),
    ],
)
def test_a_wrong_argument_is_answered_with_the_right_one(setup, message):
    with pytest.raises(TypeError, match=message):
        Manager(Scripted(setup=setup), config=_NOWHERE)


async def test_a_plugin_must_say_whose_kind_it_reconciles(operate):
    class Silent(Plugin):
        name = "silent"

        def setup(self, manager):
            manager.add(Scripted())

    with pytest.raises(CodegenError, match="Gadget: list it in its plugin's `defines`"):
        await operate(Silent())


async def test_a_forgotten_await_fails_the_pass_and_keeps_the_finalizer(client, namespace, operate):
    class Forgetful(Reconciler[Gadget]):
        finalizer = "a.io/b"

        async def finalize(self, gadget):
            self.client.delete(named(ConfigMap, "c", namespace))

    operator = await operate(Forgetful(), manual=True)
    gadget = await client.create(named(Gadget, "g", namespace, finalizers=["a.io/b"]))
    await client.delete(gadget)
    with NEVER_AWAITED(), pytest.raises(TypeError, match=r"delete\(...\) did nothing: put `await`"):
        await operator.reconcile(gadget)
    with pytest.raises(AssertionError, match=r"is held by \['a.io/b'\]"):
        await eventually_gone(client, gadget, timeout=0.3)


async def test_a_call_that_is_handed_to_a_task_is_not_forgotten(client, namespace, operate):
    async def later(call):
        await go.wait()
        return await call

    async def act(self, gadget):
        self.task = asyncio.create_task(later(self.client.create(named(ConfigMap, "c", namespace))))

    go = asyncio.Event()
    operator = await operate(reconciler := Scripted(act), manual=True)
    await operator.reconcile(await client.create(named(Gadget, "g", namespace)))
    go.set()
    assert (await reconciler.task).name == "c"


async def test_a_checked_method_is_still_mocked_as_an_async_one(client):
    with mock.patch.object(client, "create") as create:
        assert isinstance(create, mock.AsyncMock)


async def test_a_check_that_forgets_await_does_not_pass(client, namespace):
    with NEVER_AWAITED(), pytest.raises(TypeError, match=r"find\(...\) did nothing"):
        await eventually(lambda: client.find(ConfigMap, "absent", namespace) is not None)


async def test_a_namesake_does_not_keep_an_object_from_being_gone(client, namespace):
    unread = named(ConfigMap, "c", namespace)
    first = await client.create(unread)
    await client.delete(first)
    await client.create(unread)
    await eventually_gone(client, first)
    with pytest.raises(AssertionError, match="still exists"):
        await eventually_gone(client, unread, timeout=0.3)


async def test_a_right_that_was_not_declared_fails_the_test(client, namespace, operate, caplog):
    async def act(self, gadget):
        await self.client.find(Secret, "s", namespace)

    operator = await operate(Scripted(act), least_privilege=True)
    await client.create(named(Gadget, "g", namespace))
    with pytest.raises(AssertionError, match=r'cannot get resource "secrets".*builder\.needs'):
        await operator.settle()
    assert "builder.needs" in caplog.text


async def test_a_failing_pass_shows_in_one_event_that_quotes_no_stray_text(
    client, namespace, operate
):
    async def act(self, gadget):
        if gadget.name == "warned":
            self.events.warning(gadget, "Mine", "said already")
        raise KeyError("hunter2") if gadget.name == "bug" else TerminalError("fix spec.size")

    operator = await operate(Scripted(act), least_privilege=True)
    for name in ("bug", "terminal", "warned"):
        await client.create(named(Gadget, name, namespace))
    await operator.settle(quiet=0.05)
    await operator.stop()
    events = await client.list(Event, namespace=namespace)
    assert [(each.involved_object.name, each.reason, each.message) for each in events] == [
        ("bug", "ReconcileFailed", "KeyError; see the operator's log"),
        ("terminal", "ReconcileFailed", "fix spec.size"),
        ("warned", "Mine", "said already"),
    ]


async def test_a_failing_reconciler_of_events_makes_no_more_of_them(client, namespace, operate):
    class Exporter(Reconciler[Event]):
        async def reconcile(self, event):
            raise TerminalError("the sink is down")

    await client.create(named(Event, "seed", namespace, involved_object={"namespace": namespace}))
    operator = await operate(Exporter())
    await operator.settle(quiet=0.05)
    await operator.stop()
    assert [each.name for each in await client.list(Event, namespace=namespace)] == ["seed"]


@pytest.mark.parametrize("reviewed", [False, True])
async def test_a_new_rule_does_not_keep_an_old_object_from_going(
    reviewed, client, namespace, operate
):
    class Strict(ValidatingWebhook[ConfigMap]):
        reviews_finalizer_removal = reviewed

        async def validate(self, obj, request):
            raise Denied("too old")

    async def refused(**patch):
        with pytest.raises(Exception, match="too old"):
            await client.patch(old, patch)

    old = await client.create(named(ConfigMap, "c", namespace, finalizers=["a.io/a", "a.io/b"]))
    await operate(Strict())
    await refused(metadata={"finalizers": None})
    await client.delete(old)
    await refused(metadata={"finalizers": None}, data={"also": "this"})
    await refused(metadata={"finalizers": None, "labels": {"also": "this"}})
    if reviewed:
        await refused(metadata={"finalizers": None})
    else:
        await client.patch(old, {"metadata": {"finalizers": ["a.io/b"]}})
        await client.patch(old, {"metadata": {"finalizers": None}})
        await eventually_gone(client, old)
