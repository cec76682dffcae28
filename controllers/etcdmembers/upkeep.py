"""One pass over a cluster's members: look, decide, and take one step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from controllers.etcdmembers import decisions, objects, survey, versions
from controllers.etcdmembers.decisions import Decision, Step
from controllers.etcdmembers.gateway import CredentialsFor, Gateway, MemberError, etcd_container
from controllers.etcdmembers.record import Record, Site
from controllers.etcdmembers.survey import RETIRED, Survey, is_ready
from ctrlpy import Builder, Client, Events, Resource, Result, Selector, owners, workloads
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import PersistentVolumeClaim, Pod
from ctrlpy.api.policy_v1 import PodDisruptionBudget

_SECONDS_AFTER_A_STEP = 1
_SECONDS_WHILE_WAITING = 10


@dataclass(frozen=True)
class Progress:
    """What the cluster waits for. `reason` is one word, and empty if it waits for nothing."""

    reason: str = ""
    message: str = ""
    result: Result | None = None
    quorate: bool = False
    """True if a member has shown in this pass that there is a quorum."""


def declare(builder: Builder) -> None:
    """The reconciler must also watch the members' Pods."""
    builder.owns(PodDisruptionBudget)
    builder.needs(Pod, "delete")
    builder.needs(Pod, "get", "create", subresource="portforward")
    builder.needs(PersistentVolumeClaim, "get", "list", "patch", "delete")


async def stop_rolling_updates(client: Client, workload: StatefulSet | None) -> None:
    """An apply cannot remove the default `rollingUpdate`, which OnDelete does not allow."""
    if workload and workload.spec.update_strategy.rolling_update:
        strategy = {"type": "OnDelete", "rollingUpdate": None}
        await client.patch(workload, {"spec": {"updateStrategy": strategy}})


