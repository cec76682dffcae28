import asyncio
import subprocess
import sys

import pytest

from ctrlpy import AlreadyExists, Client, Config, NotFound, PatchHelper, Unstructured, manifests
from ctrlpy.api.core_v1 import ConfigMap, Pod, Secret, ServiceAccount
from ctrlpy.cli.plans import format_plan
from ctrlpy.webhook import ValidatingWebhook
from tests.controller.scripted import Scripted, from_outside
from tests.widgets import Gadget, GadgetSpec, absent, install, named

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@pytest.fixture
def rehearse(client, namespace, operate):
    """Runs `act` dry for one Gadget, sees that nothing was stored, and returns the plan."""

    async def stored():
        kinds = (Gadget, ConfigMap, Secret)
        return [obj.to_dict() for k in kinds for obj in await client.list(k, namespace=namespace)]

    async def run(act, setup=None, **options):
        await install(client, Gadget)
        await client.create(named(Gadget, "g", namespace, spec=GadgetSpec(data={"a": "1"})))
        before = await stored()
        reconciler = Scripted(act, setup)
        operator = await operate(reconciler, dry_run=True, **options)
        await operator.settle(quiet=0.05)
        assert [state.summary for state in operator.manager.report() if state.failing] == []
        assert reconciler.passes == {"g": 1}
        assert await stored() == before
        return operator.manager.plan()

    return run


def outline(plan):
    return [(write.action, write.kind, write.key.name, bool(write.unverified)) for write in plan]


async def test_each_kind_of_write_is_planned_and_seen_by_its_own_pass(rehearse, client, namespace):
    for name in ("patched", "deleted", "kept"):
        await client.create(named(ConfigMap, name, namespace, data={"k": "old"}))
    await client.create(named(ConfigMap, "held", namespace, finalizers=["example.com/hold"]))
    await client.create(named(ConfigMap, "swept", namespace, labels={"sweep": "yes"}))

    async def act(self, gadget):
        def config(name, **fields):
            return named(ConfigMap, name, namespace, **fields)

        assert self.client.dry_run
        await self.client.create(config("created", data={"k": "v"}), owner=gadget)
        await self.client.create(config("brief", labels={"sweep": "yes"}))
        await self.client.patch(config("patched"), {"data": {"k": "new"}})
        await self.client.patch(config("kept"), {"data": {"k": "old"}})
        assert await self.client.delete(config("deleted"))
        assert not await self.client.delete(config("deleted"))
        assert await self.client.delete(config("held"))
        await self.client.delete_all(ConfigMap, namespace=namespace, labels={"sweep": "yes"})
        with pytest.raises(AlreadyExists):
            await self.client.create(config("created"))
        with pytest.raises(NotFound):
            await self.client.patch(config("deleted"), {"data": {"k": "new"}})
        left = await self.client.list(ConfigMap, namespace=namespace)
        assert {each.name: (each.data.get("k"), each.deleting) for each in left} == {
            "created": ("v", False),
            "held": (None, True),
            "kept": ("old", False),
            "patched": ("new", False),
        }

    plan = await rehearse(act)
    assert outline(plan) == [
        ("create", "ConfigMap", "created", False),
        ("create", "ConfigMap", "brief", False),
        ("change", "ConfigMap", "patched", False),
        ("delete", "ConfigMap", "deleted", False),
        ("delete", "ConfigMap", "held", False),
        ("delete", "ConfigMap", "swept", False),
        ("delete", "ConfigMap", "brief", True),
    ]
    assert plan[2].fields == (("data.k", "old", "new"),)


