"""The Etcd controller beside a real garbage collector and StatefulSet controller."""

import asyncio
import json
import re

import aiohttp
import anyio
import pytest

from controllers.etcd.models import FINALIZER, Etcd
from controllers.etcd.reconciler import ANNOTATED, OPERATION
from ctrlpy import conditions, manifests, owners
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Event, PersistentVolumeClaim, Pod, Service, ServiceAccount
from ctrlpy.codegen import crd_for
from ctrlpy.sandbox.node import NodeStandIn
from ctrlpy.testing import eventually
from tests.controllers.etcd.world import LABELS, states
from tests.controllers.flavours import FLAVOURS, flavoured_sandbox
from tests.controllers.pods import LocalPods
from tests.discovery import wait_for_crds
from tests.upstream import upstream
from tests.widgets import named


@pytest.fixture(scope="module", params=FLAVOURS)
def sandbox(request):
    with flavoured_sandbox(request.param, "etcd-druid/crds") as running:
        if request.param == "generated":
            running.kubectl("create", "--filename=-", input=json.dumps(crd_for(Etcd).to_dict()))
            wait_for_crds(running)
        running.start_controller_manager()
        yield running


async def test_one_replica_has_its_children_and_is_ready_once_its_pod_is(
    recorder, world, namespace, operate
):
    operator = await world.operate()
    await world.etcd()
    etcd = await world.until(lambda etcd: etcd.status.replicas == 1)
    assert (etcd.status.ready, etcd.metadata.finalizers) == (False, [FINALIZER])
    assert etcd.status.service_name == world.unless_dropped("main-client")
    assert etcd.status.etcd.name == "main"
    assert states(etcd)["Ready"] == ("False", "QuorumLost")
    workload = await world.get(StatefulSet)
    assert workload.metadata.annotations["gardener.cloud/owned-by"] == f"{namespace}/main"
    assert workload.metadata.annotations["gardener.cloud/owner-type"] == "etcd"
    assert workload.metadata.owner_references == []
    for kind, name in (
        (Service, "main-client"),
        (Service, "main-peer"),
        (ConfigMap, f"etcd-bootstrap-{etcd.metadata.uid[:6]}"),
    ):
        child = await world.get(kind, name)
        assert owners.is_controlled_by(child, etcd)
        assert child.metadata.labels == {"name": "etcd", "instance": "main", **LABELS}

    await operate(NodeStandIn())
    etcd = await world.until(lambda etcd: etcd.status.ready)
    assert states(etcd) == {
        "Ready": ("True", "Quorate"),
        "AllMembersReady": ("True", "AllMembersReady"),
    }
    await operator.settle()
    await operator.stop()
    # A write that meets the StatefulSet controller's status is refused with 409, and sent again.
    landed = (each for each in recorder.requests(by=operator) if each.code != 409)
    writes = [(each.verb, each.resource) for each in landed]
    # The second write to the ConfigMap and the StatefulSet records the image that came up.
    for resource, count in (("services", 2), ("configmaps", 2), ("statefulsets", 2)):
        assert writes.count(("patch", resource)) == count
    await (restarted := await world.operate()).settle()
    assert recorder.writes(by=restarted) == []


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
async def test_three_rendered_members_form_one_cluster_that_survives_the_loss_of_one(
    sandbox, world, client, namespace, tmp_path, tls
):
    await world.operate()
    if tls:
        await world.tls_secrets()
    await world.etcd(replicas=3, etcd={**world.tls, "clientPort": 3379} if tls else {})
    await world.until(lambda etcd: etcd.status.replicas == 3)
    container = (await world.get(StatefulSet)).spec.template.spec.containers[0]
    probe, port = container.readiness_probe.http_get, container.ports[0].container_port

    async def etcdctl(pod, *args, anonymous=False):
        flags = [f"--endpoints={'https' if tls else 'http'}://{pods.address(pod, port)}"]
        folder = pods.path(pod, "/var/etcd/ssl")
        if tls:
            assert [each.name for each in (folder / "ca").iterdir()] == ["ca.crt"]
            flags += [f"--cacert={folder}/ca/ca.crt"]
        if tls and not anonymous:
            flags += [f"--cert={folder}/client/tls.crt", f"--key={folder}/client/tls.key"]
        command = [sandbox.binaries.etcd.with_name("etcdctl"), *flags, *args]
        done = await anyio.run_process(command, env={"ETCDCTL_API": "3"}, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    async def probed(*expected):
        """Does the kubelet's part: runs the readiness probes, and reports them."""
        pods.check_running(*expected)
        for name in members:
            try:
                async with http.get(f"http://{pods.address(name, probe.port)}{probe.path}") as got:
                    healthy = got.status == 200
            except (aiohttp.ClientError, TimeoutError):
                healthy = False
            assert healthy == (name in expected), pods.log(name)
        for name in members:
            ready = [{"type": "Ready", "status": str(name in expected)}]
            status = {"status": {"phase": "Running", "conditions": ready}}
            await client.patch(await world.get(Pod, name), status, subresource="status")

    timeout, connector = aiohttp.ClientTimeout(total=3), aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(timeout=timeout, connector=connector) as http:
        with LocalPods(client, sandbox.binaries, tmp_path, namespace) as pods:
            members = await pods.start("main")
            await eventually(lambda: probed(*members), timeout=60)
            await world.until(lambda etcd: etcd.status.ready)

            async def one_cluster():
                listing = ("member", "list", "--write-out=json")
                views = [json.loads(await etcdctl(pod, *listing)) for pod in members]
                assert len({view["header"]["cluster_id"] for view in views}) == 1
                assert sorted(each.get("name", "") for each in views[0]["members"]) == members

            async def certificate_demanded():
                with pytest.raises(AssertionError):
                    await etcdctl("main-1", "get", "key", "--command-timeout=300ms", anonymous=True)
                assert "didn't provide a certificate" in pods.log("main-1")

            await eventually(one_cluster)
            if tls:
                await eventually(certificate_demanded)
            await eventually(lambda: etcdctl("main-0", "put", "key", "kept"))
            pods.stop("main-0")
            await eventually(lambda: probed("main-1", "main-2"), timeout=60)
            found = await eventually(lambda: etcdctl("main-2", "get", "key", "--print-value-only"))
            assert found == "kept"
    etcd = await world.until(lambda etcd: etcd.status.ready_replicas == 2)
    assert etcd.status.ready is False
    assert states(etcd) == {
        "Ready": ("True", "Quorate"),
        "AllMembersReady": ("False", "NotAllMembersReady"),
    }


async def test_matching_orphans_are_adopted_and_keep_their_names_and_uids(world):
    await world.operate()
    orphans = [
        await world.service("front"),
        await world.service("back", headless=True),
        await world.config_map("settings"),
        await world.stateful_set("legacy", serviceName="back"),
    ]
    await world.etcd()
    etcd = await world.synced()
    front, back, settings, legacy = now = [await world.get(type(o), o.name) for o in orphans]
    assert [obj.metadata.uid for obj in now] == [obj.metadata.uid for obj in orphans]
    assert all(owners.is_controlled_by(obj, etcd) for obj in (front, back, settings))
    assert ANNOTATED.is_owned_by(legacy, etcd)
    assert etcd.status.service_name == world.unless_dropped("front")
    assert etcd.status.etcd.name == "legacy"
    assert await world.names(Service) == ["back", "front"]
    assert front.spec.cluster_ip == orphans[0].spec.cluster_ip
    assert [port.port for port in front.spec.ports] == [2379, 2380]
    assert front.spec.selector == {"name": "etcd", "instance": "main"}
    assert list(settings.data) == ["legacy-0.yaml"]
    assert f"legacy-0.back.{world.namespace}.svc" in settings.data["legacy-0.yaml"]
    [container] = legacy.spec.template.spec.containers
    assert (container.args, container.readiness_probe.exec) == ([], None)
    assert legacy.spec.volume_claim_templates == orphans[3].spec.volume_claim_templates
    assert container.volume_mounts[0].name == "old-data"


async def test_annotations_replace_our_reference_on_a_stateful_set(world):
    etcd = await world.etcd()
    before = await world.stateful_set("main", owner=etcd)
    await world.operate()
    await world.synced()
    after = await world.get(StatefulSet)
    assert (after.metadata.uid, after.metadata.owner_references) == (before.metadata.uid, [])
    assert ANNOTATED.is_owned_by(after, etcd)


async def test_foreign_objects_are_untouched_by_reconciling_and_deleting(
    sandbox, world, client, namespace
):
    other = await client.create(named(ServiceAccount, "other", namespace))
    marked = await world.stateful_set("marked", of="x")
    marks = {ANNOTATED.owner_key: f"{namespace}/x", ANNOTATED.kind_key: "etcd"}
    foreign = [
        await world.service("theirs", owner=other),
        await world.config_map("theirs", owner=other),
        await world.stateful_set("theirs", of="y", owner=other),
        await client.patch(marked, {"metadata": {"annotations": marks}}),
    ]
    mark = len(sandbox.requests())
    await world.operate()
    await world.etcd()
    await client.delete(await world.synced())
    for kind, name in ((Etcd, "main"), (StatefulSet, "main"), (Service, "main-client")):
        await world.gone(kind, name)
    for obj in foreign:
        assert (await world.get(type(obj), obj.name)).metadata.uid == obj.metadata.uid
    assert not {r.name for r in sandbox.requests()[mark:] if r.is_write} & {"theirs", "marked"}


async def test_a_stateful_set_that_stops_matching_is_released_and_its_name_clashes(world, client):
    operator = await world.operate()
    await world.etcd()
    await world.updated(1)
    # A pass that has already claimed the StatefulSet would put the label back.
    await operator.settle()
    await client.patch(await world.get(StatefulSet), {"metadata": {"labels": {"app": "moved"}}})
    etcd = await world.failing(f"StatefulSet {world.namespace}/main holds a name")
    released = await world.get(StatefulSet)
    assert not released.metadata.annotations.keys() & {ANNOTATED.owner_key, ANNOTATED.kind_key}
    assert released.metadata.labels["app"] == "moved"
    assert (etcd.status.etcd, etcd.status.ready) == (None, False)
    await client.patch(released, {"metadata": {"labels": LABELS}})
    await world.synced()
    assert ANNOTATED.is_owned_by(await world.get(StatefulSet), etcd)


@pytest.mark.parametrize("fate", ["is being deleted", "created again"])
async def test_an_etcd_that_only_the_cache_remembers_adopts_nothing(
    world, client, proxy, caplog, fate
):
    operator = await world.operate(kubeconfig=proxy.kubeconfig)
    await world.etcd()
    etcd = await world.until(lambda etcd: etcd.status.replicas)
    await operator.settle(quiet=0.1)
    proxy.hold_events(path="/etcds")
    await client.delete(etcd)
    if fate == "created again":
        await client.patch(etcd, {"metadata": {"finalizers": None}})
        # The operator soon learns of the namesake, which must have no claim of its own.
        await world.etcd(selector={"matchLabels": {"instance": "main"}})
    orphan = await world.config_map("orphan")
    await eventually(lambda: re.search(f"cannot adopt .*/orphan: .*{fate}", caplog.text))
    assert not [r for r in proxy.requests if r.path.endswith("/orphan")]
    assert await world.get(ConfigMap, "orphan") == orphan


async def test_of_two_etcds_exactly_one_gets_an_orphan(world, proxy):
    orphan = await world.stateful_set("shared", of="none")
    service = await world.service("shared")
    for name in ("left", "right"):
        await world.etcd(name)
    with proxy.hang(method="PATCH", path="/shared") as race:
        await world.operate(kubeconfig=proxy.kubeconfig, concurrency=2)
        await eventually(lambda: race.hits == 2)
    etcds = await asyncio.gather(world.synced("left"), world.synced("right"))
    service, workload = (
        await world.get(Service, service.name),
        await world.get(StatefulSet, "shared"),
    )
    assert sum(owners.is_controlled_by(service, etcd) for etcd in etcds) == 1
    assert len(service.metadata.owner_references) == 1
    [winner] = [etcd for etcd in etcds if ANNOTATED.is_owned_by(workload, etcd)]
    assert [etcd for etcd in etcds if etcd.status.etcd.name == orphan.name] == [winner]
    assert len(await world.names(StatefulSet)) == 2


async def test_of_duplicate_config_maps_the_standard_name_survives(world):
    etcd = await world.etcd()
    await world.config_map("an-older-one")
    standard = await world.config_map(f"etcd-bootstrap-{etcd.metadata.uid[:6]}")
    await world.config_map("zz", owner=etcd)
    await world.operate()
    await world.synced()
    assert await world.names(ConfigMap) == [standard.name]
    assert (await world.get(ConfigMap, standard.name)).metadata.uid == standard.metadata.uid


async def test_deleting_one_of_two_etcds_keeps_its_volume_claims_and_the_shared_secrets_held(
    world, client
):
    await world.tls_secrets()
    await world.operate()
    for name in ("main", "other"):
        await world.etcd(name, etcd=world.tls)
    first = await world.until(lambda etcd: etcd.status.replicas)
    second = await world.until(lambda etcd: etcd.status.replicas, name="other")
    await client.delete(first)
    for kind, name in ((Etcd, "main"), (Pod, "main-0"), (Service, "main-peer")):
        await world.gone(kind, name)
    assert await world.names(StatefulSet) == ["other"]
    assert not (await world.get(PersistentVolumeClaim, "main-main-0")).deleting
    assert await world.held_secrets() == ["ca", "client", "server"]
    await client.delete(second)
    await world.gone(Etcd, "other")
    assert await world.held_secrets() == []


async def test_members_that_cannot_be_reached_stop_and_resume_but_are_not_resized_or_restarted(
    sandbox, world, operate
):
    def scale(replicas):
        sandbox.kubectl("-n", world.namespace, "scale", "etcd/main", f"--replicas={replicas}")

    await world.operate()
    await operate(NodeStandIn())
    etcd = await world.etcd(replicas=3)
    await world.until(lambda etcd: etcd.status.ready)
    config = await world.get(ConfigMap, f"etcd-bootstrap-{etcd.metadata.uid[:6]}")
    template = (await world.get(StatefulSet)).spec.template

    scale(0)
    etcd = await world.until(lambda etcd: etcd.status.replicas == 0 and etcd.status.ready)
    assert set(states(etcd).values()) == {("False", "ScaledToZero")}
    scale(3)
    await world.until(lambda etcd: etcd.status.ready and etcd.status.ready_replicas == 3)
    scale(5)
    await world.synced()
    etcd = await world.waiting("cannot be reached (main-0 runs no container)")
    assert conditions.is_true(etcd, "Ready") and not etcd.status.ready
    workload = await world.get(StatefulSet)
    assert (workload.spec.replicas, workload.spec.template) == (3, template)
    assert await world.get(ConfigMap, config.name) == config

    pods = await world.client.list(Pod, namespace=world.namespace)
    # The current CRD forbids going back to 3.
    await world.edit(replicas=5 if world.current else 3, etcd={"quota": "1Gi"})
    await world.synced()
    etcd = await world.updated(0)
    assert "no ready one is restarted" in conditions.get(etcd, "Settled").message
    assert await world.client.list(Pod, namespace=world.namespace) == pods


async def test_on_request_drift_stays_until_the_annotation_is_set(recorder, world, client):
    operator = await world.operate(on_request=True)
    await world.etcd()
    etcd = await world.updated(1)
    await client.delete(await world.get(Service, "main-client"))
    await client.patch(etcd, {"metadata": {"annotations": {OPERATION: "migrate"}}})
    await operator.settle()
    assert await world.names(Service) == ["main-peer"]
    assert (await world.get(Etcd)).metadata.annotations == {OPERATION: "migrate"}

    await client.patch(etcd, {"metadata": {"annotations": {OPERATION: "reconcile"}}})
    await operator.settle()
    assert await world.names(Service) == ["main-client", "main-peer"]
    assert (await world.synced()).metadata.annotations == {}
    recorder.mark()
    await client.patch(etcd, {"metadata": {"labels": {"wake": "up"}}})
    await operator.settle()
    assert recorder.writes(namespace=world.namespace) == [("patch", "etcds")]


@pytest.mark.parametrize(
    "folder", ["samples", pytest.param("samples-current", marks=pytest.mark.needs_current_crds)]
)
async def test_the_upstream_sample_runs_with_a_warning_that_it_has_no_backups(
    request, sandbox, world, client, folder
):
    if folder == "samples-current" and "upstream" in request.node.callspec.id:
        pytest.skip("the older CRD demands a selector")
    [sample] = manifests.load(upstream(f"etcd-druid/{folder}"))
    sample.metadata.namespace = world.namespace
    await world.operate()
    await client.create(sample)
    await world.synced(sample.name)
    fields = "reason=FieldsIgnored"
    [event] = await eventually(lambda: client.list(Event, namespace=world.namespace, fields=fields))
    assert event.type == "Warning"
    assert "NO BACKUPS" in event.message and "defragmentationSchedule" in event.message
