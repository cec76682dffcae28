import re

import pytest

from ctrlpy import (
    Client,
    Config,
    DecodeError,
    Invalid,
    KindNotServed,
    OwnershipError,
    Unstructured,
    owners,
)
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Secret, ServiceAccount
from ctrlpy.applyset import ApplySet, PruneError, apply_all
from ctrlpy.client.client import backend_of
from ctrlpy.testing import eventually
from tests.widgets import absent, named

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")


def maps(*names):
    return [named(ConfigMap, name, data={"key": "value"}) for name in names]


def crd(group, *versions):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [
            {"name": name, "served": name in versions, "storage": name == "v1", "schema": schema}
            for name in ("v1", "v2")
        ],
    }
    return CRD.from_dict({"metadata": {"name": f"things.{group}"}, "spec": spec})


def thing(group, version, name="thing"):
    return named(Unstructured.of(f"{group}/{version}", "Thing"), name)


@pytest.fixture
def group(namespace):
    return f"{namespace}.example.com"


@pytest.fixture
def bundle(client, namespace):
    """Each call stands for a new process: nothing is remembered but what the cluster holds."""
    return lambda via=client, **options: ApplySet(via, "bundle", namespace=namespace, **options)


@pytest.fixture
def present(client, namespace):
    async def names():
        return {key.name for key in await client.keys(ConfigMap, namespace=namespace)} - {"bundle"}

    return names


@pytest.fixture
async def faulty(proxy):
    config = Config.load(kubeconfig=proxy.kubeconfig)
    async with Client.connect(config, field_manager="test") as connected:
        yield connected


