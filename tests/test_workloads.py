import pytest

from ctrlpy import workloads
from ctrlpy.api.apps_v1 import DaemonSet, Deployment, StatefulSet
from ctrlpy.api.batch_v1 import Job
from ctrlpy.api.core_v1 import Pod
from ctrlpy.model import Unstructured

REPLICAS = {"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2}
DAEMONS = {"desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2}
PARTITION = {"updateStrategy": {"rollingUpdate": {"partition": 1}}}


def workload(kind, spec=None, **status):
    done = DAEMONS if kind is DaemonSet else REPLICAS
    return kind.from_dict(
        {
            "metadata": {"name": "a", "namespace": "ns", "generation": 2},
            "spec": {"replicas": 2, "selector": {}, "template": {}, **(spec or {})},
            "status": {"observedGeneration": 2, **done, **status},
        }
    )


@pytest.mark.parametrize(
    ("kind", "spec", "status", "awaited"),
    [
        (Deployment, {}, {}, ""),
        (Deployment, {}, {"observedGeneration": 1}, "observe the latest spec"),
        (Deployment, {}, {"updatedReplicas": 1}, "1 of 2 pods are updated"),
        (Deployment, {}, {"replicas": 3}, "1 of its pods are of an older revision"),
        (Deployment, {}, {"availableReplicas": 1}, "1 of 2 pods are available"),
        (Deployment, {}, {"unavailableReplicas": 1}, "1 of its pods are unavailable"),
        (Deployment, {"replicas": 1}, {}, "scaling down from 2 to 1 pods"),
        (StatefulSet, {}, {"availableReplicas": 0}, ""),
        (
            StatefulSet,
            {"minReadySeconds": 5},
            {"availableReplicas": 0},
            "0 of 2 pods are available",
        ),
        (StatefulSet, {}, {"readyReplicas": 1}, "1 of 2 pods are ready"),
        (StatefulSet, {}, {"updatedReplicas": 1}, "1 of 2 pods are updated"),
        (StatefulSet, PARTITION, {"updatedReplicas": 1}, ""),
        (StatefulSet, {"replicas": None}, {"readyReplicas": 0}, "0 of 1 pods are ready"),
        (DaemonSet, {}, {}, ""),
        (DaemonSet, {}, {"updatedNumberScheduled": 0}, "0 of 2 pods are updated"),
        (DaemonSet, {}, {"numberAvailable": 1}, "1 of 2 pods are available"),
    ],
)
def test_readiness_says_what_it_waits_for(kind, spec, status, awaited):
    typed = workload(kind, spec, **status)
    result = workloads.readiness(typed)
    assert bool(result) is (awaited == "")
    assert result.message.endswith(awaited)
    assert result.message.startswith(f"{kind.__name__} ns/a: ") is not bool(result)
    assert workloads.readiness(Unstructured.from_dict(typed.to_dict())) == result


def test_old_pods_count_on_request():
    assert workloads.readiness(workload(StatefulSet, updatedReplicas=0), updated=False)
    assert not workloads.readiness(workload(StatefulSet, readyReplicas=1), updated=False)


@pytest.mark.parametrize("kind", [Deployment, StatefulSet, DaemonSet])
def test_wanting_no_pods_is_ready_unless_told_otherwise(kind):
    empty = workload(kind, {"replicas": 0}, **dict.fromkeys(REPLICAS | DAEMONS, 0))
    assert workloads.readiness(empty)
    assert "no pod is" in workloads.readiness(empty, allow_empty=False).message


@pytest.mark.parametrize(
    ("reported", "awaited"),
    [
        ({"Available": "True", "Progressing": "True"}, ""),
        ({}, "Available is not yet reported"),
        ({"Available": "False"}, "Available is False: Why"),
        ({"Available": "True", "Progressing": "False"}, "Progressing is False: Why"),
        ({"Available": "True", "Frozen": "True"}, "Frozen is True: Why"),
    ],
)
def test_health_follows_the_conditions(reported, awaited):
    items = [{"type": type, "status": status, "reason": "Why"} for type, status in reported.items()]
    result = workloads.health(workload(Deployment, conditions=items))
    assert (bool(result), result.message.removeprefix("Deployment ns/a: ")) == (
        not awaited,
        awaited,
    )
    assert not workloads.health(workload(Deployment, conditions=items, observedGeneration=1))


def test_an_absent_workload_is_not_ready_and_another_kind_is_refused():
    assert not workloads.readiness(None) and not workloads.health(None)
    with pytest.raises(TypeError, match="not a Deployment"):
        workloads.readiness(Pod())
    with pytest.raises(TypeError, match="not a Job"):
        workloads.has_failed(workload(Deployment))
    assert not workloads.has_failed(None)


@pytest.mark.parametrize(
    ("spec", "reported", "awaited"),
    [
        ({}, {"Complete": "True"}, ""),
        ({"suspend": True}, {"Complete": "True"}, ""),
        ({}, {"Failed": "True"}, "failed: why"),
        ({}, {"FailureTarget": "True"}, "failed: why"),
        ({"suspend": True}, {}, "suspended"),
        ({"completions": 3}, {"Suspended": "False", "Failed": "False"}, "running: 1 of 3 pods"),
        ({}, {"SuccessCriteriaMet": "True"}, "running: 1 of 1 pods"),
    ],
)
def test_a_job_is_ready_once_it_is_complete(spec, reported, awaited):
    items = [{"type": type, "status": value, "message": "why"} for type, value in reported.items()]
    job = Job.from_dict(
        {
            "metadata": {"name": "a", "namespace": "ns", "generation": 2},
            "spec": {"template": {}, **spec},
            "status": {"succeeded": 1, "failed": 1, "conditions": items},
        }
    )
    state = workloads.readiness(job)
    assert state.message.startswith(f"Job ns/a: {awaited}") if awaited else state
    assert workloads.has_failed(job) == awaited.startswith("failed")


def rollout(states, **status):
    """A word for each Pod: old or new, then r if ready, h if healthy and x if being deleted."""
    spec = {"replicas": 3, "updateStrategy": {"type": "OnDelete"}}
    owner = workload(StatefulSet, spec, **{"updateRevision": "new", **status})
    pods, healthy = [], []
    for ordinal, state in enumerate(states.split()):
        revision, _, flags = state.partition(":")
        metadata = {"name": f"a-{ordinal}", "labels": {"controller-revision-hash": revision}}
        if "x" in flags:
            metadata["deletionTimestamp"] = "2025-01-01T00:00:00Z"
        ready = {"conditions": [{"type": "Ready", "status": str("r" in flags)}]}
        pods.append(Pod.from_dict({"metadata": metadata, "status": ready}))
        healthy += [metadata["name"]] if "h" in flags else []
    return workloads.Rollout(owner, pods, healthy=healthy)


@pytest.mark.parametrize(
    ("states", "next_pod", "message"),
    [
        ("new:rh new:rh new", None, ""),
        ("new:rh new:rh new:rh old", None, ""),
        ("old:rh old:rh old:rh", "a-0", "replacing a-0"),
        ("new:rh old:rh old:rh", "a-1", "replacing a-1"),
        ("old:rh old:rh old", "a-2", "replacing a-2, which is down"),
        ("new old old", "a-1", "replacing a-1, which is down"),
        ("new old:rh old:rh", None, "waiting for a-0 to be healthy"),
        ("new:h old:rh old:rh", None, "waiting for a-0 to be healthy"),
        ("new:rh old:r old:rh", None, "waiting for a-1 to be healthy"),
        ("new old:h old:rh", None, "waiting for a-0, a-1 to be healthy"),
        ("old:rhx old old:rh", None, "waiting for a-0 to be created again"),
        ("old:rh old:rh", None, "waiting for a-2 to be created again"),
    ],
)
def test_a_rollout_takes_the_broken_pod_first_and_no_other_while_one_is_down(
    states, next_pod, message
):
    found = rollout(states)
    assert (found.next_pod and found.next_pod.name, found.done) == (next_pod, not message)
    assert found.message.removeprefix("StatefulSet ns/a: ").startswith(message)


def test_a_rollout_waits_for_the_latest_revision_to_be_known():
    found = rollout("new:rh new:rh new:rh", observedGeneration=1)
    assert (found.next_pod, found.done) == (None, False)


def test_a_rollout_refuses_a_stateful_set_that_rolls_by_itself():
    with pytest.raises(ValueError, match="OnDelete"):
        workloads.Rollout(workload(StatefulSet), [], healthy=[])


def test_a_rollout_refuses_another_kind_and_pods_in_place_of_their_names():
    with pytest.raises(TypeError, match="takes a StatefulSet"):
        workloads.Rollout(workload(Deployment), [], healthy=[])
    with pytest.raises(TypeError, match="names of Pods"):
        workloads.Rollout(workload(StatefulSet), [], healthy=[Pod()])
