"""What is compared of a cluster: its objects, less what Kubernetes keeps for its own use."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlpy.check.messages import Failure, Key
from ctrlpy.model.changes import Step

Json = dict[str, Any]

OUTSIDE = "(outside)"
"""The group of the keys of the user's outside state."""
ITEM = "(each)"
"""The step to each item of a list whose items have no names."""
TIME = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
    r"|(?:[A-Z][a-z]{2}, \d\d? [A-Z][a-z]{2} \d{4} )?(?<![\w:])\d\d:\d\d:\d\d(?:\.\d+)?(?![\w:])"
    r"|(?<![\w.])20\d\d[01]\d[0-3]\d[-Tt_]?\d{6}Z?(?!\w)"
    r"|(?<![\w.])1[6-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?!\w)"
)
WORKLOADS = {("apps", kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")}
WORKLOADS |= {("batch", "Job")}

_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "creationTimestamp", "namespace")
_OWN_MARKS = re.compile(
    r"applied\.ctrlpy/|deployment\.kubernetes\.io/|deprecated\.daemonset\.|controller-revision-hash"
)
_WORKLOAD_STATUS = ("replicas", "readyReplicas", "numberReady", "active")


@dataclass
class State:
    """The cluster and the outside systems, at a moment when all had settled."""

    objects: dict[Key, Any] = field(default_factory=dict)
    generations: dict[Key, int] = field(default_factory=dict)
    failures: Sequence[Failure] = ()

    def metadata(self, key: Key) -> Json:
        found: Json = {} if key.group == OUTSIDE else self.objects[key].get("metadata", {})
        return found


def is_incidental(key: Key, obj: Json) -> bool:
    """Whether the object is a by-product, which correct runs need not agree on."""
    metadata = obj["metadata"]
    makers = {
        owner["kind"]
        for owner in metadata.get("ownerReferences", ())
        if owner.get("controller") and owner["apiVersion"] in ("apps/v1", "batch/v1")
    }
    match key.group, key.kind:
        case ("coordination.k8s.io", "Lease") | ("apps", "ControllerRevision"):
            return key.kind == "Lease" or bool(makers)
        case "apps", "ReplicaSet":
            return "Deployment" in makers
        case "", "Pod":
            return bool(makers - {"StatefulSet"})
        case "", "ConfigMap":
            return key.name == "kube-root-ca.crt"
        case "", "ServiceAccount":
            return key.name == "default" and not metadata.get("managedFields")
        case "apiregistration.k8s.io", "APIService":
            return "kube-aggregator.kubernetes.io/automanaged" in metadata.get("labels", ())
    return False


def content_of(key: Key, obj: Json) -> Json:
    """The object without the fields that only count how often it was written."""
    content = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind")}
    metadata = {name: value for name, value in obj["metadata"].items() if name not in _BOOKKEEPING}
    for part in ("labels", "annotations"):
        metadata[part] = {
            k: v for k, v in metadata.get(part, {}).items() if not _OWN_MARKS.match(k)
        }
    content["metadata"] = metadata
    if isinstance(status := content.get("status"), dict):
        if (key.group, key.kind) in WORKLOADS:
            status = {name: status.get(name) or None for name in _WORKLOAD_STATUS}
        content["status"] = _without_generations(status, obj["metadata"].get("generation"))
    if (key.group, key.kind) == ("", "Secret"):
        content["data"] = secret_data(obj)
    if key.kind == "ClusterRole" and "aggregationRule" in content:
        content.pop("rules", None)
    return content


def secret_data(secret: Json) -> dict[str, str]:
    return {
        name: base64.b64decode(value or "").decode(errors="surrogateescape")
        for name, value in (secret.get("data") or {}).items()
    }


def parts_of(value: Any) -> Iterator[tuple[Step, Any]]:
    """What a map or a list holds. The order of a list is left out, since few lists have one."""
    if isinstance(value, Mapping):
        yield from value.items()
        return
    for name in ("name", "type"):
        names = [item.get(name) if isinstance(item, Mapping) else None for item in value]
        if all(isinstance(each, str) for each in names) and len(set(names)) == len(names):
            yield from (((name, item[name]), item) for item in value)
            return
    yield from ((ITEM, item) for item in value)


def differ_in_time_only(old: object, new: object) -> bool:
    return TIME.sub("", str(old)) == TIME.sub("", str(new))


def _without_generations(status: Json, generation: int | None) -> Json:
    """A shorter history has lower generations, so all that counts is whether it is the latest."""
    status = dict(status)
    if generation and "observedGeneration" in status:
        latest = status["observedGeneration"] == generation
        status["observedGeneration"] = "the latest" if latest else "an earlier one"
    if isinstance(conditions := status.get("conditions"), list):
        status["conditions"] = [
            each | {"observedGeneration": None} if isinstance(each, dict) else each
            for each in conditions
        ]
    return status
