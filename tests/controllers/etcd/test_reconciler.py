"""The Etcd controller under drift, bad input and lag. No other controller runs."""

from controllers.etcd.models import Etcd
from controllers.etcd.reconciler import OPERATION
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Event, PersistentVolumeClaim, Pod, Secret, Service
from ctrlpy.api.policy_v1 import PodDisruptionBudget
from ctrlpy.testing import eventually
from tests.controllers.etcd.world import TLS

HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}
LET_GO = {"metadata": {"finalizers": None}}


async def test_a_bad_spec_is_reported_and_creates_nothing_until_mended(world):
    await world.operate()
    await world.config_map("bystander")
    await world.etcd(selector={})
    etcd = await world.failing("spec.selector is empty")
    assert (etcd.status.observed_generation, etcd.status.ready) == (1, False)
    assert await world.names(Service) == []
    assert (await world.get(ConfigMap, "bystander")).metadata.owner_references == []
    await world.edit(selector={"matchLabels": {"instance": "main"}})
    await world.synced()


async def test_the_finalizer_on_secrets_follows_the_references(world, client):
    await world.operate()
    await world.etcd(etcd={"tls": TLS})
    await world.failing(f"Secret {world.namespace}/ca does not exist")
    assert await world.names(StatefulSet) == []
    await world.tls_secrets()
    await world.synced()
    assert await world.held_secrets() == ["ca", "client", "server"]
    await client.patch(await world.get(Secret, "ca"), LET_GO)
    await world.until(lambda secret: secret.metadata.finalizers, Secret, "ca")
    await world.edit(etcd={"tls": {"clientTLSSecretRef": {"name": "server"}}})
    await world.synced()
    assert await world.held_secrets() == ["ca", "server"]
    await world.edit(etcd={"tls": None})
    await world.synced()
    assert await world.held_secrets() == []
    assert len((await world.get(StatefulSet)).spec.template.spec.volumes) == 1


async def test_secrets_are_freed_when_an_etcd_is_removed_by_force(world, client):
    await world.operate()
    await world.tls_secrets()
    await world.etcd(etcd={"tls": TLS})
    etcd = await world.synced()
    await client.patch(await world.get(StatefulSet), HOLD)
    await client.delete(etcd)
    await client.patch(etcd, LET_GO)
    await world.until(lambda secret: not secret.metadata.finalizers, Secret, "server")


async def test_edited_children_are_repaired_and_spec_changes_reach_the_pods(
    recorder, world, client
):
    operator = await world.operate()
    await world.etcd(priorityClassName="high", etcd={"resources": {"limits": {"cpu": "1000m"}}})
    await world.synced()
    service, before = await world.get(Service, "main-client"), await world.get(StatefulSet)
    await client.patch(service, {"spec": {"ports": [{"name": "client", "port": 1}]}})
    await client.patch(before, {"spec": {"replicas": 4}})
    await world.until(lambda now: now.spec == service.spec, Service, service.name)
    await world.until(lambda now: now.spec == before.spec, StatefulSet)

    server = {"clientPort": 3379, "resources": {"limits": {"cpu": None, "memory": "1Gi"}}}
    await world.edit(priorityClassName=None, etcd=server, storageCapacity="1Ti")
    await world.synced()
    after = await world.get(StatefulSet)
    pod = after.spec.template
    assert pod.spec.containers[0].resources.limits == {"memory": "1Gi"}
    assert pod.spec.priority_class_name is None
    assert pod.metadata.annotations != before.spec.template.metadata.annotations
    assert after.spec.volume_claim_templates == before.spec.volume_claim_templates
    assert {port.port for port in (await world.get(Service, service.name)).spec.ports} == {
        3379,
        2380,
    }
    [event] = await eventually(lambda: client.list(Event, namespace=world.namespace))
    assert "spec.storageCapacity is ignored" in event.message
    await operator.settle(quiet=0.1)
    recorder.mark()
    await client.patch(await world.get(Etcd), {"metadata": {"labels": {"wake": "up"}}})
    await operator.settle(quiet=0.1)
    assert recorder.writes(namespace=world.namespace) == [("patch", "etcds")]


async def test_a_stateful_set_is_created_again_under_its_own_name_and_on_its_own_volumes(
    world, client
):
    await world.operate()
    old = await world.stateful_set("legacy", podManagementPolicy="OrderedReady")
    await client.patch(old, HOLD)
    await world.etcd()
    await world.failing("legacy is being deleted")
    await client.patch(old, LET_GO)
    await world.synced()
    assert await world.names(StatefulSet) == ["legacy"]
    new = await world.get(StatefulSet, "legacy")
    assert new.metadata.uid != old.metadata.uid
    assert new.spec.pod_management_policy == "Parallel"
    assert [claim.name for claim in new.spec.volume_claim_templates] == ["old-data"]


async def test_a_stateful_set_is_not_deleted_if_that_would_lose_it_or_its_volumes(world, client):
    await world.operate()
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    old = await world.stateful_set("main", serviceName="old", **policy)
    await world.etcd(annotations={"not a key": ""})
    await world.failing('metadata.annotations: Invalid value: "not a key"')
    await world.edit(annotations=None)
    await world.failing("would take its volume claims along")
    assert (await world.get(StatefulSet)).metadata.uid == old.metadata.uid
    await client.patch(old, {"spec": {"persistentVolumeClaimRetentionPolicy": None}})
    await world.synced()
    new = await world.get(StatefulSet)
    assert new.spec.service_name == "main-peer"
    assert new.spec.volume_claim_templates == old.spec.volume_claim_templates


