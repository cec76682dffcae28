"""The reconciler of Etcd."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from controllers.etcd import checks, children, secrets, status
from controllers.etcd.layout import (
    Layout,
    Slot,
    choose_workload,
    image_of,
    plan,
    size_of,
    standard_names,
    with_peer_tls,
)
from controllers.etcd.models import FINALIZER, Etcd
from controllers.etcdmembers import upkeep
from controllers.etcdmembers.record import Record
from controllers.etcdmembers.upkeep import Progress, Upkeep
from ctrlpy import (
    AlreadyExists,
    Builder,
    ByAnnotations,
    ByReference,
    Ownership,
    OwnershipError,
    PatchHelper,
    ReadOnlyClient,
    Reconciler,
    RefManager,
    Request,
    Resource,
    Result,
    RetryError,
    Selector,
    SelectorError,
    TerminalError,
    conditions,
)
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Pod, Service

T = TypeVar("T", bound=Resource)

OPERATION = "gardener.cloud/operation"
_MEMBERS = "name=etcd,instance"
# The vertical pod autoscaler does not serve a StatefulSet that has a controller.
ANNOTATED = ByAnnotations(owner_key="gardener.cloud/owned-by", kind_key="gardener.cloud/owner-type")


@dataclass
class _Outcome:
    progress: Progress | None = None
    """None if the pass has not looked at the members."""


class EtcdReconciler(Reconciler[Etcd]):
    finalizer = FINALIZER
    owned_conditions = ("Ready", "AllMembersReady", status.SETTLED)
    # Whether a Secret is still held is decided from all the cached Etcds of its namespace.
    shardable = False

    def __init__(self, *, only_on_request: bool) -> None:
        self._only_on_request = only_on_request

    def setup(self, builder: Builder) -> None:
        for kind in (Service, ConfigMap, StatefulSet):
            builder.owns(kind, ownership=_ownership(kind))
            builder.watches(kind, self._interested_in)
        builder.watches(Pod, _etcd_of, labels=_MEMBERS)
        upkeep.declare(builder)
        secrets.watch(builder)

    async def reconcile(self, etcd: Etcd) -> Result | None:
        await self._take_request(etcd)
        changed = etcd.status.observed_generation != etcd.metadata.generation
        asked = changed or status.has_failed(etcd)
        due = asked or not self._only_on_request
        async with self._reporting(etcd) as outcome:
            if changed:
                self._warn(etcd, checks.ignored(etcd))
            if not due and not status.is_in_progress(etcd):
                return None
            if faults := list(checks.faults(etcd)):
                raise TerminalError("; ".join(faults))
            await secrets.hold(self.client, etcd)
            layout = await self._claim(etcd)
            if due:
                await self._converge_services(etcd, layout)
            outcome.progress = await self._converge_members(etcd, layout, asked=asked)
            await secrets.free_unused(self.client, etcd.namespace)
            return outcome.progress.result

    async def finalize(self, etcd: Etcd) -> Result | None:
        async with self._reporting(etcd):
            # No garbage collector would catch a StatefulSet that the cache has yet to see.
            for workload in await _workloads(self.client.live, etcd):
                if not workload.deleting:
                    await self.client.delete(workload, if_unchanged=True)
            if await _workloads(self.client.live, etcd):
                return Result(requeue_after=30)
            await secrets.free_unused(self.client, etcd.namespace, leaving=etcd)
        return None

    async def missing(self, request: Request) -> None:
        """An Etcd whose finalizer was removed by hand must not hold its Secrets for ever."""
        await secrets.free_unused(self.client, request.namespace)

    def summary(self, etcd: Etcd) -> str:
        if failure := status.failure(etcd):
            return f"Failed: {failure}"
        return super().summary(etcd) + (" (no backups are taken)" if etcd.spec.backup else "")

    async def _take_request(self, etcd: Etcd) -> None:
        """The annotation goes first, so that a request made during the pass is not lost."""
        if etcd.metadata.annotations.get(OPERATION) == "reconcile":
            del etcd.metadata.annotations[OPERATION]
            if self._only_on_request:
                # This keeps the request pending, even if the operator dies in mid-pass.
                etcd.status.observed_generation = None
            await PatchHelper(self.client, etcd).patch()

    @contextlib.asynccontextmanager
    async def _reporting(self, etcd: Etcd) -> AsyncIterator[_Outcome]:
        outcome, failure, stored = _Outcome(), None, etcd.status.model_copy(deep=True)
        try:
            yield outcome
        except Exception as error:
            failure = error
            outcome.progress = Progress(status.FAILED, conditions.message_for(error))
        etcd.status.last_error = conditions.message_for(failure) if failure else None
        workload = choose_workload(etcd, await _workloads(self.client, etcd))
        status.report(etcd, workload, outcome.progress)
        status.spare_pruned(etcd, stored)
        if failure:
            raise failure

    def _warn(self, etcd: Etcd, notes: Iterable[str]) -> None:
        if message := "; ".join(notes):
            self.events.warning(etcd, "FieldsIgnored", message)

    async def _claim(self, etcd: Etcd) -> Layout:
        """Everything is claimed first, so that nothing is created or deleted after an error."""
        refs = RefManager(self.client, etcd, selector=etcd.selector)
        services, config_maps = await refs.claim(Service), await refs.claim(ConfigMap)
        return plan(etcd, services, config_maps, await refs.claim(StatefulSet, ownership=ANNOTATED))

    async def _converge_services(self, etcd: Etcd, layout: Layout) -> None:
        for slot, headless in ((layout.client, False), (layout.peer, True)):
            await self._converge(etcd, slot, children.service(etcd, slot.name, headless=headless))
        etcd.status.service_name = layout.client.name

    async def _converge_members(self, etcd: Etcd, layout: Layout, *, asked: bool) -> Progress:
        credentials = functools.partial(secrets.credentials, self.client, etcd)
        members = Upkeep(
            self.client, self.events, etcd, layout.site, labels=_MEMBERS, credentials=credentials
        )
        current, wanted, record = layout.workload.kept, etcd.spec.replicas, layout.found
        if record is None:
            record = await members.first_record(wanted)
            record = record.but(peer_tls=bool(etcd.spec.etcd.peer_url_tls), image=image_of(current))
        decision = await members.plan(current, record, wanted)
        # The first release's Pods would all become outdated, and none could be restarted.
        inherited = size_of(current) and layout.config.kept and not Record.of(current)
        if inherited and not asked and members.is_out_of_reach(wanted):
            return Progress(decision.reason, decision.message)
        trusted = all(map(children.trusts_peers, members.pods.values()))
        record = with_peer_tls(etcd, decision.record, trusted=trusted)
        members.check_image(children.image(etcd, record), record)
        await self._converge(etcd, layout.config, children.config_map(etcd, layout, record))
        workload = await self._converge_workload(etcd, layout, record)
        if etcd.status.observed_generation != etcd.metadata.generation:
            claims = {each.name: each for each in workload.spec.volume_claim_templates}
            self._warn(etcd, checks.ignored_storage(etcd, claims[layout.claim]))
        return await members.carry_out(replace(decision, record=record), workload)

    async def _converge_workload(self, etcd: Etcd, layout: Layout, record: Record) -> StatefulSet:
        slot, wanted = layout.workload, children.stateful_set(etcd, layout, record)
        if slot.kept and children.needs_recreation(slot.kept, wanted):
            # A StatefulSet that the server refuses must not cost us the one that runs.
            with contextlib.suppress(AlreadyExists):
                await self.client.create(wanted, dry_run=True)
            slot = Slot(slot.name, None, [*slot.surplus, slot.kept])
        for doomed in slot.surplus:
            policy = doomed.spec.persistent_volume_claim_retention_policy
            if policy and policy.when_deleted == "Delete":
                raise TerminalError(
                    f"{doomed} must be deleted, and would take its volume claims along; set its "
                    "persistentVolumeClaimRetentionPolicy.whenDeleted to Retain"
                )
        await upkeep.stop_rolling_updates(self.client, slot.kept)
        return await self._converge(etcd, slot, wanted)

    async def _converge(self, etcd: Etcd, slot: Slot[T], wanted: T) -> T:
        for duplicate in slot.surplus:
            if not duplicate.deleting:
                await self.client.delete(duplicate, if_unchanged=True)
        current = slot.kept or await self.client.find(type(wanted), slot.name, etcd.namespace)
        if current and current.deleting:
            raise RetryError(f"{current} is being deleted; it is created again once it is gone")
        if current and not slot.kept:
            raise OwnershipError(
                f"{current} holds a name that {etcd} needs, but cannot be claimed for that use; "
                "delete it or, if it has no other owner, make spec.selector match it"
            )
        ownership = _ownership(type(wanted))
        # Only what was claimed is taken over: the cache may have yet to see a stranger's object.
        return await self.client.apply(wanted, owner=etcd, ownership=ownership, adopt=bool(current))

    async def _interested_in(self, obj: Resource) -> list[Request]:
        """The Etcds that may adopt `obj`, or wait for its name."""
        etcds = await self.client.list(Etcd, namespace=obj.namespace, skip_undecodable=True)
        return [etcd.key for etcd in etcds if _concerns(etcd, obj)]


async def _workloads(client: ReadOnlyClient, etcd: Etcd) -> list[StatefulSet]:
    """All that are the Etcd's, whether or not its selector still matches them."""
    workloads = await client.list(StatefulSet, namespace=etcd.namespace)
    return [each for each in workloads if ANNOTATED.is_owned_by(each, etcd)]


def _ownership(kind: type[Resource]) -> Ownership:
    return ANNOTATED if kind is StatefulSet else ByReference()


def _concerns(etcd: Etcd, obj: Resource) -> bool:
    ownership = _ownership(type(obj))
    if obj.name in (etcd.name, *standard_names(etcd)):
        return not ownership.is_owned_by(obj, etcd)
    try:
        selector = Selector.parse(etcd.selector)
    except SelectorError:
        return False
    return ownership.is_orphan(obj, etcd) and selector.matches(obj.metadata.labels)


def _etcd_of(pod: Pod) -> list[Request]:
    return [Request(pod.metadata.labels["instance"], pod.namespace)]