class Upkeep:
    """Lives for one pass. `labels` selects the watch on Pods that the reconciler has declared."""

    def __init__(
        self,
        client: Client,
        events: Events,
        owner: Resource,
        site: Site,
        *,
        labels: str,
        credentials: CredentialsFor,
    ) -> None:
        self._client, self._events, self._owner = client, events, owner
        self._site, self._labels = site, labels
        self._gateway = Gateway(client, credentials)
        self._survey = Survey(seats={})
        self._claims: dict[int, PersistentVolumeClaim] = {}
        self.pods: dict[int, Pod] = {}
        """By ordinal, once `plan` has run."""

    async def first_record(self, wanted: int) -> Record:
        """For a cluster of which neither a StatefulSet nor a record is left."""
        claims = await self._list_claims()
        kept = [ordinal for ordinal, claim in claims.items() if not claim.deleting]
        return decisions.first_record(self._site, wanted, kept if wanted else ())

    async def plan(self, workload: StatefulSet | None, record: Record, wanted: int) -> Decision:
        """Changes nothing. A `wanted` of 0 means that the members are stopped."""
        if workload:
            pods = await self._client.list(
                Pod, namespace=workload.namespace, labels=self._labels, owner=workload
            )
            self.pods = {n: pod for pod in pods if (n := self._site.ordinal(pod.name)) is not None}
        if not wanted:
            return Decision(record)
        if self._all_ready(record.size) and len(images := self._images()) == 1:
            record = record.but(image=images.pop())
        ours = workload if workload and workload.spec.update_strategy.type == "OnDelete" else None
        quiet = ours and self._all_ready(wanted) and self._rollout(ours).done
        if quiet and record.phase == "Steady" and record.size == wanted:
            return Decision(record)
        self._survey = await survey.take(self._gateway, self._site, self.pods)
        if self._survey.members:
            self._claims = await self._list_claims()
            retired = {n: RETIRED in each.metadata.annotations for n, each in self._claims.items()}
            self._survey = replace(self._survey, claims=retired)
        decision = decisions.decide(self._site, record, self._survey, wanted)
        if quiet and not decision.reason:
            return replace(decision, record=decision.record.but(phase="Steady"))
        return decision

    def check_image(self, image: str, record: Record) -> None:
        """Raises `TerminalError` if the members cannot change to `image`."""
        versions.check(image, self._images() | ({record.image} if record.image else set()))

    def is_out_of_reach(self, size: int) -> bool:
        """Whether all Pods count as ready although none has answered, as in a sandbox."""
        return self._all_ready(size) and not any(s.healthy for s in self._survey.seats.values())

    async def carry_out(
        self, decision: Decision, workload: StatefulSet, *, hold: str = ""
    ) -> Progress:
        """`workload` has the decision's record. `hold` says why no healthy Pod may restart now."""
        if not workload.spec.replicas:
            return Progress()
        if decision.step:
            progress = await self._take(decision, decision.step)
        else:
            progress = Progress(decision.reason, decision.message)
        # A step that etcd keeps refusing may need a broken Pod to be replaced first.
        if not progress.result:
            progress = await self._roll(decision, workload, hold, progress)
        if not progress.reason and decision.record.phase != "Steady":
            progress = Progress("MemberUnhealthy", "waiting for all Pods to be ready")
        await self._protect(workload, decision.record.size)
        # A member's health can change without any event, but only where containers run.
        running = any(pod.status.container_statuses for pod in self.pods.values())
        if progress.reason and running and not progress.result:
            seconds = _SECONDS_AFTER_A_STEP if decision.step else _SECONDS_WHILE_WAITING
            progress = replace(progress, result=Result(requeue_after=seconds))
        return replace(progress, quorate=bool(self._survey.members))

    async def _roll(
        self, decision: Decision, workload: StatefulSet, hold: str, progress: Progress
    ) -> Progress:
        rollout = self._rollout(workload)
        pod = rollout.next_pod
        if pod and is_ready(pod):
            if not decision.may_restart:
                return progress
            if hold := hold or await self._awaited_connection(pod):
                return Progress("Restarting", hold)
        if pod:
            await self._client.delete(pod)
            self._events.normal(self._owner, "MemberRestarted", f"{pod.name} was outdated")
        if rollout.done or not (pod or decision.may_restart):
            return progress
        return Progress("Restarting", rollout.message)

    async def _awaited_connection(self, leaving: Pod) -> str:
        """Healthy members all reach the leader, but stale DNS can keep them from each other."""
        known = {each.id for each in self._survey.members}
        for pod in (each for each in self.pods.values() if each is not leaving):
            try:
                peers = await self._gateway.peers(pod)
            except MemberError as error:
                return str(error)
            if len(peers & known if known else peers) < len(self.pods) - 1:
                return f"waiting for {pod.name} to be connected to all other members"
        return ""

    def _rollout(self, workload: StatefulSet) -> workloads.Rollout:
        # With the leader last, there is only one election.
        leaders = [each.ordinal for each in self._survey.members if each.leader]
        order = sorted(self.pods, key=lambda ordinal: (ordinal in leaders, -ordinal))
        healthy = [self._site.pod(n) for n, seat in self._survey.seats.items() if seat.healthy]
        return workloads.Rollout(workload, [self.pods[n] for n in order], healthy=healthy)

    async def _take(self, decision: Decision, step: Step) -> Progress:
        try:
            if step.verb in ("start", "discard"):
                await self._delete(step)
            else:
                await self._change_membership(step, decision.record)
        except MemberError as error:
            return Progress(decision.reason, f"{decision.message}: {error}")
        if step.verb in ("add", "promote", "remove", "retire"):
            reason = {"add": "LearnerAdded", "promote": "MemberPromoted"}.get(step.verb)
            self._events.normal(
                self._owner, reason or "MemberRemoved", self._site.pod(step.ordinal)
            )
        again = Result(requeue_after=_SECONDS_AFTER_A_STEP)
        return Progress(decision.reason, decision.message, again)

    async def _delete(self, step: Step) -> None:
        claim = self._claims[step.ordinal] if step.verb == "discard" else None
        for doomed in (claim, self.pods.get(step.ordinal)):
            if doomed and not doomed.deleting:
                await self._client.delete(doomed)

    async def _change_membership(self, step: Step, record: Record) -> None:
        seats, call = self._survey.seats, self._gateway.call
        members = {each.ordinal: each for each in self._survey.members}
        voters = [
            ordinal
            for ordinal, seat in sorted(seats.items())
            if seat.healthy and ordinal in members and not members[ordinal].learner
        ]
        # A member that is asked to remove itself may exit before it answers.
        asked = min(voters, key=lambda ordinal: ordinal == step.ordinal)
        pod = self.pods[asked]
        if step.verb == "add":
            url = self._site.peer_url(self._site.pod(step.ordinal), tls=record.peer_tls)
            await call(pod, "cluster/member/add", peerURLs=[url], isLearner=True)
            return
        member = members[step.ordinal]
        if step.verb == "promote":
            await call(pod, "cluster/member/promote", ID=member.id)
        elif step.verb == "readdress":
            url = seats[step.ordinal].peer_url or ""
            await call(pod, "cluster/member/update", ID=member.id, peerURLs=[url])
        else:
            if step.verb == "retire" and (claim := self._claims.get(step.ordinal)):
                await self._client.patch(claim, {"metadata": {"annotations": {RETIRED: "true"}}})
            if member.leader and step.ordinal in voters:
                leader, heir = self.pods[step.ordinal], members[asked].id
                await call(leader, "maintenance/transfer-leadership", targetID=heir)
            await call(pod, "cluster/member/remove", ID=member.id)

    async def _protect(self, workload: StatefulSet, size: int) -> None:
        """A Pod with two budgets cannot be evicted at all, so one that the user made goes first."""
        labels = workload.spec.template.metadata.labels | {objects.POD_NAME: self._site.pod(0)}
        budgets = await self._client.list(PodDisruptionBudget, namespace=workload.namespace)
        ours = [each for each in budgets if owners.is_controlled_by(each, self._owner)]
        if any(_selects(each, labels) for each in budgets if each not in ours):
            for each in ours:
                await self._client.delete(each)
        else:
            wanted = objects.disruption_budget(self._site, size, workload.metadata.labels)
            await self._client.apply(wanted, owner=self._owner)

    async def _list_claims(self) -> dict[int, PersistentVolumeClaim]:
        site, prefix = self._site, f"{self._site.claim_template}-"
        claims = await self._client.live.list(PersistentVolumeClaim, namespace=site.namespace)
        return {
            ordinal: claim
            for claim in claims
            if claim.name.startswith(prefix)
            and (ordinal := site.ordinal(claim.name.removeprefix(prefix))) is not None
        }

    def _all_ready(self, size: int) -> bool:
        return self.pods.keys() == set(range(size)) and all(map(is_ready, self.pods.values()))

    def _images(self) -> set[str]:
        """Those of the ready Pods. An image that never came up has left no mark on the data."""
        return {etcd_container(pod.spec).image or "" for pod in self.pods.values() if is_ready(pod)}


def _selects(budget: PodDisruptionBudget, labels: Mapping[str, str]) -> bool:
    selector = budget.spec.selector
    return selector is not None and Selector.parse(selector).matches(labels)
