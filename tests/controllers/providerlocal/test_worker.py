"""The controllers worker, worker-state and healthcheck."""

from datetime import timedelta

import pytest

from controllers.providerlocal import worker as workers
from controllers.providerlocal.healthcheck import HealthReconciler
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.worker import MACHINE_KINDS, MachineControllerStandIn, Worker
from controllers.providerlocal.worker.machines import (
    MANAGER_FINALIZER,
    Machine,
    MachineClass,
    MachineDeployment,
    MachineSet,
)
from controllers.providerlocal.worker.reconciler import WorkerReconciler
from ctrlpy import ObjectMeta, Reconciler, conditions
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Node, Pod, Secret, Service, ServiceAccount
from ctrlpy.api.policy_v1 import PodDisruptionBudget
from ctrlpy.api.rbac_v1 import ClusterRole, ClusterRoleBinding
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.garden import annotate, gone, perform, reaches, set_cluster
from tests.controllers.providerlocal.shoots import POD, POOL, Parts, deployment, shipped, worker_in

MCM = "machine-controller-manager"
AVAILABLE = [{"type": "Available", "status": "True"}]


class Rollouts(Reconciler[Deployment]):
    async def reconcile(self, deployment):
        await roll_out(self.client, deployment)


async def roll_out(client, deployment):
    counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    status = dict.fromkeys(counts, deployment.spec.replicas)
    status |= {"observedGeneration": deployment.metadata.generation, "conditions": AVAILABLE}
    await client.patch(deployment, {"status": status}, subresource="status")


@pytest.fixture
async def operator(operate, shoot):
    parts = Parts(workers.add_to, lambda manager, _: manager.add(HealthReconciler()))
    return await operate(parts, namespaces=[shoot], least_privilege=True)


@pytest.fixture
async def stand_ins(operate, shoot):
    return await operate(
        Rollouts(), MachineControllerStandIn(), namespaces=[shoot], install_crds=False
    )


async def waits_for(client, worker, what):
    async def check():
        last = (await client.get(Worker, worker.name, worker.namespace)).status.last_operation
        assert last and last.state == "Processing" and what in last.description, last

    await eventually(check)


async def has_condition(client, worker, type, status):
    async def check():
        found = conditions.get(await client.get(Worker, worker.name, worker.namespace), type)
        assert found and found.status == status, found
        return found

    return await eventually(check)


async def traces(client, shoot):
    kinds = (Deployment, Service, PodDisruptionBudget, ServiceAccount, ConfigMap, Secret)
    found = []
    for kind in (*kinds, ManagedResource, *MACHINE_KINDS):
        found += await client.list(kind, namespace=shoot)
    role = f"extensions.gardener.cloud:provider-local:{shoot}:{MCM}"
    found += [await client.find(kind, role) for kind in (ClusterRole, ClusterRoleBinding)]
    given = ("cloudprovider", "user-data")
    return {(obj.kind, obj.name) for obj in found if obj and obj.name not in given}


async def test_a_worker_succeeds_once_its_manager_and_machines_are_ready(
    sandbox, client, shoot, operator
):
    taints = [{"key": "k", "effect": "NoSchedule"}]
    settings = {"machineDrainTimeout": "3m", "nodeConditions": ["A", "B"]}
    worker = worker_in(shoot, labels={"x": "y"}, taints=taints, machineControllerManager=settings)
    worker = await client.create(worker)
    await waits_for(client, worker, f"rollout of {MCM}")
    await has_condition(client, worker, "ControlPlaneHealthy", "False")
    assert not await client.list(MachineDeployment, namespace=shoot)

    await roll_out(client, await client.get(Deployment, MCM, shoot))
    await waits_for(client, worker, f"machines of {shoot}-a")
    deployment = await client.get(MachineDeployment, f"{shoot}-a", shoot)
    [machine_class] = await client.list(MachineClass, namespace=shoot)
    assert deployment.spec.to_dict() == {
        "replicas": 2,
        "minReadySeconds": 500,
        "selector": {"matchLabels": {"name": deployment.name}},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": 1, "maxUnavailable": "10%"},
        },
        "template": {
            "metadata": {"labels": {"name": deployment.name}},
            "spec": {
                "class": {"kind": "MachineClass", "name": machine_class.name},
                "drainTimeout": "3m",
                "nodeConditions": "A,B",
                "nodeTemplate": {"metadata": {"labels": {"x": "y"}}, "spec": {"taints": taints}},
            },
        },
    }
    assert machine_class.provider_spec == {"image": "example.com/node:1"}
    assert machine_class.credentials_secret_ref.name == "cloudprovider"
    user_data = await client.get(Secret, machine_class.secret_ref.name, shoot)
    assert user_data.data == {"userData": b"hello"}
    rights = await shipped(client, "extension-worker-mcm-shoot", shoot, MCM)
    assert len(rights) == 4

    await roll_out(client, deployment)
    await operator.settle()
    await waits_for(client, worker, "machines of")
    spec = {"replicas": 2, "template": deployment.spec.template.to_dict()}
    machine_set = MachineSet.from_dict({"metadata": {"name": "set"}, "spec": spec})
    await client.create(machine_set, owner=deployment)
    status = (await reaches(client, worker, "Create")).status
    assert [each.to_dict() for each in status.machine_deployments] == [
        {"name": deployment.name, "minimum": 2, "maximum": 4}
    ]
    assert status.machine_deployments_last_update_time
    assert status.provider_status["machineImages"][0]["image"] == "example.com/node:1"
    await has_condition(client, worker, "ControlPlaneHealthy", "True")
    unknown = await has_condition(client, worker, "EveryNodeReady", "Unknown")
    assert unknown.reason == "ConditionCheckError"

    # The sandbox plays the shoot too.
    metadata = ObjectMeta(name="gardener", namespace=shoot)
    data = {"kubeconfig": sandbox.kubeconfig.read_bytes()}
    await client.create(Secret(metadata=metadata, data=data))
    for count, verdict in ((1, "False"), (2, "True")):
        await client.create(Node(metadata=ObjectMeta(name=f"node-{count}")))
        await set_cluster(client, shoot, shoot={"metadata": {"annotations": {"n": str(count)}}})
        found = await has_condition(client, worker, "EveryNodeReady", verdict)
        assert f"{count} nodes are registered and 2 are wanted" in found.message

    preferred = ObjectMeta(name="gardener-internal", namespace=shoot)
    await client.create(Secret(metadata=preferred, data={"kubeconfig": b"\xff["}))
    await set_cluster(client, shoot)
    await has_condition(client, worker, "EveryNodeReady", "Unknown")