async def test_a_stateful_set_that_the_cache_has_not_seen_is_not_overwritten(world, client, proxy):
    await world.operate(kubeconfig=proxy.kubeconfig)
    proxy.hold_events(path="/statefulsets")
    theirs = await world.stateful_set("main")
    await world.etcd(selector={"matchLabels": {"instance": "main"}})
    await world.failing(f"StatefulSet {world.namespace}/main")
    assert await world.get(StatefulSet) == theirs


async def test_after_a_failed_claim_nothing_is_created_or_deleted(world, proxy):
    await world.operate(kubeconfig=proxy.kubeconfig)
    for name in "ab":
        await world.config_map(name)
    await world.stateful_set("refused")
    proxy.respond(422, method="PATCH", path="/refused")
    await world.etcd()
    await world.failing("cannot claim every StatefulSet")
    assert (await world.names(ConfigMap), await world.names(Service)) == (["a", "b"], [])


async def test_of_members_that_cannot_be_reached_only_an_outdated_one_that_is_down_is_replaced(
    world, client
):
    operator = await world.operate()
    await world.etcd(replicas=3)
    await world.synced()
    workload = await world.get(StatefulSet)
    for name, revision, ready, owner in (
        ("main-0", "old", False, workload),
        ("main-1", "new", False, workload),
        ("main-2", "old", True, workload),
        ("main-3", "old", False, None),
    ):
        labels = {"name": "etcd", "instance": "main", "controller-revision-hash": revision}
        metadata = {"name": name, "namespace": world.namespace, "labels": labels}
        spec = {"containers": [{"name": "etcd", "image": "etcd"}]}
        pod = await client.create(Pod.from_dict({"metadata": metadata, "spec": spec}), owner=owner)
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        await client.patch(pod, {"status": status}, subresource="status")
    await operator.settle(quiet=0.1)
    assert "main-0" in await world.names(Pod)
    seen = {"observedGeneration": workload.metadata.generation, "updateRevision": "new"}
    await client.patch(workload, {"status": seen}, subresource="status")
    await operator.settle(quiet=0.1)
    assert await world.names(Pod) == ["main-1", "main-2", "main-3"]


async def test_an_adopted_version_is_kept_and_may_only_go_up_by_one(world):
    async def image():
        return (await world.get(StatefulSet)).spec.template.spec.containers[0].image

    await world.operate()
    await world.stateful_set("main", image="quay.io/coreos/etcd:v3.4.13")
    await world.etcd()
    await world.synced()
    await world.edit(etcd={"image": "etcd:3.6.5-0"})
    await world.failing("cannot skip a minor version")
    assert await image() == "quay.io/coreos/etcd:v3.4.13"
    await world.edit(etcd={"image": "etcd:3.5.21-0"})
    await world.synced()
    assert await image() == "etcd:3.5.21-0"


async def test_an_etcd_starts_with_as_many_members_as_have_left_a_volume(world, client):
    await world.operate()
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "main-main-0", "namespace": world.namespace}
    await client.create(PersistentVolumeClaim.from_dict({"metadata": metadata, "spec": spec}))
    etcd = await world.etcd(replicas=3, selector=None)
    await world.synced()
    assert (await world.get(StatefulSet)).spec.replicas == 1
    config = await world.get(ConfigMap, f"etcd-bootstrap-{etcd.metadata.uid[:6]}")
    assert "initial-cluster-state: existing" in config.data["main-0.yaml"]


async def test_the_quorum_has_a_disruption_budget_unless_the_user_has_made_one(world, client):
    await world.operate()
    await world.etcd(replicas=5)
    await world.synced()
    assert (await world.get(PodDisruptionBudget)).spec.min_available == 3
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"instance": "main"}}}
    metadata = {"name": "mine", "namespace": world.namespace}
    await client.create(PodDisruptionBudget.from_dict({"metadata": metadata, "spec": spec}))
    await world.edit(annotations={"wake": "up"})
    await world.gone(PodDisruptionBudget)
    assert await world.names(PodDisruptionBudget) == ["mine"]


async def test_deletion_waits_for_a_stateful_set_that_no_longer_matches(world, client):
    operator = await world.operate()
    await world.tls_secrets()
    await world.etcd(etcd={"tls": TLS})
    etcd = await world.synced()
    await operator.stop()
    workload = await client.patch(await world.get(StatefulSet), HOLD)
    await client.patch(workload, {"metadata": {"labels": None}})
    await client.delete(etcd)
    await (await world.operate()).settle(quiet=0.1)
    assert (await world.get(StatefulSet)).deleting
    assert (await world.names(Etcd), len(await world.held_secrets())) == (["main"], 3)
    await client.patch(workload, LET_GO)
    await world.gone(Etcd)
    assert await world.held_secrets() == []


async def test_deletion_finds_a_stateful_set_that_the_cache_has_not_seen(world, client, proxy):
    await world.operate(kubeconfig=proxy.kubeconfig)
    await world.etcd()
    etcd = await world.synced()
    proxy.hold_events(path="/statefulsets")
    await world.stateful_set("late", owner=etcd)
    await client.delete(etcd)
    await world.gone(Etcd)
    assert await world.names(StatefulSet) == []


async def test_a_request_outlives_an_operator_that_stops_in_mid_pass(world, client, proxy):
    operator = await world.operate(
        on_request=True, kubeconfig=proxy.kubeconfig, shutdown_timeout=0.1
    )
    await world.etcd()
    etcd = await world.synced()
    await client.delete(await world.get(Service, "main-client"))
    await operator.settle(quiet=0)
    stuck = proxy.hang(method="PATCH", path="/services/")
    await client.patch(etcd, {"metadata": {"annotations": {OPERATION: "reconcile"}}})
    await eventually(lambda: stuck.hits)
    await operator.stop()
    assert (await world.get(Etcd)).metadata.annotations == {}
    await world.operate(on_request=True)
    await eventually(lambda: world.get(Service, "main-client"))
