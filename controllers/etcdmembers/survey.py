"""What the Pods, the volume claims and the members themselves say."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from controllers.etcdmembers.gateway import Gateway, MemberError, etcd_container
from controllers.etcdmembers.record import Site
from ctrlpy import conditions
from ctrlpy.api.core_v1 import Pod

PEER_URL = "etcd.ctrlpy/peer-url"
"""On a Pod: where it listens for its peers, with * for its name."""
RETIRED = "etcd.ctrlpy/retired"
"""On a volume claim: the operator removes its member in order to shrink the cluster."""
_NO_DATA = "error setting up initial cluster"
"""etcd exits with these words only if it has no data, and has not been admitted."""


@dataclass(frozen=True, kw_only=True)
class Seat:
    """What one Pod shows."""

    healthy: bool = False
    empty: bool = False
    """It does not run, because it has no data."""
    peer_url: str | None = None
    cluster_id: str | None = None
    member_id: str | None = None
    problem: str = ""
    """Why it did not answer."""


@dataclass(frozen=True, kw_only=True)
class Member:
    """One entry of etcd's own list."""

    id: str
    ordinal: int | None
    """None for a member that is none of the StatefulSet's."""
    peer_urls: Sequence[str]
    started: bool = True
    learner: bool = False
    leader: bool = False


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Seats and claims are by ordinal."""

    seats: Mapping[int, Seat]
    members: Sequence[Member] = ()
    """Empty if no member with a quorum has answered."""
    claims: Mapping[int, bool] = field(default_factory=dict)
    """Whether each is retired."""


def is_ready(pod: Pod) -> bool:
    return conditions.is_true(pod, "Ready") and not pod.deleting


async def take(gateway: Gateway, site: Site, pods: Mapping[int, Pod]) -> Survey:
    answers = await asyncio.gather(*(_ask(gateway, pod) for pod in pods.values()))
    seats = {ordinal: seat for ordinal, (seat, _) in zip(pods, answers, strict=True)}
    for ordinal, (seat, status) in zip(pods, answers, strict=True):
        # The health check was a read through the quorum, so this member's list is up to date.
        if seat.healthy and status and not status.get("isLearner"):
            with contextlib.suppress(MemberError):
                listed = await gateway.call(pods[ordinal], "cluster/member/list")
                leader = status.get("leader")
                members = [_member(each, site, seats, leader) for each in listed["members"]]
                return Survey(seats=seats, members=members)
    return Survey(seats=seats)


async def _ask(gateway: Gateway, pod: Pod) -> tuple[Seat, dict[str, Any]]:
    template = pod.metadata.annotations.get(PEER_URL)
    seat = Seat(peer_url=template.replace("*", pod.name) if template else None)
    if pod.deleting:
        return replace(seat, problem=f"{pod.name} is being deleted"), {}
    empty = _has_no_data(pod)
    # A Pod's status lags, so one that seems to have no data is asked all the same.
    if not empty and not any(each.state.running for each in pod.status.container_statuses):
        return replace(seat, problem=f"{pod.name} runs no container"), {}
    try:
        healthy = await gateway.is_healthy(pod)
    except MemberError as error:
        return replace(seat, empty=empty, problem=str(error)), {}
    try:
        status = await gateway.call(pod, "maintenance/status")
    except MemberError as error:
        return replace(seat, healthy=healthy, problem=str(error)), {}
    cluster, member = status["header"]["cluster_id"], status["header"]["member_id"]
    return replace(seat, healthy=healthy, cluster_id=cluster, member_id=member), status


def _has_no_data(pod: Pod) -> bool:
    """The kubelet copies the end of a failed container's log into the Pod's status."""
    for each in pod.status.container_statuses:
        if each.name == etcd_container(pod.spec).name and not each.state.running:
            ended = each.state.terminated or each.last_state.terminated
            return ended is not None and _NO_DATA in (ended.message or "")
    return False


def _member(
    listed: Mapping[str, Any], site: Site, seats: Mapping[int, Seat], leader: str | None
) -> Member:
    urls = listed["peerURLs"]
    # An adopted member may have any name and address, and a new one has only an address.
    candidates = [
        *(ordinal for ordinal, seat in seats.items() if seat.member_id == listed["ID"]),
        *(site.ordinal((urlsplit(url).hostname or "").partition(".")[0]) for url in urls),
        site.ordinal(listed.get("name", "")),
    ]
    return Member(
        id=listed["ID"],
        ordinal=next((each for each in candidates if each is not None), None),
        peer_urls=urls,
        started=bool(listed.get("clientURLs")),
        learner=bool(listed.get("isLearner")),
        leader=listed["ID"] == leader,
    )
