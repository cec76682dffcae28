"""Whether a Deployment, StatefulSet, DaemonSet or Job is ready, and what it waits for if not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ctrlpy import conditions
from ctrlpy.model import Resource

if TYPE_CHECKING:
    from ctrlpy.api.apps_v1 import StatefulSet
    from ctrlpy.api.core_v1 import Pod

__all__ = ["Readiness", "Rollout", "has_failed", "health", "readiness"]

_REPLICA_COUNTS = {
    "current": "replicas",
    "updated": "updatedReplicas",
    "ready": "readyReplicas",
    "available": "availableReplicas",
    "unavailable": "unavailableReplicas",
}
_DAEMON_COUNTS = {
    "desired": "desiredNumberScheduled",
    "current": "currentNumberScheduled",
    "updated": "updatedNumberScheduled",
    "ready": "numberReady",
    "available": "numberAvailable",
    "unavailable": "numberUnavailable",
}
_HEALTHY = {
    "Available": "True",
    "Progressing": "True",
    "ReplicaFailure": "False",
    "Frozen": "False",
}
_REVISION = "controller-revision-hash"
_UNOBSERVED = "waiting for its controller to observe the latest spec"


@dataclass(frozen=True)
class Readiness:
    """A verdict on a workload. It is true, as in `if`, when the workload is ready."""

    message: str
    """Names the workload and what it waits for. Empty when it is ready."""

    def __bool__(self) -> bool:
        return not self.message


class Rollout:
    """Says which Pod of a StatefulSet with the update strategy OnDelete to replace next.

    `pods` are the StatefulSet's, in the order in which to replace them. `healthy` names those that
    have just passed your own check. An outdated Pod that is neither ready nor healthy goes first.
    Any other goes only while all Pods are both. None goes while one is missing or being deleted.
    """

    next_pod: "Pod | None"
    """Delete this Pod now."""
    message: str
    """Names the StatefulSet, and the Pod to replace or to wait for. Empty when it is done."""

    def __init__(
        self, workload: "StatefulSet", pods: "Sequence[Pod]", *, healthy: Collection[str]
    ) -> None:
        if isinstance(healthy, str):
            raise TypeError(f"healthy takes the names of Pods, such as [{healthy!r}]")
        healthy = list(healthy)
        if strays := [each for each in healthy if not isinstance(each, str)]:
            raise TypeError(f"healthy takes the names of Pods, not {strays[0]!r}")
        if getattr(workload, "kind", None) != "StatefulSet":
            raise TypeError(f"Rollout takes a StatefulSet, not {workload!r}")
        if workload.spec.update_strategy.type != "OnDelete":
            raise ValueError(
                f"{workload} replaces its Pods by itself; set spec.updateStrategy.type to OnDelete"
            )
        self.next_pod, awaited = _next_replacement(workload, pods, healthy)
        self.message = _result(workload, awaited).message

    @property
    def done(self) -> bool:
        """Whether no Pod is outdated. The last one that was replaced may still be starting."""
        return not self.message


def readiness(
    workload: Resource | None, *, updated: bool = True, allow_empty: bool = True
) -> Readiness:
    """Ready once the latest spec is observed and every pod wanted is updated and available.

    With `updated=False`, pods of an older revision count too. With `allow_empty=False`, a
    workload that wants no pods is not ready. None stands for a workload that does not exist.

    A Job is ready once it is complete, whatever the options. See also `has_failed`.
    """
    if workload is None:
        return Readiness("the workload does not exist")
    if workload.kind == "Job":
        return _result(workload, _awaited_of_job(workload.to_dict()))
    if workload.kind not in ("Deployment", "StatefulSet", "DaemonSet"):
        raise TypeError(f"{workload} is not a Deployment, StatefulSet, DaemonSet or Job")
    data = workload.to_dict()
    spec, status = data.get("spec") or {}, data.get("status") or {}
    if not _observed(workload, status):
        return _result(workload, _UNOBSERVED)
    return _result(workload, _awaited(workload.kind, spec, status, updated, allow_empty))


def has_failed(job: Resource | None) -> bool:
    """Whether a Job has failed for good. Some of its pods may still be terminating."""
    if job is None:
        return False
    if job.kind != "Job":
        raise TypeError(f"{job} is not a Job, and only a Job fails for good; use readiness()")
    return _failure(_true_conditions(job.to_dict())) is not None


def health(workload: Resource | None) -> Readiness:
    """Judges a Deployment, or a kind with the same conditions, by what its controller reports.

    The latest spec must be observed and `Available` true. Where present, `Progressing` must be
    true, and `ReplicaFailure` and `Frozen` false. This holds during a sound rollout too.
    """
    if workload is None:
        return Readiness("the workload does not exist")
    if workload.kind in ("StatefulSet", "DaemonSet"):
        raise TypeError(f"{workload} reports no Available condition; use readiness()")
    status = workload.to_dict().get("status") or {}
    if not _observed(workload, status):
        return _result(workload, _UNOBSERVED)
    reported = {item.get("type"): item for item in status.get("conditions") or ()}
    for type, wanted in _HEALTHY.items():
        if (item := reported.get(type)) and item.get("status") != wanted:
            why = item.get("message") or item.get("reason") or "no reason given"
            return _result(workload, f"{type} is {item.get('status')}: {why}")
    return _result(workload, None if "Available" in reported else "Available is not yet reported")


def _next_replacement(
    workload: "StatefulSet", pods: "Sequence[Pod]", healthy: Collection[str]
) -> "tuple[Pod | None, str | None]":
    spec, latest = workload.spec, workload.status.update_revision
    if not latest or not _observed(workload, workload.status.to_dict()):
        return None, _UNOBSERVED
    first = spec.to_dict().get("ordinals", {}).get("start", 0)
    count = 1 if spec.replicas is None else spec.replicas
    names = [f"{workload.name}-{ordinal}" for ordinal in range(first, first + count)]
    pods = [pod for pod in pods if pod.name in names]
    outdated = [pod for pod in pods if pod.metadata.labels.get(_REVISION) != latest]
    if not outdated:
        return None, None
    present = {pod.name for pod in pods if not pod.deleting}
    if absent := [name for name in names if name not in present]:
        return None, f"waiting for {', '.join(absent)} to be created again"
    # One failed check may be a slow answer, and readiness lags. So both must agree.
    ready = {pod.name for pod in pods if conditions.is_true(pod, "Ready")}
    for pod in outdated:
        if pod.name not in ready and pod.name not in healthy:
            return pod, f"replacing {pod.name}, which is down"
    if ailing := [name for name in names if name not in ready or name not in healthy]:
        return (
            None,
            f"waiting for {', '.join(ailing)} to be healthy before the next Pod is replaced",
        )
    return outdated[0], f"replacing {outdated[0].name}"


def _observed(workload: Resource, status: dict[str, Any]) -> bool:
    return (status.get("observedGeneration") or 0) >= (workload.metadata.generation or 1)


def _result(workload: Resource, awaited: str | None) -> Readiness:
    return Readiness(f"{workload}: {awaited}" if awaited else "")


def _true_conditions(data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    items = (data.get("status") or {}).get("conditions") or ()
    return {item.get("type"): item for item in items if item.get("status") == "True"}


def _failure(conditions: dict[str, dict[str, Any]]) -> str | None:
    if item := conditions.get("Failed") or conditions.get("FailureTarget"):
        return str(item.get("message") or item.get("reason") or "no reason given")
    return None


def _awaited_of_job(data: dict[str, Any]) -> str | None:
    spec, status = data.get("spec") or {}, data.get("status") or {}
    conditions = _true_conditions(data)
    if why := _failure(conditions):
        return f"failed: {why}"
    if "Complete" in conditions:
        return None
    if spec.get("suspend"):
        return "suspended"
    active, succeeded, failed = (
        status.get(name) or 0 for name in ("active", "succeeded", "failed")
    )
    wanted = spec.get("completions") or 1
    return f"running: {succeeded} of {wanted} pods have succeeded, {active} active, {failed} failed"


def _awaited(
    kind: str, spec: dict[str, Any], status: dict[str, Any], updated: bool, allow_empty: bool
) -> str | None:
    fields = _DAEMON_COUNTS if kind == "DaemonSet" else _REPLICA_COUNTS
    count = {name: status.get(field) or 0 for name, field in fields.items()}
    desired = count.get("desired", 1 if spec.get("replicas") is None else spec["replicas"])
    # Pods below a StatefulSet's partition are meant to stay as they are.
    held = ((spec.get("updateStrategy") or {}).get("rollingUpdate") or {}).get("partition") or 0
    if updated and count["updated"] < desired - held:
        return f"{count['updated']} of {desired - held} pods are updated"
    if updated and kind == "Deployment" and count["current"] > count["updated"]:
        return f"{count['current'] - count['updated']} of its pods are of an older revision"
    # Without minReadySeconds, the two counts of a StatefulSet mean the same.
    state = "ready" if kind == "StatefulSet" and not spec.get("minReadySeconds") else "available"
    if count[state] < desired:
        return f"{count[state]} of {desired} pods are {state}"
    if updated and count["unavailable"]:
        return f"{count['unavailable']} of its pods are unavailable"
    if updated and kind == "Deployment" and count["current"] > desired:
        return f"scaling down from {count['current']} to {desired} pods"
    if not allow_empty and not count[state]:
        return f"no pod is {state}"
    return None
