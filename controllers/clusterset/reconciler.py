"""The reconcilers of ClusterSet and Set. A Set is a ClusterSet confined to its namespace."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import ClassVar

from controllers.clusterset.clusters import CAPI_VERSIONS, SVELTOS_VERSIONS, AnyCluster, ClusterId
from controllers.clusterset.fleet import Fleet
from controllers.clusterset.selection import may_stay, select
from controllers.clusterset.sets import AnySet, ClusterSet, ClusterSetV1alpha1, Set, SetV1alpha1
from ctrlpy import (
    Builder,
    DecodeError,
    LabelSelector,
    Reconciler,
    Request,
    Selector,
    SelectorError,
    TerminalError,
    predicates,
)
from ctrlpy.api.core_v1 import ObjectReference

_ANY_LABELS = "any labels"
_MOST_NAMES_SHOWN = 3


class _SetsReconciler(Reconciler[AnySet]):
    versions: ClassVar[Sequence[type[AnySet]]]
    concurrency = 10
    resync = timedelta(minutes=10)
    # The status is the only memory of the picks, so one made from a stale status must not land.
    on_conflict = "rerun"

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def setup(self, builder: Builder) -> None:
        # Sveltos may see a cluster change before we do, so its write must not start a pass.
        when = None if self._fleet.strict else predicates.generation_changed
        builder.reconciles(self.versions, when=when)
        builder.index(self.versions[0], _interests)
        for versions in (SVELTOS_VERSIONS, CAPI_VERSIONS):
            optional = versions is CAPI_VERSIONS
            builder.watches(versions, self._sets_for, when=self._fleet.changed, optional=optional)
            builder.index(versions[0], self._fleet.traits)

    async def reconcile(self, set_: AnySet) -> None:
        try:
            selector = Selector.parse(set_.spec.cluster_selector)
        except SelectorError as error:
            self.events.warning(set_, "InvalidSelector", f"spec.clusterSelector: {error}")
            raise TerminalError(f"spec.clusterSelector: {error}") from None

        spec, status, strict = set_.spec, set_.status, self._fleet.strict
        matches = await self._fleet.match(self.client, selector, spec.cluster_refs, set_.namespace)
        if strict or _named(status.matching_cluster_refs) != _named(matches.references):
            status.matching_cluster_refs = matches.references or None
        if matches.missing:
            names = ", ".join(str(cluster.key) for cluster in matches.missing)
            problem = f"spec.clusterRefs: there is no SveltosCluster {names}"
            advice = "the picks stay as they are until you create it or remove the reference"
            self.events.warning(set_, "ClusterNotFound", f"{problem}; {advice}")
            return

        candidates, limit = matches.candidates(), spec.max_replicas or 0
        previous = [ClusterId.of(reference) for reference in status.selected_cluster_refs or ()]
        if strict or not may_stay(candidates, previous, limit):
            picks = select(list(candidates), [pick for pick in previous if pick], limit)
            status.selected_cluster_refs = [candidates[pick] for pick in picks] or None

    def summary(self, set_: AnySet) -> str:
        picks = [str(pick.key) for pick in _ids(set_, set_.status.selected_cluster_refs)]
        text = f"Picked {len(picks)} of {len(set_.status.matching_cluster_refs or ())}"
        shown = picks[:_MOST_NAMES_SHOWN] + ["…"] * (len(picks) > _MOST_NAMES_SHOWN)
        return f"{text}: {', '.join(shown)}" if picks else text

    async def _sets_for(self, cluster: AnyCluster) -> list[Request]:
        kind = await self.client.served(*self.versions)
        if kind is None:
            return []
        # The filter leaves ClusterSets alone, since they have no namespace.
        namespace, labels = cluster.namespace, cluster.metadata.labels

        async def interested(interest: Hashable) -> set[Request]:
            index = (_interests, interest)
            return set(await self.client.keys(kind, namespace=namespace, index=index))

        # Sets may all share one label, so those that want another value of any go undecoded.
        candidates, ruled_out = await interested(_ANY_LABELS), set[Request]()
        for label, value in labels.items():
            agreeing = await interested((label, value))
            candidates |= agreeing
            ruled_out |= await interested((label, None)) - agreeing
        keys = await interested(ClusterId(cluster.kind, cluster.key))
        for key in candidates - ruled_out - keys:
            with suppress(DecodeError):
                set_ = await self.client.find(kind, *key)
                if set_ and _valid_selector(set_).matches(labels):
                    keys.add(key)
        return sorted(keys)


class ClusterSetReconciler(_SetsReconciler):
    name = "clusterset"
    versions = (ClusterSet, ClusterSetV1alpha1)


class SetReconciler(_SetsReconciler):
    name = "set"
    versions = (Set, SetV1alpha1)


def _ids(set_: AnySet, references: Iterable[ObjectReference] | None) -> list[ClusterId]:
    found = (ClusterId.of(reference, namespace=set_.namespace) for reference in references or ())
    return [cluster for cluster in found if cluster]


def _named(references: Iterable[ObjectReference] | None) -> set[Hashable]:
    """What a list refers to, whatever its order, its repeats and its spelling."""
    return {
        ClusterId.of(each) or (each.kind, each.namespace or "", each.name)
        for each in references or ()
    }


def _valid_selector(set_: AnySet) -> Selector:
    try:
        return Selector.parse(set_.spec.cluster_selector)
    except SelectorError:
        return Selector()


def _interests(set_: AnySet) -> Iterator[Hashable]:
    """The clusters that a set names or lists, and each label it requires, also without value."""
    status, selector = set_.status, set_.spec.cluster_selector
    for listed in (
        set_.spec.cluster_refs,
        status.matching_cluster_refs,
        status.selected_cluster_refs,
    ):
        yield from _ids(set_, listed)
    if _valid_selector(set_):
        required = selector.match_labels if isinstance(selector, LabelSelector) else {}
        yield from required.items() or [_ANY_LABELS]
        yield from ((label, None) for label in required)
