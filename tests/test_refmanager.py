import asyncio
import itertools

import pytest

from ctrlpy import (
    Conflict,
    Invalid,
    ObjectMeta,
    OwnerReference,
    OwnershipError,
    Reconciler,
    SelectorError,
    owners,
)
from ctrlpy.api.core_v1 import ConfigMap, Namespace, ServiceAccount
from ctrlpy.client import Client
from ctrlpy.ownership import ByAnnotations, ByReference
from ctrlpy.refmanager import ClaimError, RefManager
from ctrlpy.rest import Config
from ctrlpy.testing import eventually
from tests.widgets import named

ANNOTATED = ByAnnotations(owner_key="example.com/owner", kind_key="example.com/owner-kind")
PICKED = {"app": "a"}
HOLD = ["example.com/hold"]
BYSTANDER = OwnerReference(api_version="v1", kind="Secret", name="bystander", uid="b")
STRANGER = OwnerReference(api_version="v1", kind="Secret", name="other", uid="o", controller=True)

both_ways = pytest.mark.parametrize("ownership", [ByReference(), ANNOTATED], ids=["ref", "marks"])

# Ownership, matches, owner deleting, object deleting (None: either) -> action, claimed.
TABLE = [
    ("foreign", None, None, None, None, False),
    ("ours", True, False, None, None, True),
    ("ours", True, True, None, None, True),
    ("ours", False, False, None, "release", False),
    ("ours", False, True, None, None, False),
    ("orphan", False, None, None, None, False),
    ("orphan", True, True, None, None, False),
    ("orphan", True, False, True, None, False),
    ("orphan", True, False, False, "adopt", True),
]


def marks(owner):
    return {ANNOTATED.owner_key: str(owner.key), ANNOTATED.kind_key: "serviceaccount"}


def child(name, namespace, labels=PICKED, **metadata):
    return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels=labels, **metadata))


async def doomed(client, obj):
    await client.delete(obj)
    return await client.get(type(obj), obj.name, obj.namespace)


@pytest.fixture
async def owner(client, namespace):
    return await client.create(named(ServiceAccount, "owner", namespace, finalizers=HOLD))


@both_ways
@pytest.mark.parametrize("owner_deleting", [False, True])
async def test_every_row_of_the_decision_table(
    recorder, client, namespace, owner, ownership, owner_deleting
):
    cases = {}
    for standing, *given, action, claimed in TABLE:
        choices = [(False, True) if each is None else (each,) for each in given]
        for matches, when, deleting in itertools.product(*choices):
            if when != owner_deleting:
                continue
            name = f"{standing}-matches-{matches}-deleting-{deleting}".lower()
            labels = PICKED if matches else {"app": "b"}
            obj = child(name, namespace, labels, finalizers=HOLD, annotations={"keep": "me"})
            obj.metadata.owner_references = [BYSTANDER]
            if standing != "orphan" and ownership is ANNOTATED:
                other = {ANNOTATED.owner_key: f"{namespace}/other"} if standing == "foreign" else {}
                obj.metadata.annotations |= marks(owner) | other
            elif standing == "ours":
                owners.set_controller(obj, owner)
            elif standing == "foreign":
                obj.metadata.owner_references.append(STRANGER)
            obj = await client.create(obj)
            cases[name] = (await doomed(client, obj) if deleting else obj), action, claimed
    assert len(cases) == 3 * 2 * 2
    if owner_deleting:
        owner = await doomed(client, owner)

    recorder.mark()
    result = await RefManager(client, owner, selector=PICKED).claim(ConfigMap, ownership=ownership)

    actions = [action for _, action, _ in cases.values() if action]
    assert recorder.writes(namespace=namespace) == [("patch", "configmaps")] * len(actions)
    stored = {obj.name: obj for obj in await client.list(ConfigMap, namespace=namespace)}
    assert result == [stored[name] for name in sorted(cases) if cases[name][2]]
    for name, (before, action, _) in cases.items():
        after = stored[name].metadata
        if action is None:
            assert stored[name] == before, name
        elif action == "release":
            assert (after.annotations, after.owner_references) == ({"keep": "me"}, [BYSTANDER])
        elif ownership is ANNOTATED:
            assert after.annotations == {"keep": "me"} | marks(owner)
            assert after.owner_references == [BYSTANDER]
        else:
            other, ours = after.owner_references
            assert (other, ours.uid) == (BYSTANDER, owner.metadata.uid)
            assert ours.controller and ours.block_owner_deletion


