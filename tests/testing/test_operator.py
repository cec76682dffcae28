import pytest

from ctrlpy import (
    Conflict,
    Forbidden,
    Plugin,
    Reconciler,
    Result,
)
from ctrlpy.api.core_v1 import ConfigMap, Event, Node, Pod, Secret
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, GadgetSpec, named


class Noting(Reconciler[Gadget]):
    """Notes a gadget's size in its status. A negative size fails the pass."""

    def __init__(self):
        self.calls = []

    def setup(self, builder):
        builder.source(self.source)

    async def source(self, enqueue):
        self.calls.append("source")

    async def reconcile(self, gadget):
        self.calls.append(gadget.name)
        gadget.status.note = str(gadget.spec.size)
        self.events.normal(gadget, "Noted", "The size is noted")
        if gadget.spec.size < 0:
            raise ValueError("negative")
        return Result(requeue_after=0)

    async def missing(self, request):
        self.calls.append(f"missing {request.name}")


class Bundle(Plugin):
    name = "bundle"
    defines = (Gadget,)

    def __init__(self):
        super().__init__()
        self.noting = Noting()

    def setup(self, manager):
        manager.add(self.noting)
        manager.add_runnable(self.runnable)

    async def runnable(self):
        self.noting.calls.append("runnable")

    def stand_ins(self):
        return [Sealer()]


class Sealer(Reconciler[Secret]):
    async def reconcile(self, secret):
        secret.immutable = True


async def test_a_single_pass_sees_the_latest_state_saves_its_edits_and_nothing_else_runs(
    client, namespace, operate, recorder
):
    bundle = Bundle()
    operator = await operate(bundle, manual=True, least_privilege=True)
    await client.create(named(Gadget, "other", namespace))
    gadget = await client.create(named(Gadget, "g", namespace))
    await client.patch(gadget, {"spec": {"size": 3}})

    assert await operator.reconcile(gadget) == Result(requeue_after=0)
    assert [each.reason for each in await client.list(Event, namespace=namespace)] == ["Noted"]
    assert (await client.get(Gadget, "g", namespace)).status.note == "3"
    assert recorder.writes(by=operator) == [("patch", "gadgets/status")]

    await client.delete(gadget)
    assert await operator.reconcile(gadget) is None
    await operator.settle()
    assert bundle.noting.calls == ["g", "missing g"]


async def test_a_single_pass_raises_its_error_after_saving(client, namespace, operate):
    operator = await operate(Noting(), manual=True)
    gadget = await client.create(named(Gadget, "g", namespace, spec=GadgetSpec(size=-1)))
    with pytest.raises(ValueError, match="negative"):
        await operator.reconcile(gadget)
    assert (await client.get(Gadget, "g", namespace)).status.note == "-1"


async def test_a_single_pass_shows_missing_rights_and_dropped_edits(client, namespace, operate):
    class Prying(Reconciler[Gadget]):
        async def reconcile(self, gadget):
            await self.client.find(Secret, "s", namespace)

    class Overtaken(Reconciler[Gadget]):
        on_conflict = "rerun"

        async def reconcile(self, gadget):
            await client.patch(gadget, {"spec": {"size": 1}})
            gadget.status.note = "stale"

    operator = await operate(Prying(), Overtaken(), manual=True, least_privilege=True)
    gadget = await client.create(named(Gadget, "g", namespace))
    with pytest.raises(ValueError, match="pass controller= with one of: prying, overtaken"):
        await operator.reconcile(gadget)
    with pytest.raises(Forbidden, match="secrets"):
        await operator.reconcile(gadget, controller="prying")
    with pytest.raises(Conflict):
        await operator.reconcile(gadget, controller="overtaken")


async def test_a_single_pass_that_cannot_run_says_why(namespace, operate):
    gadget = named(Gadget, "g", namespace)
    with pytest.raises(RuntimeError, match="start it with manual=True"):
        await (await operate(Noting())).reconcile(gadget)
    operator = await operate(Noting(), manual=True)
    with pytest.raises(ValueError, match="no reconciler of this operator is for ConfigMap"):
        await operator.reconcile(named(ConfigMap, "c", namespace))
    with pytest.raises(ValueError, match="does not watch the namespace of default/g"):
        await operator.reconcile(named(Gadget, "g", "default"))
    with pytest.raises(TypeError, match="takes an object, not str"):
        await operator.reconcile("g")
    await operator.stop()
    with pytest.raises(RuntimeError, match="not running"):
        await operator.reconcile(gadget)


async def test_the_record_tells_writers_apart_and_starts_again_at_a_mark(
    client, namespace, operate, proxy, recorder
):
    direct = await operate(Noting(), manual=True)
    proxied = await operate(Sealer(), manual=True, kubeconfig=proxy.kubeconfig)
    await direct.reconcile(await client.create(named(Gadget, "g", namespace)))
    await proxied.reconcile(await client.create(named(Secret, "s", namespace)))
    assert recorder.writes(by=direct) == [("patch", "gadgets/status")]
    assert recorder.writes(by=proxied) == [("patch", "secrets")]
    assert len(recorder.writes(namespace=namespace)) == 4
    assert recorder.writes(namespace="kube-public") == []

    recorder.mark()
    await client.get(Secret, "s", namespace)
    assert [(r.verb, r.name) for r in recorder.requests(namespace=namespace)] == [("get", "s")]
    with pytest.raises(TypeError, match="takes the Operator"):
        recorder.writes(by=Sealer())


async def test_stand_ins_and_the_controller_manager_last_as_long_as_the_operator(
    sandbox, client, namespace, operate
):
    had_node = await client.find(Node, "sandbox") is not None
    operator = await operate(Bundle(), manual=True, stand_ins=True, controller_manager=True)
    spec = {"containers": [{"name": "c", "image": "c:1"}]}
    await client.create(named(Pod, "p", namespace, spec=spec))
    await client.create(named(Secret, "s", namespace))

    async def all_have_acted():
        assert (await client.get(Pod, "p", namespace)).status.phase == "Running"
        assert (await client.get(Secret, "s", namespace)).immutable
        assert await client.get(ConfigMap, "kube-root-ca.crt", namespace)
        assert await client.get(Node, "sandbox")

    await eventually(all_have_acted)
    await operator.stop()
    assert not sandbox._processes.running("kube-controller-manager")
    assert (await client.find(Node, "sandbox") is not None) == had_node


async def test_a_right_that_was_not_declared_fails_the_test(client, namespace, operate, caplog):
    async def act(self, gadget):
        await self.client.find(Secret, "s", namespace)

    operator = await operate(Scripted(act), least_privilege=True)
    await client.create(named(Gadget, "g", namespace))
    with pytest.raises(AssertionError, match=r'cannot get resource "secrets".*builder\.needs'):
        await operator.settle()
    assert "builder.needs" in caplog.text