async def test_writes_to_one_object_build_on_each_other(rehearse):
    async def act(self, gadget):
        gadget.spec.data |= {"a": "2", "b": "1"}
        gadget.status.note = "begun"
        await PatchHelper(self.client, gadget).patch()
        await self.client.patch(gadget, {"spec": {"data": {"a": "1"}}})
        drop = [{"op": "remove", "path": "/spec/data/b"}]
        await self.client.patch(gadget, drop, strategy="json")
        gadget.status.note = "done"

    plan = await rehearse(act)
    assert [(write.fields, bool(write.unverified)) for write in plan] == [
        ((("status.note", None, "begun"),), False),
        ((("spec.data.a", "1", "2"), ("spec.data.b", None, "1")), False),
        ((("spec.data.a", "2", "1"),), False),
        ((), True),
        ((("status.note", "begun", "done"),), False),
    ]
    assert format_plan(plan[:3] + plan[4:]).splitlines()[2:5] == [
        '      + status.note: "done"',
        '      + spec.data.b: "1"',
        "",
    ]


async def test_what_needs_an_object_that_is_not_there_yet_is_unverified(rehearse, namespace):
    async def act(self, gadget):
        config = await self.client.apply(named(ConfigMap, "far", "not-there"))
        await self.client.patch(config, {"data": {"k": "v"}})
        await self.client.create(named(Secret, "far", "not-there"))
        await self.client.create(named(ServiceAccount, "runner", namespace))
        priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1}
        await self.client.create(Unstructured.from_dict(priority | {"metadata": {"name": "rush"}}))
        spec = {"serviceAccountName": "runner", "priorityClassName": "rush"}
        spec["containers"] = [{"name": "c", "image": "c"}]
        pod = Pod.from_dict({"metadata": {"name": "p", "namespace": namespace}, "spec": spec})
        await self.client.create(pod)
        await self.client.subresource(pod, "proxy").create(pod)

    reasons = [write.unverified for write in await rehearse(act)]
    assert reasons[:5] == [
        "the Namespace not-there does not exist yet",
        "it follows from an earlier planned write",
        "the Namespace not-there does not exist yet",
        "",
        "",
    ]
    assert reasons[5] in (
        "the ServiceAccount runner does not exist yet",
        "the PriorityClass rush does not exist yet",
    )
    assert reasons[6] == "proxy has no dry run, so it was not sent"


async def test_an_operator_that_may_not_get_what_it_patches_can_run_dry(
    rehearse, client, namespace
):
    config = await client.create(named(ConfigMap, "c", namespace))

    async def act(self, gadget):
        await self.client.patch(config, {"data": {"k": "v"}})

    (write,) = await rehearse(act, lambda b: b.needs(ConfigMap, "patch"), least_privilege=True)
    assert write.fields == (("data.k", None, "v"),)


async def test_no_other_client_gets_a_write_through(rehearse, client, namespace, proxy):
    config = Config.load(kubeconfig=proxy.kubeconfig)

    async def act(self, gadget):
        async with Client.connect(config) as second:
            await second.create(named(ConfigMap, "edge", namespace))
        with pytest.raises(RuntimeError, match="opened before the dry run"):
            await client.create(named(ConfigMap, "early", namespace))

    plan = await rehearse(act)
    assert f"+ create ConfigMap {namespace}/edge at {config.server}" in format_plan(plan)
    assert len(plan) == 1


async def test_a_pass_that_meets_a_concurrent_edit_is_reported(client, namespace, operate):
    async def act(self, gadget):
        await from_outside(client.patch(gadget, {"spec": {"size": 2}}))
        gadget.status.note = "seen"

    await install(client, Gadget)
    await client.create(named(Gadget, "g", namespace))
    operator = await operate(Scripted(act, on_conflict="rerun"), dry_run=True)
    await operator.settle(quiet=0.05)
    (state,) = operator.manager.report()
    assert state.failing
    assert "the plan is incomplete" in state.summary


async def test_a_dry_run_outside_a_cluster_needs_no_address_for_its_webhooks(operate):
    class Checker(ValidatingWebhook[ConfigMap]):
        async def validate(self, obj, request):
            pass

    operator = await operate(Checker(), dry_run=True, in_sandbox=False)
    await operator.settle(quiet=0.05)
    assert operator.manager.plan() == []