async def test_a_worker_reports_errors_and_can_still_be_deleted(
    client, shoot, operator, monkeypatch
):
    worker = await client.create(worker_in(shoot, machineImage={"name": "x", "version": "9"}))
    failed = await reaches(client, worker, "Create", "Error")
    assert "machine image 'x' in version '9'" in failed.status.last_error.description

    await client.patch(worker, {"spec": {"pools": [POOL]}})
    await roll_out(client, await eventually(lambda: client.find(Deployment, MCM, shoot)))
    await waits_for(client, worker, "machines of")
    monkeypatch.setattr(WorkerReconciler, "stuck_after", timedelta(0))
    metadata = {"name": MCM, "namespace": shoot, "labels": {"app": "kubernetes", "role": MCM}}
    stuck = await client.create(Pod.from_dict({"metadata": metadata, "spec": POD}))
    deployment = await client.get(MachineDeployment, f"{shoot}-a", shoot)
    await client.patch(deployment, {"metadata": {"finalizers": [MANAGER_FINALIZER]}})
    failure = {"name": "m", "lastOperation": {"description": "no room"}}
    await client.patch(deployment, {"status": {"failedMachines": [failure]}}, subresource="status")
    failed = await reaches(client, worker, "Create", "Error")
    assert "machine m failed: no room" in failed.status.last_error.description
    await gone(client, stuck)

    machine = await client.create(Machine(metadata=ObjectMeta(name="m", namespace=shoot)))
    await client.delete(worker)
    await waits_for(client, worker, "finalizer on the credentials")
    assert not (await client.get(MachineDeployment, deployment.name, shoot)).deleting
    credentials = await client.get(Secret, "cloudprovider", shoot)
    await client.patch(credentials, {"metadata": {"finalizers": [MANAGER_FINALIZER]}})
    await client.patch(deployment, {"metadata": {"finalizers": None}})
    await waits_for(client, worker, "all Machines")
    assert (await client.get(Machine, "m", shoot)).metadata.labels == {"force-deletion": "True"}
    assert await client.list(MachineClass, namespace=shoot)
    await client.delete(machine)
    await waits_for(client, worker, "to release")
    assert await client.find(Deployment, MCM, shoot)
    await client.patch(credentials, {"metadata": {"finalizers": None}})
    await annotate(client, worker, "reconcile")
    await gone(client, worker)
    assert await traces(client, shoot) == set()


@pytest.mark.needs_current_crds
async def test_user_data_comes_from_a_secret_whose_loss_blocks_no_deletion(
    client, shoot, operator, stand_ins
):
    source = {"name": "user-data", "key": "later"}
    worker = await client.create(worker_in(shoot, userDataSecretRef=source))
    if not worker.spec.pools[0].user_data_secret_ref:
        pytest.skip("Gardener v1.71 has no userDataSecretRef")
    failed = await reaches(client, worker, "Create", "Error")
    assert f"'later' of the Secret {shoot}/user-data" in failed.status.last_error.description
    secret = await client.get(Secret, "user-data", shoot)
    await client.patch(secret, {"stringData": {"later": "boot"}})
    await annotate(client, worker, "reconcile")
    await reaches(client, worker, "Create")
    [machine_class] = await client.list(MachineClass, namespace=shoot)
    assert (await client.get(Secret, machine_class.name, shoot)).data == {"userData": b"boot"}
    await client.delete(secret)
    await client.delete(worker)
    await gone(client, worker)


