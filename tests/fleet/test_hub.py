"""A reconciler at home that acts on the members."""

import asyncio
import gc
import weakref

import pytest

from ctrlpy import (
    Builder,
    ByAnnotations,
    OwnershipError,
    Reconciler,
    Request,
    SetupError,
    SyncReconciler,
)
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.fleet import Member, MemberProvider, Members, MemberSecrets, connection
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.fleet.rig import (
    IMPATIENT,
    PATIENT,
    QUICK,
    SERVING,
    Given,
    ask,
    events,
    fetch,
    reaches,
)
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


class Sender(Reconciler[Gadget]):
    """Writes a ConfigMap to the member and the namespace that the Gadget names."""

    concurrency = 1

    def __init__(self):
        self.passes = []

    def setup(self, builder):
        builder.backoff(first=100, longest=100)
        self.members = Members(self, builder)
        self.members.watches(ConfigMap, lambda _, copy: [Request(copy.name, copy.data["home"])])

    async def reconcile(self, gadget):
        self.passes.append(gadget.name)
        member = self.members.client(gadget.spec.data["member"])
        data = {"home": gadget.namespace, "size": str(gadget.spec.size)}
        await member.apply(named(ConfigMap, gadget.name, gadget.spec.data["namespace"], data=data))


@pytest.fixture
def send(client, namespace):
    async def create(site, name):
        data = {"member": site.name, "namespace": site.namespace}
        return await client.create(named(Gadget, name, namespace, spec={"data": data}))

    return create


async def arrives(client, site, name):
    return await eventually(lambda: client.get(ConfigMap, name, site.namespace))


async def test_reads_are_cached_and_a_change_in_a_member_starts_a_pass_at_home(
    site, send, client, operate
):
    east, sender = site("east"), Sender()
    operator = await operate(sender, members=Given(east.member()), **SERVING)
    await send(east, "a")
    copy = await arrives(client, east, "a")
    await operator.settle()
    assert sender.passes == ["a"]
    assert not [r for r in east.proxy.requests if r.method == "GET" and r.path.endswith("/a")]

    await client.delete(copy)
    await arrives(client, east, "a")
    await operator.settle()
    explained = await ask(operator, "explain", "gadget/a")
    assert f"ConfigMap {copy.key} deleted in east" in explained
    assert f"ConfigMap {copy.key} in east: created" in explained
    assert "leave the cluster out" in await ask(operator, "explain", "gadget/a", "--cluster=east")
    assert "no member west" in await ask(operator, "explain", "gadget/a", "--cluster=west")


async def test_an_object_is_reconciled_when_its_member_joins_fails_returns_and_leaves(
    site, send, client, namespace, operate
):
    async def told(words):
        return any(words in each for each in await events(client, namespace, "ReconcileFailed"))

    east, west, sender = site("east"), site("west"), Sender()
    members = Given(west.member())
    await send(east, "a")
    await send(west, "other")
    operator = await operate(sender, members=members, timers=QUICK, **SERVING)
    await eventually(lambda: told("the fleet has no member east"))
    members.set(east.member(), west.member())
    copy = await arrives(client, east, "a")
    await operator.settle()
    others = sender.passes.count("other")

    east.proxy.refuse()
    await eventually(lambda: told("member east: "))
    assert (await fetch(operator, "health", "/readyz"))[0] == 200
    await client.delete(copy)
    east.proxy.heal()
    await arrives(client, east, "a")

    members.set(west.member())
    await operator.settle()
    assert [each.key.name for each in operator.manager.report() if each.failing] == ["a"]
    assert sender.passes.count("other") == others


@pytest.mark.parametrize("from_the_start", [True, False])
async def test_passes_that_wait_for_a_silent_member_hold_no_worker(
    from_the_start, site, send, client, operate
):
    east, silent, sender = site("east"), site("silent"), Sender()
    if from_the_start:
        silent.proxy.hang()
    await operate(sender, members=Given(east.member(), silent.member()), timers=PATIENT)
    if not from_the_start:
        await reaches("silent", "ready")
        silent.proxy.hang()
    for number in range(5):
        await send(silent, f"s{number}")
    await send(east, "a")
    await arrives(client, east, "a")

    silent.proxy.heal()
    for number in range(5):
        await arrives(client, silent, f"s{number}")

    def workers():
        return [task for task in asyncio.all_tasks() if task.get_name() == "worker sender"]

    await eventually(lambda: len(workers()) == 1)


async def test_a_slow_member_gets_only_so_many_passes_and_a_silent_one_none(
    site, send, client, namespace, operate, monkeypatch
):
    async def told(words):
        return any(words in each for each in await events(client, namespace, "ReconcileFailed"))

    monkeypatch.setattr(connection, "_MOST_ASIDE", 1)
    east = site("east")
    await operate(Sender(), members=Given(east.member()), timers=IMPATIENT)
    await reaches("east", "ready")
    east.proxy.hang(path="/configmaps/a")
    await send(east, "a")
    await reaches("east", "slow")
    await send(east, "b")
    await eventually(lambda: told("too many passes wait for it"))

    east.proxy.hang()
    await eventually(lambda: told(f"{east.namespace}/a in member east: no answer within"))
    await reaches("east", "unreachable")


async def test_a_members_refusal_fails_no_probe(site, send, client, namespace, operate):
    east = site("east")
    refusal = {"kind": "Status", "code": 403, "message": 'cannot patch resource "configmaps"'}
    east.proxy.respond(403, body=refusal, path="/configmaps/a")
    await send(east, "a")
    operator = await operate(Sender(), members=Given(east.member()), **SERVING)
    (message,) = await eventually(lambda: events(client, namespace, "ReconcileFailed"))
    assert "in member east" in message
    await reaches("east", "forbidden")
    assert (await fetch(operator, "health", "/readyz"))[0] == 200


