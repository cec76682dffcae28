"""Finds the clusters that match a set through an index, so that a pass decodes none of them."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from controllers.clusterset.clusters import (
    CAPI_VERSIONS,
    SVELTOS_VERSIONS,
    AnyCluster,
    Cluster,
    ClusterId,
    SveltosCluster,
)
from ctrlpy import Client, Selector
from ctrlpy.api.core_v1 import ObjectReference


class Trait(enum.Enum):
    READY = enum.auto()
    SELECTABLE = enum.auto()
    """Ready, and allowed to match by its labels."""
    DOWN = enum.auto()


@dataclass
class Matches:
    clusters: list[ClusterId] = field(default_factory=list)
    down: set[ClusterId] = field(default_factory=set)
    api_versions: dict[str, str] = field(default_factory=dict)

    def references(self, clusters: Sequence[ClusterId]) -> list[ObjectReference] | None:
        return [
            ObjectReference(
                api_version=self.api_versions[kind], kind=kind, name=name, namespace=namespace
            )
            for kind, (name, namespace) in clusters
        ] or None


class Fleet:
    def __init__(self, onboard_annotation: str | None) -> None:
        self._onboard_annotation = onboard_annotation

    def traits(self, cluster: AnyCluster) -> set[Trait]:
        """All that a set's result depends on, apart from the cluster's labels."""
        if cluster.deleting or not cluster.ready:
            return set()
        traits = {Trait.READY, Trait.SELECTABLE}
        if isinstance(cluster, SveltosCluster) and cluster.status.connection_status == "Down":
            traits.add(Trait.DOWN)
        required = self._onboard_annotation
        if (
            isinstance(cluster, Cluster)
            and required
            and required not in cluster.metadata.annotations
        ):
            traits.remove(Trait.SELECTABLE)
        return traits

    def changed(self, old: AnyCluster, new: AnyCluster) -> bool:
        return old.metadata.labels != new.metadata.labels or self.traits(old) != self.traits(new)

    async def match(
        self, client: Client, selector: Selector, named: Sequence[ClusterId], namespace: str
    ) -> Matches:
        """Those that the selector finds, Cluster API's first, and then the named ones."""
        matches = Matches()
        ready: set[ClusterId] = set()

        async def having(
            kind: type[AnyCluster], trait: Trait, labels: Selector | None = None
        ) -> list[ClusterId]:
            index = (self.traits, trait)
            keys = await client.keys(kind, namespace=namespace, labels=labels, index=index)
            return [ClusterId(kind.definition.gvk.kind, key) for key in keys]

        for versions in (CAPI_VERSIONS, SVELTOS_VERSIONS):
            if kind := await client.served(*versions):
                gvk = kind.definition.gvk
                matches.api_versions[gvk.kind] = gvk.api_version
                matches.down.update(await having(kind, Trait.DOWN))
                # Unlike elsewhere in Kubernetes, an empty selector matches nothing.
                if selector:
                    matches.clusters += await having(kind, Trait.SELECTABLE, selector)
                if named:
                    ready.update(await having(kind, Trait.READY))
        matches.clusters = list(dict.fromkeys(matches.clusters + [c for c in named if c in ready]))
        return matches
