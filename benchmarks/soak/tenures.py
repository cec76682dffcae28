"""Judges who wrote what by the API server's audit log alone, which has every version of a Lease."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ctrlpy import Request
from ctrlpy.controller.shards import shard_of

_WRITES = ["create", "update", "patch", "delete"]
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "omitManagedFields": True,
    "rules": [
        {
            "level": "RequestResponse",
            "verbs": ["create", "update"],
            "resources": [
                {"group": "coordination.k8s.io", "resources": ["leases"]},
                # Only the answer has a generated name.
                {"group": "", "resources": ["secrets"]},
            ],
        },
        {"level": "Metadata", "verbs": _WRITES},
    ],
}
USER_PREFIX = "replica:"
"""Each process impersonates a user of its own."""

_HIVE = re.compile(r"hive-\d+")


class Write(NamedTuple):
    at: float
    """When the server received it."""
    user: str
    resource: str
    key: Request
    stored: dict[str, Any]


@dataclass
class Tenure:
    user: str
    claim: str
    began: float
    expires: float
    ended: float = math.inf
    """When the Lease was released or taken."""
    released: bool = False


def replicas_writes(log: Path) -> Iterator[Write]:
    with log.open("rb") as lines:
        for line in lines:
            if USER_PREFIX.encode() not in line or not line.endswith(b"\n"):
                continue
            # A server that was killed in mid-line leaves a stump before the next record.
            event = json.loads(line[line.rfind(b'{"kind":"Event"') :])
            user = event.get("impersonatedUser", {}).get("username", "")
            if user and event["responseStatus"]["code"] < 300:
                target, stored = event["objectRef"], event.get("responseObject", {})
                name = stored.get("metadata", {}).get("name") or target.get("name", "")
                at = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
                key = Request(name, target.get("namespace", ""))
                yield Write(at, user.removeprefix(USER_PREFIX), target["resource"], key, stored)


def judge_tenures(writes: Sequence[Write], shards: int) -> tuple[list[str], list[str]]:
    """The figures to print, and the failures.

    A shard's tenures follow one another, so if each write lies within its writer's tenure, no two
    replicas wrote one object in overlapping ones.
    """
    tenures = _tenures(w for w in writes if w.resource == "leases" and "-shard-" in w.key.name)
    handovers = [
        (shard, old, new)
        for shard, history in tenures.items()
        for old, new in itertools.pairwise(history)
    ]
    failures = [
        f"{new.user} took shard {shard} from {old.user} before its Lease had run out"
        for shard, old, new in handovers
        if not old.released and new.began < old.expires
    ]
    writers, judged = defaultdict(set), 0
    for write in writes:
        if write.resource == "events" or not (hive := _HIVE.match(write.key.name)):
            continue
        judged += 1
        writers[write.resource, write.key].add(write.user)
        shard = shard_of(Request(hive[0], write.key.namespace), shards)
        own = (each for each in tenures[shard] if each.user == write.user)
        if not any(each.began <= write.at <= each.ended for each in own):
            what = f"{write.resource} {write.key}"
            failures.append(f"{write.user} wrote {what} without holding shard {shard}")
    shared = sum(len(users) > 1 for users in writers.values())
    released = sum(old.released for _, old, _ in handovers)
    if not (shared and 0 < released < len(handovers)):
        failures.append("too few shards changed hands to judge the tenures: run for longer")
    figures = [
        f"Tenures: {released} handovers by release and {len(handovers) - released} by expiry",
        f"Audited: {judged} writes to {len(writers)} objects, of which {shared} changed writer",
    ]
    return figures, failures


def _tenures(leases: Iterable[Write]) -> defaultdict[int, list[Tenure]]:
    tenures: defaultdict[int, list[Tenure]] = defaultdict(list)
    for write in sorted(leases, key=lambda each: int(each.stored["metadata"]["resourceVersion"])):
        history, spec = tenures[int(write.key.name.rpartition("-")[2])], write.stored["spec"]
        held, expires = bool(spec.get("holderIdentity")), write.at + spec["leaseDurationSeconds"]
        if history and (last := history[-1]).ended == math.inf:
            if held and (last.user, last.claim) == (write.user, spec["acquireTime"]):
                last.expires = expires
                continue
            last.ended, last.released = write.at, not held and last.user == write.user
        if held:
            history.append(Tenure(write.user, spec["acquireTime"], write.at, expires))
    return tenures
