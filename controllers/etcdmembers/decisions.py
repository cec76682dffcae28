"""The next change to a cluster's membership. Nothing here does any I/O."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from controllers.etcdmembers.record import Record, Site
from controllers.etcdmembers.survey import Member, Seat, Survey
from ctrlpy import RetryError

Verb = Literal["add", "start", "promote", "readdress", "remove", "retire", "discard"]

UNREACHABLE = "MembersUnreachable"
_CHANGING = "ChangingMembers"


@dataclass(frozen=True)
class Step:
    verb: Verb
    """To start is to delete a Pod that waits without data. To retire is to remove a member and
    mark its volume claim, and to discard is to delete such a claim."""
    ordinal: int


@dataclass(frozen=True)
class Decision:
    record: Record
    """Must be stored before the step is taken."""
    step: Step | None = None
    reason: str = ""
    """One word. Empty if the members are as they should be."""
    message: str = ""
    may_restart: bool = True
    """False if even healthy Pods do not show that the cluster can spare one."""


def first_record(site: Site, wanted: int, claims: Collection[int]) -> Record:
    """For a cluster that has no StatefulSet. Volumes that are left over decide its first size."""
    if not claims:
        return Record(size=wanted, phase="Founding")
    size = max(claims) + 1
    if len(claims) <= size // 2:
        names = ", ".join(map(site.claim, sorted(claims)))
        raise RetryError(
            f"the volume claims {names} are left from a cluster of at least {size} members, and "
            "are too few for its quorum; bring back the others, or delete these to start empty"
        )
    return Record(size=size, phase="Unconfirmed")


def decide(site: Site, record: Record, survey: Survey, wanted: int) -> Decision:
    clusters: dict[str, list[str]] = {}
    for ordinal, seat in sorted(survey.seats.items()):
        if seat.cluster_id:
            clusters.setdefault(seat.cluster_id, []).append(site.claim(ordinal))
    if len(clusters) > 1:
        groups = " and ".join(f"({', '.join(claims)})" for claims in clusters.values())
        message = (
            f"the volume claims {groups} hold different databases; delete the claims and Pods of "
            "the one that you do not need"
        )
        return Decision(record, None, "SplitCluster", message, may_restart=False)
    if not survey.members:
        return _without_quorum(site, record, survey, wanted)

    members = {each.ordinal: each for each in survey.members if each.ordinal is not None}
    record = record.but(phase="Changing", joiner=None, peers=None)
    if len(members) < len(survey.members):
        known = members.values()
        urls = ", ".join(each.peer_urls[0] for each in survey.members if each not in known)
        message = f"etcd lists members that are no Pods of {site.workload} ({urls}); remove them"
        return Decision(record, None, "UnknownMembers", message, may_restart=False)
    # A Pod whose member was removed stays if it is to be added again.
    record = record.but(size=max(max(members) + 1, min(record.size, wanted)))
    return _Membership(site, record, survey, members, wanted).decide()


def _without_quorum(site: Site, record: Record, survey: Survey, wanted: int) -> Decision:
    seats = [survey.seats.get(ordinal, Seat()) for ordinal in range(record.size)]
    empty = [ordinal for ordinal, seat in enumerate(seats) if seat.empty]
    if record.phase == "Unconfirmed" and len(empty) == record.size:
        founding = record.but(phase="Founding", size=wanted)
        return Decision(founding, None, "Starting", "no volume has data, so a new cluster starts")
    if record.phase == "Founding" and empty:
        return Decision(record, Step("start", empty[0]), "Starting", "a new cluster starts")
    if empty and len(empty) >= record.size - record.size // 2:
        message = (
            f"the volume claims {', '.join(map(site.claim, empty))} have no data, and the rest are "
            "too few for a quorum; restore the volumes, or delete all claims and the cluster"
        )
        return Decision(record, None, "DataLost", message)
    if record.phase == "Steady":
        record = record.but(phase="Changing")
    if any(seat.cluster_id for seat in seats):
        message = "waiting for the members to have a quorum"
        return Decision(record, None, "NoQuorum", message, may_restart=False)
    problem = next((seat.problem for seat in seats if seat.problem), "there is no Pod")
    message = f"the members cannot be reached ({problem}), so none is added or removed"
    # In the middle of a change to TLS, the others must be told of each restarted member.
    schemes = {seat.peer_url.partition(":")[0] for seat in seats if seat.peer_url}
    may_restart = all(seat.healthy for seat in seats) and len(schemes) < 2
    if not may_restart:
        message += ", and no ready one is restarted"
    return Decision(record, None, UNREACHABLE, message, may_restart=may_restart)


@dataclass(frozen=True)
class _Membership:
    """The rules for a cluster that has a quorum. The first that applies is followed."""

    site: Site
    record: Record
    survey: Survey
    members: dict[int, Member]
    wanted: int

    def decide(self) -> Decision:
        rules = self._remove_useless, self._readdress, self._admit, self._grow, self._shrink
        for rule in (*rules, self._discard, self._await_health):
            if decision := rule():
                return decision
        return Decision(self.record)

    def _remove_useless(self) -> Decision | None:
        """These removals cost no vote that could be cast."""
        for ordinal, member in self.members.items():
            seat = self._seat(ordinal)
            if ordinal >= self.wanted and (member.learner or not seat.healthy):
                return self._step("retire", ordinal, "removing {}")
            if seat.empty and (member.started or not member.learner):
                return self._step("remove", ordinal, "{} has lost its data, and is added again")
        return None

    def _readdress(self) -> Decision | None:
        for ordinal, member in self.members.items():
            url = self._seat(ordinal).peer_url
            if url and url not in member.peer_urls:
                return self._step("readdress", ordinal, "telling the members where {} listens")
        return None

    def _admit(self) -> Decision | None:
        ordinal = next((ordinal for ordinal, each in self.members.items() if each.learner), None)
        if ordinal is None:
            return None
        if self.members[ordinal].started:
            return self._step("promote", ordinal, "waiting for the learner {} to catch up")
        peers = ",".join(
            f"{self.site.pod(each)}={url}"
            for each, member in sorted(self.members.items())
            for url in member.peer_urls
        )
        return Decision(
            self.record.but(joiner=ordinal, peers=peers),
            Step("start", ordinal) if self._seat(ordinal).empty else None,
            _CHANGING,
            f"waiting for {self.site.pod(ordinal)} to join as a learner, which it can do only "
            f"if the volume claim {self.site.claim(ordinal)} holds no earlier data",
            may_restart=False,
        )

    def _grow(self) -> Decision | None:
        ordinal = next((each for each in range(self.wanted) if each not in self.members), None)
        if ordinal is None:
            return None
        if self.survey.claims.get(ordinal):
            return self._step("discard", ordinal, "deleting the volume claim of the former {}")
        if ordinal in self.survey.claims and ordinal >= self.record.size:
            message = (
                f"{self.site.pod(ordinal)} cannot be added while the volume claim "
                f"{self.site.claim(ordinal)} exists, which may hold other data; delete that claim"
            )
            return Decision(self.record, None, "ClaimInTheWay", message)
        if ordinal >= self.record.size and not all(map(self._listens_as_wanted, self.members)):
            message = "the members must restart with today's settings before one is added"
            return Decision(self.record, None, "Restarting", message)
        return self._await_health() or self._step("add", ordinal, "adding {} as a learner")

    def _shrink(self) -> Decision | None:
        ordinal = max(self.members)
        if ordinal < self.wanted:
            return None
        staying = [self._seat(each).healthy for each in self.members if each != ordinal]
        if sum(staying) <= len(staying) // 2:
            return self._await_health()
        return self._step("retire", ordinal, "removing {}")

    def _discard(self) -> Decision | None:
        for ordinal, retired in self.survey.claims.items():
            if retired and ordinal >= self.record.size:
                return self._step("discard", ordinal, "deleting the volume claim of the former {}")
        return None

    def _await_health(self) -> Decision | None:
        ailing = [each for each in sorted(self.members) if not self._seat(each).healthy]
        if not ailing:
            return None
        names = ", ".join(map(self.site.pod, ailing))
        return Decision(self.record, None, "MemberUnhealthy", f"waiting for {names} to be healthy")

    def _step(self, verb: Verb, ordinal: int, message: str) -> Decision:
        text = message.format(self.site.pod(ordinal))
        return Decision(self.record, Step(verb, ordinal), _CHANGING, text, may_restart=False)

    def _listens_as_wanted(self, ordinal: int) -> bool:
        wanted = self.site.peer_url(self.site.pod(ordinal), tls=self.record.peer_tls)
        return self._seat(ordinal).peer_url == wanted

    def _seat(self, ordinal: int) -> Seat:
        return self.survey.seats.get(ordinal, Seat())