async def test_a_webhook_with_a_free_port_has_a_configuration_and_is_not_registered(
    sandbox, operate
):
    class Checker(ValidatingWebhook[ConfigMap]):
        async def validate(self, config, request): ...

    hook, mark = Checker(), len(sandbox.requests())
    operator = await operate(hook, dry_run=True)
    configuration = await operator.manager.webhooks.configuration(hook, name="elsewhere")
    await operator.stop()
    assert configuration.webhooks[0].client_config.ca_bundle
    assert [r.uri for r in sandbox.requests()[mark:] if r.is_write] == []


async def test_a_plan_holds_no_value_of_a_secret(rehearse, client, namespace):
    def secret(name, where, value):
        made = named(Secret, name, where, data={"a": value.encode()}, string_data={"b": value})
        made.metadata.annotations[LAST_APPLIED] = f'{{"stringData": {{"b": "{value}"}}}}'
        return made

    await client.create(secret("old", namespace, "hunter2-old"))

    async def act(self, gadget):
        await self.client.apply(secret("old", namespace, "hunter2-new"))
        await self.client.update(secret("old", namespace, "hunter2-newer"))
        for where in (namespace, "not-there"):
            made = await self.client.create(secret("new", where, "hunter2-made"))
            assert made.data["b"] == b"hunter2-made"
            await self.client.patch(made, {"stringData": {"b": "hunter2-patched"}, "data": None})

    plan = await rehearse(act)
    text = format_plan(plan) + repr(plan)
    assert len(plan) == 6
    for shown in ("~ data.a: (hidden) -> (hidden)", "+ stringData.b: (hidden)", LAST_APPLIED):
        assert shown in text
    assert "hunter2" not in text
    assert "aHVudGVy" not in text


PROGRAM = """
import ctrlpy
from ctrlpy.api.core_v1 import ConfigMap

class Lamp(ctrlpy.Resource, group="{namespace}.example.com", version="v1"):
    spec: dict[str, int] = {{}}

class Lamps(ctrlpy.Reconciler[Lamp]):
    async def reconcile(self, lamp): ...

class Painter(ctrlpy.Reconciler[ConfigMap]):
    async def reconcile(self, config):
        config.data["colour"] = "green"
        self.events.normal(config, "Painted", "It is green")

ctrlpy.main(Lamps(), Painter())
"""


async def test_the_command_line_prints_a_diff_and_installs_and_applies_nothing(
    sandbox, client, namespace, tmp_path
):
    config = await client.create(named(ConfigMap, "wall", namespace, data={"colour": "red"}))
    lamp = {"apiVersion": f"{namespace}.example.com/v1", "kind": "Lamp", "spec": {"watts": 9}}
    objects = [Unstructured.from_dict(lamp | {"metadata": {"name": "desk"}})]
    (tmp_path / "lamp.yaml").write_text(manifests.dump(objects))
    flags = [f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={namespace}", "--leader-elect"]
    flags += ["--once", "--dry-run", "--install-crds", f"--apply={tmp_path}"]
    mark = len(sandbox.requests())
    command = [sys.executable, "-c", PROGRAM.format(namespace=namespace), *flags]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    crd = f"lamps.{namespace}.example.com"
    assert result.stdout.startswith(f"At the start:\n  + create CustomResourceDefinition {crd}\n")
    assert (
        f"  + create Lamp {namespace}/desk (unverified: its CRD is not installed as planned yet)\n"
        "      + spec.watts: 9\n\n"
        f"painter, for {namespace}/wall:\n"
        f"  ~ change ConfigMap {namespace}/wall\n"
        '      ~ data.colour: "red" -> "green"\n\n'
        "Dry run of the first pass: 3 writes, 1 unverified. Nothing was stored.\n"
    ) in result.stdout
    assert "Waiting for Lamp" in result.stdout
    assert [r.uri for r in sandbox.requests()[mark:] if r.is_write and "dryRun" not in r.uri] == []
    assert await client.get(ConfigMap, "wall", namespace) == config
    assert await absent(
        client, Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition"), crd
    )