async def test_objects_go_in_a_working_order_and_a_second_apply_writes_nothing(
    sandbox, client, namespace, group
):
    home = f"{namespace}-new"
    hooks = Unstructured.of("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
    objects = [
        named(hooks, home),
        thing(group, "v1"),
        named(Secret, "token"),
        named(ServiceAccount, "account"),
        crd(group, "v1"),
        named(Namespace, home),
    ]
    given = [obj.to_dict() for obj in objects]

    async def written():
        mark = len(sandbox.requests())
        await ApplySet(client, "bundle", namespace=home).apply(objects)
        requests = sandbox.requests()[mark:]
        return [r.resource for r in requests if r.is_write and "ctrlpy" in r.user_agent]

    assert await written() == [
        *("namespaces", "configmaps", "customresourcedefinitions", "serviceaccounts"),
        *("secrets", "things", "validatingwebhookconfigurations"),
    ]
    assert await written() == []
    assert [obj.to_dict() for obj in objects] == given


async def test_apply_all_waits_for_crds_and_keeps_no_record(client, namespace, group):
    await apply_all(client, [thing(group, "v1"), crd(group, "v1")], namespace=namespace)
    assert await client.find(type(thing(group, "v1")), "thing", namespace)
    assert await client.keys(ConfigMap, namespace=namespace) == []


async def test_what_leaves_is_pruned_and_drift_is_repaired(bundle, present, client, namespace):
    await bundle().apply(maps("a", "b"))
    await client.patch(named(ConfigMap, "a", namespace), {"data": {"key": "drift"}})
    await bundle().apply(maps("a", "c"))
    assert await present() == {"a", "c"}
    assert (await client.get(ConfigMap, "a", namespace)).data == {"key": "value"}
    assert [member.name for member in await bundle().members()] == ["a", "c"]
    await bundle().delete()
    assert await client.keys(ConfigMap, namespace=namespace) == []


@pytest.mark.parametrize(
    ("fault", "error"),
    [(named(ConfigMap, "Bad_Name"), Invalid), (thing("absent.example.com", "v1"), KindNotServed)],
)
async def test_an_incomplete_apply_prunes_nothing_and_leaks_nothing(bundle, present, fault, error):
    await bundle().apply(maps("old"))
    with pytest.raises(error):
        await bundle().apply([*maps("halfway"), fault])
    assert await present() == {"old", "halfway"}
    await bundle().apply(maps("new"))
    assert await present() == {"new"}


@pytest.mark.parametrize("writes_made", range(5))
async def test_a_crash_after_any_write_leaks_nothing(
    bundle, present, client, monkeypatch, writes_made
):
    class Crash(BaseException):
        pass

    async def send_then_crash(write):
        answer = await send(write)
        sent.append(write)
        if len(sent) > writes_made:
            raise Crash
        return answer

    await bundle().apply(maps("old"))
    send, sent = backend_of(client).writer._send, []
    with monkeypatch.context() as patching, pytest.raises(Crash):
        patching.setattr(backend_of(client).writer, "_send", send_then_crash)
        await bundle().apply(maps("first", "second"))
    await bundle().apply(maps("last"))
    assert await present() == {"last"}


async def test_what_became_someone_elses_is_struck_but_not_deleted(
    bundle, present, client, namespace
):
    await bundle().apply(maps("kept", "replaced", "moved", "controlled", "gone"))
    for name in ("replaced", "gone"):
        await client.delete(named(ConfigMap, name, namespace))
    other = await client.create(named(ConfigMap, "replaced", namespace))
    await ApplySet(client, "other", namespace=namespace, adopt=True).apply(maps("moved"))
    controlled = await client.get(ConfigMap, "controlled", namespace)
    owners.set_controller(controlled, other)
    await client.update(controlled)

    await bundle().apply(maps("kept"))
    assert await present() == {"kept", "replaced", "moved", "controlled", "other"}
    assert [member.name for member in await bundle().members()] == ["kept"]


async def test_a_failed_deletion_stays_listed_and_holds_up_no_other(bundle, present, faulty, proxy):
    await bundle().apply(maps("kept", "stuck", "loose"))
    with proxy.respond(403, method="DELETE", path="/stuck"), pytest.raises(PruneError) as caught:
        await bundle(faulty).apply(maps("kept"))
    assert re.fullmatch(r"cannot prune ConfigMap \S+/stuck \([^;]*\)", str(caught.value))
    assert caught.value.code == 403
    assert await present() == {"kept", "stuck"}
    await bundle().apply(maps("kept"))
    assert await present() == {"kept"}


async def test_a_member_is_followed_across_api_versions(bundle, client, namespace, group):
    v1, v2 = type(thing(group, "v1")), type(thing(group, "v2"))
    await bundle().apply([crd(group, "v1"), thing(group, "v1"), thing(group, "v1", "left")])
    uid = (await client.get(v1, "thing", namespace)).metadata.uid
    await client.apply(crd(group, "v2"))

    async def v1_is_gone():
        return not await client.served(v1)

    await eventually(v1_is_gone)
    await bundle().apply([crd(group, "v2"), thing(group, "v2")])
    assert [obj.metadata.uid for obj in await client.list(v2, namespace=namespace)] == [uid]


@pytest.mark.parametrize("prune_crds", [False, True])
async def test_namespaces_stay_and_crds_go_only_on_request(
    bundle, client, namespace, group, prune_crds
):
    await bundle().apply([crd(group, "v1"), named(Namespace, f"{namespace}-own")])
    await bundle(prune_crds=prune_crds).apply(maps("a"))
    assert not (await client.get(Namespace, f"{namespace}-own")).deleting
    definition = await client.find(CRD, f"things.{group}")
    assert (definition is None or definition.deleting) == prune_crds


async def test_a_member_whose_kind_is_gone_is_struck(bundle, client, group):
    await apply_all(client, [crd(group, "v1")], namespace="default")
    await bundle().apply([thing(group, "v1")])
    await client.delete(crd(group, "v1"))
    await eventually(lambda: absent(client, CRD, f"things.{group}"))
    await bundle().apply(maps("a"))
    assert [member.name for member in await bundle().members()] == ["a"]


async def test_an_existing_object_is_taken_in_only_with_adopt(bundle, present, client, namespace):
    await client.create(named(ConfigMap, "theirs", namespace))
    with pytest.raises(OwnershipError, match="adopt=True"):
        await bundle().apply(maps("new", "theirs"))
    assert await present() == {"theirs"}
    await bundle(adopt=True).apply(maps("theirs"))
    await bundle().apply(maps("new"))
    assert await present() == {"new"}


async def test_members_pass_to_an_owner_made_again_but_not_to_another(bundle, client, namespace):
    def make(name):
        return client.create(named(ServiceAccount, name, namespace))

    owner = await make("owner")
    await bundle(owner=owner).apply(maps("a", "b"))
    with pytest.raises(OwnershipError, match="controlled by ServiceAccount owner"):
        await bundle(owner=await make("rival"), adopt=True).apply(maps("a"))
    await client.delete(owner)
    owner = await make("owner")
    await bundle(owner=owner).apply(maps("a"))
    for each in await client.list(ConfigMap, namespace=namespace):
        assert each.name in ("a", "bundle")
        assert [ref.uid for ref in each.metadata.owner_references] == [owner.metadata.uid]


@pytest.mark.parametrize(
    ("objects", "problem"),
    [
        ([], "no objects"),
        (maps("b", "b"), "given twice"),
        (maps("b", ""), "has no name"),
        (maps("b", "bundle"), "name of its inventory"),
    ],
)
async def test_a_faulty_set_is_refused_before_any_write(bundle, present, objects, problem):
    await bundle().apply(maps("a"))
    with pytest.raises(ValueError, match=problem):
        await bundle().apply(objects)
    assert await present() == {"a"}


async def test_a_foreign_or_damaged_inventory_is_never_overwritten(bundle, client, namespace):
    theirs = await client.create(named(ConfigMap, "bundle", namespace))
    with pytest.raises(OwnershipError, match="not the inventory"):
        await bundle().apply(maps("a"))
    await client.delete(theirs)
    await bundle().apply(maps("a"))
    await client.patch(named(ConfigMap, "bundle", namespace), {"data": {"members": "{"}})
    with pytest.raises(DecodeError, match="repair it"):
        await bundle().apply(maps("b"))