@pytest.mark.parametrize("by_first_release_too", [False, True])
async def test_the_go_extensions_deployment_keeps_one_manager(
    client, shoot, operator, by_first_release_too
):
    def having(*names):
        containers = [{"name": name, "image": "example.com/old"} for name in names]
        labels = {"app": "kubernetes", "role": MCM}
        template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        metadata = {"name": MCM, "namespace": shoot, "labels": labels}
        return Deployment.from_dict({"metadata": metadata, "spec": spec})

    names = [f"local-{MCM}", f"{MCM}-provider-local"]
    extension = client.with_field_manager("gardener-extension-provider-local")
    await extension.create(having(*names))
    if by_first_release_too:
        await extension.apply(having(MCM, names[1]))
    await waits_for(client, await client.create(worker_in(shoot)), f"rollout of {MCM}")
    containers = (await client.get(Deployment, MCM, shoot)).spec.template.spec.containers
    assert sorted(each.name for each in containers) == names
    assert "example.com/old" not in [each.image for each in containers]
    annotations = (await client.get(Service, MCM, shoot)).metadata.annotations
    ports = annotations["networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports"]
    assert ports == '[{"port":10258,"protocol":"TCP"}]'


async def test_a_worker_rolls_hibernates_and_wakes(client, shoot, operator, stand_ins):
    await client.create(deployment("cluster-autoscaler", shoot, replicas=0))

    async def sizes():
        found = await client.list(Deployment, namespace=shoot)
        found += await client.list(MachineDeployment, namespace=shoot)
        return {each.name.removeprefix(shoot): each.spec.replicas for each in found}

    worker = worker_in(shoot)
    worker.spec.pools += worker_in(shoot, name="b").spec.pools
    await reaches(client, await client.create(worker), "Create")
    assert await sizes() == {"cluster-autoscaler": 1, MCM: 1, "-a": 2, "-b": 2}
    before = await client.keys(MachineClass, namespace=shoot)

    scaled = await client.get(MachineDeployment, f"{shoot}-a", shoot)
    await client.patch(scaled, {"spec": {"replicas": 3}})
    await client.patch(worker, {"spec": {"pools": [POOL | {"machineType": "large"}]}})
    await perform(client, worker, "reconcile")
    assert await sizes() == {"cluster-autoscaler": 1, MCM: 1, "-a": 3}
    [after] = await client.keys(MachineClass, namespace=shoot)
    assert after not in before
    purpose = {"gardener.cloud/purpose": "machineclass"}
    assert await client.keys(Secret, namespace=shoot, labels=purpose) == [after]

    running = {"lastOperation": {"type": "Reconcile", "state": "Processing"}}
    asleep = {"spec": {"hibernation": {"enabled": True}}, "status": running}
    await set_cluster(client, shoot, shoot=asleep)
    await has_condition(client, worker, "EveryNodeReady", "True")
    await perform(client, worker, "reconcile")
    assert await sizes() == {"cluster-autoscaler": 0, MCM: 0, "-a": 0}

    await set_cluster(client, shoot, shoot={"status": running | {"hibernated": True}})
    await has_condition(client, worker, "EveryNodeReady", "Unknown")
    await perform(client, worker, "reconcile")
    assert await sizes() == {"cluster-autoscaler": 1, MCM: 1, "-a": 2}


async def test_a_worker_migrates_with_its_state_and_is_restored(client, shoot, operator, stand_ins):
    worker = worker_in(shoot)
    worker.metadata.finalizers.append("example.com/other")
    await reaches(client, await client.create(worker), "Create")

    async def saved_state():
        return (await client.get(Worker, worker.name, shoot)).status.state

    state = await eventually(saved_state)
    saved = state["machineDeployments"][f"{shoot}-a"]
    assert (saved["replicas"], len(saved["machineSets"]), len(saved["machines"])) == (2, 1, 2)
    everything = await traces(client, shoot)
    assert len(everything) == 16

    migrated = await perform(client, worker, "migrate")
    assert migrated.metadata.finalizers == ["example.com/other"]
    await operator.settle()
    assert await traces(client, shoot) == set()
    assert await saved_state() == state

    restored = await perform(client, worker, "restore")
    assert "extensions.gardener.cloud/worker" in restored.metadata.finalizers
    assert await traces(client, shoot) == everything
    await has_condition(client, worker, "ControlPlaneHealthy", "True")
