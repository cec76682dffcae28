import hashlib
from datetime import timedelta

import pytest

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.healthcheck.rules import Verdict, judge_nodes
from controllers.providerlocal.images import load_images
from controllers.providerlocal.worker import machinemanager, pools
from controllers.providerlocal.worker.machines import Machine, MachineDeployment, MachineSet
from controllers.providerlocal.worker.state import snapshot
from ctrlpy import ConfigError, RetryError
from ctrlpy.api.core_v1 import Node
from ctrlpy.model import mergepatch
from tests.controllers.providerlocal.garden import CLUSTER_SPEC
from tests.controllers.providerlocal.shoots import worker_in

ASLEEP = {"hibernation": {"enabled": True}}
STARTED = {"lastInitiationTime": "2023-05-06T09:08:07+02:00"}


def cluster(**shoot):
    return Cluster.from_dict({"spec": mergepatch.apply(CLUSTER_SPEC, {"shoot": shoot})})


def runtime(name):
    return {"spec": {"provider": {"workers": [{"name": "a", "cri": {"name": name}}]}}}


@pytest.mark.parametrize(
    ("pool", "shoot", "more"),
    [
        ({"minimum": 0, "userData": "", "labels": {"a": "b"}}, {}, []),
        ({}, {"spec": {"kubernetes": {"version": "1.27.9"}}}, []),
        ({"kubernetesVersion": "1.27.3"}, {"spec": {"kubernetes": {"version": "1.28.0"}}}, []),
        ({"volume": {"size": "1Gi", "type": "ssd"}}, {}, ["1Gi", "ssd"]),
        ({"providerConfig": {"b": "<", "a": 1}}, {}, ['{"a":1,"b":"\\u003c"}']),
        ({}, runtime("docker"), []),
        ({}, runtime("containerd"), ["containerd"]),
        (
            {},
            {"status": {"credentials": {"rotation": {"serviceAccountKey": STARTED}}}},
            ["2023-05-06 07:08:07 +0000 UTC"],
        ),
        (
            {},
            {"spec": {"systemComponents": {"nodeLocalDNS": {"enabled": True}}}},
            ["node-local-dns"],
        ),
    ],
)
def test_the_hash_covers_just_what_needs_new_machines(pool, shoot, more):
    parts = ["1.27", "small", "local1.0.0", *more]
    digests = "".join(hashlib.sha256(part.encode()).hexdigest() for part in parts)
    expected = hashlib.sha256(digests.encode()).hexdigest()[:5]
    assert pools.pool_hash(worker_in("n", **pool).spec.pools[0], cluster(**shoot)) == expected


@pytest.mark.parametrize(
    ("shoot", "maximum", "current", "expected"),
    [
        ({}, 4, None, 2),
        ({}, 4, 3, 3),
        ({}, 4, 9, 4),
        ({}, 4, 0, 2),
        ({}, 2, 3, 2),
        ({"spec": ASLEEP}, 4, 3, 0),
        ({"status": {"hibernated": True}}, 4, 3, 2),
    ],
)
def test_replicas_leave_the_autoscaler_its_room(shoot, maximum, current, expected):
    [plan] = pools.plan(worker_in("n", maximum=maximum), cluster(**shoot))
    assert plan.replicas(current) == expected


def test_an_image_that_left_the_cloud_profile_is_remembered():
    worker = worker_in("n")
    with pytest.raises(RetryError, match=r"pool a wants the machine image 'local'"):
        pools.plan(worker, Cluster())
    worker.status.provider_status = pools.provider_status(pools.plan(worker, cluster()))
    assert pools.plan(worker, Cluster())[0].image == "example.com/node:1"


@pytest.mark.parametrize(
    ("spec", "status", "machines", "needed"),
    [
        ({}, {"hibernated": True}, False, True),
        (ASLEEP, {"hibernated": True}, True, True),
        (ASLEEP, {"hibernated": True, "lastOperation": {"type": "Reconcile"}}, False, False),
        (ASLEEP, {"lastOperation": {"type": "Create", "state": "Processing"}}, False, False),
        (ASLEEP, {"lastOperation": {"type": "Reconcile", "state": "Processing"}}, False, True),
    ],
)
def test_the_machine_manager_rests_only_in_an_empty_sleeping_shoot(spec, status, machines, needed):
    shoot = cluster(spec=spec, status=status)
    assert machinemanager.is_needed(shoot, machines_exist=machines) is needed