async def test_a_blocking_hub_picks_by_label_and_has_a_dry_run(site, client, namespace, operate):
    east, west = site("east"), site("west")

    class Blocking(SyncReconciler[Gadget]):
        def setup(self, builder):
            self.members = Members(self, builder)

        def reconcile(self, gadget):
            for name in self.members.names(labels={"env": "prod"}):
                self.members.client(name).apply(named(ConfigMap, name, east.namespace))

    await client.create(named(Gadget, "a", namespace))
    members = Given(east.member(labels={"env": "prod"}), west.member())
    dry = await operate(Blocking(), members=members, dry_run=True)
    await dry.settle()
    assert [(each.cluster, each.key.name) for each in dry.manager.plan()] == [("east", "east")]
    await dry.stop()
    assert await client.list(ConfigMap, namespace=east.namespace) == []

    members.publishers.clear()
    await operate(Blocking(), members=members)
    await arrives(client, east, "east")
    members.set(east.member(), west.member(labels={"env": "prod"}))
    await arrives(client, east, "west")


async def test_no_pass_runs_until_a_failing_provider_has_published(site, send, client, operate):
    east, sender, mended = site("east"), Sender(), asyncio.Event()

    class Inventory(MemberProvider):
        async def run(self, client, publish):
            if not mended.is_set():
                raise OSError("the inventory is away")
            publish([east.member()])

    await send(east, "a")
    operator = await operate(sender, members=Inventory(), **SERVING)

    async def unready():
        return "the inventory is away" in (await fetch(operator, "health", "/readyz"))[1]

    await eventually(unready)
    assert sender.passes == []
    mended.set()
    await arrives(client, east, "a")
    assert (await fetch(operator, "health", "/readyz"))[0] == 200


async def test_both_forms_run_together_and_keep_nothing_of_a_member_that_left(
    site, send, client, operate
):
    class Marker(Reconciler[ConfigMap]):
        async def reconcile(self, config):
            config.metadata.labels["seen"] = "true"

    east = site("east")
    members = Given(east.member())
    operator = await operate(Sender(), Marker(), members=members)
    await send(east, "a")
    await eventually(lambda: client.list(ConfigMap, namespace=east.namespace, labels="seen"))
    cluster = weakref.ref(runtime_of(operator.manager).fleet.roster.sessions[0].cluster)

    def is_freed():
        # asyncio keeps cancelled timers, with their contexts, until there are many of them.
        for _ in range(500):
            asyncio.get_running_loop().call_later(1000, print).cancel()
        gc.collect()
        return cluster() is None

    members.set()
    await eventually(is_freed, interval=0.3, timeout=10)


async def test_mistakes_in_putting_a_fleet_together_are_named(operate, tmp_path):
    with pytest.raises(SetupError, match="pass --member-secrets"):
        await operate(Sender())
    with pytest.raises(SetupError, match="MemberSecrets"):
        await operate(Sender(), members="env=prod")
    with pytest.raises(TypeError, match="content of a kubeconfig"):
        Member("east", tmp_path)


async def test_a_hub_need_watch_nothing_in_the_members(site, send, client, operate):
    class Blind(Sender):
        def setup(self, builder):
            self.members = Members(self, builder)

    east = site("east")
    await operate(Blind(), members=Given(east.member()))
    await send(east, "a")
    await arrives(client, east, "a")


async def test_an_owner_reference_may_not_lead_out_of_a_member(
    site, client, namespace, operate, caplog
):
    east, marked = site("east"), ByAnnotations(owner_key="a.io/owner", kind_key="a.io/kind")

    class Owning(Reconciler[Gadget]):
        def setup(self, builder):
            self.members = Members(self, builder)

        async def reconcile(self, gadget):
            member = self.members.client("east")
            for write in (member.apply, member.create):
                with pytest.raises(OwnershipError, match=r"not in member east.*ByAnnotations"):
                    await write(named(ConfigMap, "refused", namespace), owner=gadget)
            parent = named(ConfigMap, "parent", namespace)
            parent = await member.apply(parent, owner=gadget, ownership=marked)
            await member.apply(named(ConfigMap, "child", namespace), owner=parent)

    operator = await operate(Owning(), members=Given(east.member()))
    await client.create(named(Gadget, "a", namespace))
    await eventually(lambda: client.get(ConfigMap, "child", namespace))
    await operator.settle()
    assert await client.find(ConfigMap, "refused", namespace) is None
    assert "builder.owns" not in caplog.text


async def test_a_fleet_without_members_says_where_it_has_looked(namespace, operate, caplog):
    await operate(Sender(), members=MemberSecrets("fleet=typo", namespace=namespace))
    [line] = await eventually(lambda: [m for m in caplog.messages if "no Secret is a member" in m])
    assert namespace in line
    assert "fleet=typo" in line


def test_a_function_with_the_wrong_arguments_is_refused_in_setup():
    async def one(obj): ...

    builder = Builder()
    with pytest.raises(TypeError, match=r"must take \(member, obj\)"):
        Members(Sender(), builder).watches(ConfigMap, one)
    with pytest.raises(TypeError, match=r"must take \(obj, request_pass\)"):
        builder.task(one)
    with pytest.raises(TypeError, match=r"must take \(obj\)"):
        builder.every(60, lambda: None)
    with pytest.raises(ValueError, match=r"Duration\('5m'\)"):
        builder.every("5m", one)