@pytest.mark.parametrize("owner_deleting", [False, True])
async def test_annotations_replace_our_reference_unless_the_owner_is_being_deleted(
    client, namespace, owner, owner_deleting
):
    before = await client.create(child("a", namespace), owner=owner)
    owner = await doomed(client, owner) if owner_deleting else owner
    [after] = await RefManager(client, owner, selector=PICKED).claim(ConfigMap, ownership=ANNOTATED)
    if owner_deleting:
        assert after == before
    else:
        assert (after.metadata.annotations, after.metadata.owner_references) == (marks(owner), [])


@both_ways
async def test_a_reference_outranks_annotations(client, namespace, owner, ownership):
    await client.create(
        child("a", namespace, annotations=marks(owner), owner_references=[STRANGER])
    )
    refs = RefManager(client, owner, selector=PICKED)
    assert await refs.claim(ConfigMap, ownership=ownership) == []


async def test_an_annotated_orphan_still_gets_a_reference(client, namespace, owner):
    await client.create(child("a", namespace, annotations=marks(owner)))
    [adopted] = await RefManager(client, owner, selector=PICKED).claim(ConfigMap)
    assert owners.is_controlled_by(adopted, owner)


async def test_the_filter_sees_only_selected_objects_and_releases_those_it_fails(
    client, namespace, owner
):
    await client.create(child("good", namespace))
    await client.create(child("bad", namespace), owner=owner)
    await client.create(child("unselected", namespace, {}), owner=owner)
    seen = []

    def where(obj):
        seen.append(obj.name)
        return obj.name == "good"

    claimed = await RefManager(client, owner, selector="app=a").claim(ConfigMap, where=where)
    assert [obj.name for obj in claimed] == ["good"]
    assert seen == ["bad", "good"]
    assert await client.list(ConfigMap, namespace=namespace, owner=owner) == claimed


async def test_the_owner_is_read_once_and_only_to_adopt(recorder, client, namespace, owner):
    async def owner_reads():
        recorder.mark()
        refs = RefManager(client, owner, selector=PICKED)
        await asyncio.gather(refs.claim(ConfigMap), refs.claim(ServiceAccount))
        return [r.name for r in recorder.requests(namespace=namespace) if r.verb == "get"]

    for name in "ab":
        await client.create(child(name, namespace))
        await client.create(named(ServiceAccount, name, namespace, labels=PICKED))
    assert await owner_reads() == ["owner"]
    assert await owner_reads() == []


@both_ways
@pytest.mark.parametrize("fate", ["is being deleted", "has been deleted", "created again"])
async def test_a_stale_owner_adopts_nothing(recorder, client, namespace, owner, ownership, fate):
    for name in "ab":
        await client.create(child(name, namespace))
    await client.delete(owner)
    if fate != "is being deleted":
        await client.patch(owner, {"metadata": {"finalizers": None}})
    if fate == "created again":
        await client.create(named(ServiceAccount, "owner", namespace))
    recorder.mark()
    with pytest.raises(ClaimError) as caught:
        await RefManager(client, owner, selector=PICKED).claim(ConfigMap, ownership=ownership)
    assert fate in str(caught.value)
    assert [type(error) for error in caught.value.exceptions] == [OwnershipError] * 2
    assert [r.verb for r in recorder.requests(namespace=namespace) if r.verb != "list"] == ["get"]


@both_ways
@pytest.mark.parametrize("action", ["adopt", "release"])
async def test_errors_are_gathered_and_a_vanished_object_is_none(
    sandbox, client, proxy, namespace, owner, ownership, action
):
    for name in ("changed", "gone", "refused", "sound"):
        await client.create(child(name, namespace))
    if action == "release":
        await RefManager(client, owner, selector=PICKED).claim(ConfigMap, ownership=ownership)

    def meddle(obj):
        if obj.name == "changed":
            sandbox.kubectl("-n", namespace, "label", "configmap", "changed", "x=y")
        if obj.name == "gone":
            sandbox.kubectl("-n", namespace, "delete", "configmap", "gone", "--wait=false")
        return action == "adopt"

    proxy.respond(422, method="PATCH", path="/refused")
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as faulty:
        refs = RefManager(faulty, owner, selector=PICKED)
        with pytest.raises(ExceptionGroup) as caught:
            await refs.claim(ConfigMap, ownership=ownership, where=meddle)
    assert [type(error) for error in caught.value.exceptions] == [Conflict, Invalid]
    sound = await client.get(ConfigMap, "sound", namespace)
    assert ownership.is_owned_by(sound, owner) == (action == "adopt")
    assert caught.value.claimed == ([sound] if action == "adopt" else [])
    assert caught.value.subgroup(Conflict).claimed == caught.value.claimed