def deployment(available="True", **status):
    status |= {"observedGeneration": 1, "conditions": [{"type": "Available", "status": available}]}
    data = {"metadata": {"name": "d"}, "spec": {"replicas": 2}, "status": status}
    return MachineDeployment.from_dict(data)


def machine(phase, **metadata):
    return Machine.from_dict({"metadata": metadata, "status": {"currentStatus": {"phase": phase}}})


def node(cordoned=False, **metadata):
    return Node.from_dict({"metadata": metadata, "spec": {"unschedulable": cordoned}})


UP, TWO = machine("Running"), [node(), node()]
LEAVING = machine("Terminating", labels={"node": "x"}, deletionTimestamp="2024-01-01T00:00:00Z")
FOREIGN = node(annotations={"node.machine.sapcloud.io/not-managed-by-mcm": "1"})


@pytest.mark.parametrize(
    ("deployment", "machines", "nodes", "status", "minutes"),
    [
        (deployment(), [UP, UP], [*TWO, FOREIGN], "True", 0),
        (deployment("False"), [UP, UP], TWO, "False", 0),
        (deployment(failedMachines=[{"name": "m"}]), [UP, UP], TWO, "False", 0),
        (deployment("False"), [UP, machine("Pending")], [node()], "Progressing", 5),
        (deployment(), [machine("Pending")], [], "False", 0),
        (deployment(), [machine("Failed"), machine("")], [], "False", 0),
        (deployment(), [UP, UP], [node()], "False", 0),
        (deployment(), [UP, UP, LEAVING], [*TWO, node(True, name="x")], "Progressing", 15),
        (deployment(), [UP, UP, LEAVING], [*TWO, node(name="x")], "False", 0),
        (deployment(), [UP, UP], [*TWO, node(True, name="x")], "False", 0),
    ],
)
def test_nodes_are_judged_against_the_machines(deployment, machines, nodes, status, minutes):
    verdict = judge_nodes([deployment], machines, nodes)
    assert (verdict.status, verdict.patience) == (status, timedelta(minutes=minutes))


@pytest.mark.parametrize(
    ("before", "minutes", "expected"),
    [
        ("True", 99, "Progressing"),
        ("Progressing", 4, "Progressing"),
        ("Progressing", 6, "False"),
        ("False", 0, "False"),
    ],
)
def test_progressing_runs_out_and_never_follows_false(before, minutes, expected):
    verdict = Verdict("Progressing", "", timedelta(minutes=5))
    assert verdict.after(before, timedelta(minutes=minutes)).status == expected


def test_the_state_omits_what_never_came_to_exist():
    def owner(kind, name):
        return [{"kind": kind, "name": name}]

    owned = {"name": "s", "ownerReferences": owner("MachineDeployment", "d")}
    machines = [
        machine(
            "Running", name="real", labels={"node": "x"}, ownerReferences=owner("MachineSet", "s")
        ),
        machine("Pending", name="unborn", ownerReferences=owner("MachineSet", "s")),
    ]
    assert snapshot([deployment()], [], machines) is None
    state = snapshot([deployment()], [MachineSet.from_dict({"metadata": owned})], machines)
    [saved] = state["machineDeployments"]["d"]["machines"]
    assert saved["metadata"] == {"name": "real", "labels": {"node": "x"}}
    assert "status" not in saved


def override(monkeypatch, tmp_path, text):
    (tmp_path / "images.yaml").write_text(text)
    monkeypatch.setenv("IMAGEVECTOR_OVERWRITE", str(tmp_path / "images.yaml"))


def test_an_override_file_replaces_repositories_and_tags(monkeypatch, tmp_path):
    text = """images:
    - {name: machine-controller-manager, repository: example.com/mcm}
    - {name: local-path-helper, repository: example.com/helper, tag: "sha256:ab"}
    - {name: of-another-component, targetVersion: ">= 1.25"}
    """
    override(monkeypatch, tmp_path, text)
    images = load_images()
    assert images["machine-controller-manager"] == "example.com/mcm:v0.47.0"
    assert images["local-path-helper"] == "example.com/helper@sha256:ab"
    assert images["local-path-provisioner"].endswith(":v0.0.22-kind.0")


@pytest.mark.parametrize(
    "text",
    ["[", "[1]", "image: []", "images: [{name: local-path-helper, targetVersion: '1.2.x'}]"],
)
def test_an_unusable_override_file_is_named(monkeypatch, tmp_path, text):
    override(monkeypatch, tmp_path, text)
    with pytest.raises(ConfigError, match=r"IMAGEVECTOR_OVERWRITE.*images\.yaml"):
        load_images()
