"""How far the two workloads are, and for how long they have stood still."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from controllers.antreainstall.models import NAMESPACE, WORKLOADS
from ctrlpy import Client, Unstructured

KINDS = {name: Unstructured.of("apps/v1", kind) for name, kind in WORKLOADS.items()}


class Sighting(NamedTuple):
    status: dict[str, Any]
    since: datetime


@dataclass(frozen=True, kw_only=True)
class Rollout:
    waiting: list[str]
    """A line for each workload that is progressing."""
    hung: list[str]
    seen: dict[str, Sighting]
    """The workloads that exist and are progressing, for the next assessment."""
    hangs_in: float | None
    """Seconds until one more would count as hung."""


async def find_workloads(client: Client) -> dict[str, Unstructured | None]:
    return {name: await client.find(kind, name, NAMESPACE) for name, kind in KINDS.items()}


def assess(
    workloads: Mapping[str, Unstructured | None],
    before: Mapping[str, Sighting],
    *,
    now: datetime,
    timeout: float,
) -> Rollout:
    waiting, hung, seen, remaining = [], [], {}, []
    for name, workload in workloads.items():
        if not (awaited := _awaited(workload)):
            continue
        title = f"{WORKLOADS[name]} {NAMESPACE}/{name}"
        waiting.append(f"{title}: {awaited}")
        if workload is None:
            continue
        status, last = workload.get("status") or {}, before.get(name)
        since = last.since if last and last.status == status else now
        seen[name] = Sighting(status, since)
        if (left := timeout - (now - since).total_seconds()) > 0:
            remaining.append(left)
        else:
            hung.append(f"{title} has made no progress for over {timeout:g} s: {awaited}")
    return Rollout(waiting=waiting, hung=hung, seen=seen, hangs_in=min(remaining, default=None))


def _awaited(workload: Unstructured | None) -> str | None:
    if workload is None:
        return "does not exist yet"
    status = workload.get("status") or {}
    if workload.kind == "DaemonSet":
        updated = status.get("updatedNumberScheduled", 0)
        if updated < (desired := status.get("desiredNumberScheduled", 0)):
            return f"{updated} of {desired} pods are updated"
        unavailable, available = status.get("numberUnavailable"), status.get("numberAvailable")
    else:
        unavailable, available = status.get("unavailableReplicas"), status.get("availableReplicas")
    if unavailable:
        return f"{unavailable} of its pods are unavailable"
    if not available:
        return "no pod is available yet"
    if status.get("observedGeneration", 0) < (workload.metadata.generation or 0):
        return "its latest spec is not observed yet"
    return None
