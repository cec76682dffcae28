from types import SimpleNamespace

import pytest

from ctrlpy import (
    Manager,
    Model,
    Plugin,
    Reconciler,
    Resource,
    Unstructured,
)
from ctrlpy.codegen import CodegenError
from ctrlpy.codegen.install import install_crds
from ctrlpy.manager.manager import describe
from ctrlpy.rest import Config, Invalid
from ctrlpy.webhook import ConversionWebhook
from tests.controller.scripted import Scripted
from tests.widgets import named

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")


class Spec(Model):
    size: int = 0


@pytest.fixture
async def pegs(sandbox, client, namespace):
    """Three versions of a kind that no other test has, and ways to install and read its CRD."""
    group = f"{namespace}.example.com"

    class V1(Resource, group=group, version="v1", kind="Peg"):
        spec: Spec = Spec()

    class V2(Resource, group=group, version="v2", kind="Peg"):
        spec: Spec = Spec()

    class V3(Resource, group=group, version="v3", kind="Peg"):
        spec: Spec = Spec()

    class Conversion(ConversionWebhook[V2 | V1]):
        async def convert(self, peg, to):
            return to(spec=peg.spec)

    async def install(*parts):
        config = Config.load(kubeconfig=sandbox.kubeconfig)
        manager = Manager(*parts, config=config, in_sandbox=True)
        try:
            await install_crds(client, describe(manager), stand_ins=False)
        finally:
            if webhooks := describe(manager).webhooks:
                webhooks.unbind()
        return await read()

    async def read():
        return await client.find(CRD, f"pegs.{group}")

    yield SimpleNamespace(V1=V1, V2=V2, V3=V3, conversion=Conversion, install=install, read=read)
    if crd := await read():
        await client.delete(crd)


def defining(name, *versions):
    members = {"name": name, "defines": (versions,), "setup": lambda self, manager: None}
    return type("Definer", (Plugin,), members)()


def versions(crd):
    """Whether each is the stored one."""
    return {version["name"]: version["storage"] for version in crd["spec"]["versions"]}


async def test_a_conversion_webhook_that_left_the_code_leaves_the_crd(pegs):
    before = await pegs.install(defining("a", pegs.V2, pegs.V1), pegs.conversion())
    assert before["spec"]["conversion"]["strategy"] == "Webhook"
    after = await pegs.install(defining("a", pegs.V2, pegs.V1))
    assert after["spec"]["conversion"] == {"strategy": "None"}
    assert await pegs.install(defining("a", pegs.V2, pegs.V1)) == after


async def test_a_conversion_webhook_that_someone_else_set_is_kept(pegs, client):
    crd = await pegs.install(defining("a", pegs.V2))
    webhook = {"clientConfig": {"url": "https://127.0.0.1:1"}, "conversionReviewVersions": ["v1"]}
    theirs = {"strategy": "Webhook", "webhook": webhook}
    await client.patch(crd, {"spec": {"conversion": theirs}})
    after = await pegs.install(defining("a", pegs.V2, pegs.V1))
    assert (versions(after), after["spec"]["conversion"]) == ({"v2": True, "v1": False}, theirs)


async def test_the_webhook_stays_while_objects_may_be_stored_in_another_version(pegs, client):
    await pegs.install(defining("a", pegs.V1))
    before = await pegs.install(defining("a", pegs.V2, pegs.V1), pegs.conversion())
    with pytest.raises(CodegenError, match=r"stored as v1.*conversion webhook.*storedVersions"):
        await pegs.install(defining("a", pegs.V2, pegs.V1))
    assert (await pegs.read())["spec"] == before["spec"]
    await client.patch(before, {"status": {"storedVersions": ["v2"]}}, subresource="status")
    after = await pegs.install(defining("a", pegs.V2))
    assert (versions(after), after["spec"]["conversion"]) == ({"v2": True}, {"strategy": "None"})


async def test_a_stored_version_is_not_dropped(pegs):
    await pegs.install(defining("a", pegs.V1))
    with pytest.raises(Invalid, match="storedVersions"):
        await pegs.install(defining("a", pegs.V2))
    assert versions(await pegs.read()) == {"v1": True}


async def test_a_breaking_change_is_installed_with_a_warning(pegs, caplog):
    class Bare(pegs.V1):
        spec: Model = Model()

    await pegs.install(defining("a", pegs.V1))
    await pegs.install(defining("a", pegs.V1, pegs.V2))
    assert "strand or prune" not in caplog.text
    assert versions(await pegs.install(defining("a", Bare))) == {"v1": True}
    assert "strand or prune" in caplog.text
    assert "v1: spec.size is removed" in caplog.text


async def test_the_versions_of_all_parts_are_served(pegs, client, namespace):
    class Old(Reconciler[pegs.V1]):
        async def reconcile(self, peg):
            pass

    crd = await pegs.install(defining("a", pegs.V2), defining("b", pegs.V3, pegs.V2), Old())
    assert versions(crd) == {"v2": True, "v3": False, "v1": False}
    await client.create(named(pegs.V1, "peg", namespace, spec=Spec(size=3)))
    assert (await client.get(pegs.V3, "peg", namespace)).spec.size == 3


async def test_a_part_that_joins_in_front_does_not_change_the_stored_version(pegs):
    await pegs.install(defining("a", pegs.V1))
    joined = await pegs.install(defining("b", pegs.V2), defining("a", pegs.V1))
    assert versions(joined) == {"v1": True, "v2": False}
    assert joined["status"]["storedVersions"] == ["v1"]
    assert await pegs.install(defining("a", pegs.V1), defining("b", pegs.V2)) == joined


async def test_a_version_that_the_webhook_does_not_convert_is_refused(pegs):
    with pytest.raises(CodegenError, match="does not convert v3"):
        await pegs.install(defining("a", pegs.V3), pegs.conversion())
    assert await pegs.read() is None


async def test_a_plugin_must_say_whose_kind_it_reconciles(operate):
    class Silent(Plugin):
        name = "silent"

        def setup(self, manager):
            manager.add(Scripted())

    with pytest.raises(CodegenError, match="Gadget: list it in its plugin's `defines`"):
        await operate(Silent())


async def test_labels_and_annotations_follow_the_kind_and_those_of_others_stay(pegs, client):
    class Marked(pegs.V1, crd_labels={"a": "1", "b": "1"}, crd_annotations={"note": "1"}):
        pass

    class Changed(pegs.V1, crd_labels={"a": "2"}):
        pass

    crd = await pegs.install(defining("a", pegs.V1))
    await client.patch(crd, {"metadata": {"labels": {"x": "y"}, "annotations": {"x": "y"}}})
    crd = await pegs.install(defining("a", Marked))
    assert crd.metadata.labels == {"a": "1", "b": "1", "x": "y"}
    assert crd.metadata.annotations["note"] == "1"

    await client.patch(crd, {"metadata": {"labels": {"a": None}}})
    assert (await pegs.install(defining("a", Marked))).metadata.labels["a"] == "1"

    crd = await pegs.install(defining("a", Changed))
    assert crd.metadata.labels == {"a": "2", "x": "y"}
    assert {"note", "x"} & set(crd.metadata.annotations) == {"x"}
    assert await pegs.install(defining("a", Changed)) == crd