@both_ways
async def test_of_two_owners_that_saw_one_orphan_exactly_one_gets_it(
    client, proxy, namespace, owner, ownership
):
    rival = await client.create(named(ServiceAccount, "rival", namespace))
    await client.create(child("a", namespace))
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as slow:
        with proxy.hang(method="PATCH") as held:
            late = RefManager(slow, rival, selector=PICKED).claim(ConfigMap, ownership=ownership)
            late = asyncio.create_task(late)
            await eventually(lambda: held.hits)
            refs = RefManager(client, owner, selector=PICKED)
            [won] = await refs.claim(ConfigMap, ownership=ownership)
        with pytest.raises(ClaimError):
            await late
    assert await client.get(ConfigMap, "a", namespace) == won


@both_ways
async def test_a_cluster_scoped_owner_claims_in_any_namespace(client, namespace, ownership):
    owner = await client.get(Namespace, namespace)
    await client.create(child("a", namespace, {"for": namespace}))
    refs = RefManager(client, owner, selector={"for": namespace})
    [adopted] = await refs.claim(ConfigMap, ownership=ownership)
    assert ownership.is_owned_by(adopted, owner)


async def test_an_empty_selector_and_an_unsaved_owner_are_refused(client, owner):
    with pytest.raises(SelectorError, match="would claim everything"):
        RefManager(client, owner, selector={})
    with pytest.raises(ValueError, match="has no UID"):
        RefManager(client, named(ServiceAccount, "new", "default"), selector=PICKED)


async def test_owns_follows_annotations_and_references(client, namespace, owner, operate):
    passes = []

    class Recording(Reconciler[ServiceAccount]):
        def setup(self, builder):
            builder.owns(ConfigMap, ownership=ANNOTATED)

        async def reconcile(self, account):
            passes.append(account.name)

    async def woken_by(write):
        passes.clear()
        await write
        await operator.settle(quiet=0)
        return set(passes)

    await client.create(named(ServiceAccount, "heir", namespace))
    operator = await operate(Recording())
    await operator.settle(quiet=0)
    marked = child("a", namespace, annotations=marks(owner))
    assert await woken_by(client.create(marked)) == {"owner"}
    handover = {"metadata": {"annotations": {ANNOTATED.owner_key: f"{namespace}/heir"}}}
    assert await woken_by(client.patch(marked, handover)) == {"owner", "heir"}
    assert await woken_by(client.delete(marked)) == {"heir"}
    assert await woken_by(client.create(child("b", namespace), owner=owner)) == {"owner"}
    other_kind = child("c", namespace, annotations=marks(owner) | {ANNOTATED.kind_key: "secret"})
    assert await woken_by(client.create(other_kind)) == set()


async def test_apply_records_and_respects_ownership_by_annotations(client, namespace, owner):
    rival = await client.create(named(ServiceAccount, "rival", namespace))
    ours = await client.apply(child("a", namespace), owner=owner, ownership=ANNOTATED)
    assert ANNOTATED.is_owned_by(ours, owner) and not ours.metadata.owner_references
    assert await client.apply(child("a", namespace), owner=owner, ownership=ANNOTATED) == ours
    with pytest.raises(OwnershipError, match="another owner"):
        await client.apply(child("a", namespace), owner=rival, ownership=ANNOTATED, adopt=True)
    orphan = await client.create(child("b", namespace))
    with pytest.raises(OwnershipError, match="adopt=True"):
        await client.apply(orphan, owner=owner, ownership=ANNOTATED)
    adopted = await client.apply(orphan, owner=owner, ownership=ANNOTATED, adopt=True)
    assert ANNOTATED.is_owned_by(adopted, owner)
