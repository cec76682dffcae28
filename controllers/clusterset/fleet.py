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
    EXISTS = enum.auto()
    READY = enum.auto()
    SELECTABLE = enum.auto()
    """Ready, and allowed to match by its labels."""
    DOWN = enum.auto()


@dataclass
class Matches:
    references: list[ObjectReference] = field(default_factory=list)
    """What the status lists. A cluster can be there twice, and a reference can name none."""
    down: set[ClusterId] = field(default_factory=set)
    missing: list[ClusterId] = field(default_factory=list)
    """The SveltosClusters among them that do not exist."""
    api_versions: dict[str, str] = field(default_factory=dict)

    def candidates(self) -> dict[ClusterId, ObjectReference]:
        """The clusters that can be picked, each as it is first listed."""
        found: dict[ClusterId, ObjectReference] = {}
        for reference in self.references:
            if (cluster := ClusterId.of(reference)) and cluster not in self.down:
                # Whoever reads a pick needs its apiVersion.
                usable = reference if reference.api_version else self.reference(cluster)
                found.setdefault(cluster, usable.model_copy())
        return found

    def reference(self, cluster: ClusterId) -> ObjectReference:
        kind, (name, namespace) = cluster
        api_version = self.api_versions.get(kind, Cluster.definition.gvk.api_version)
        return ObjectReference(api_version=api_version, kind=kind, name=name, namespace=namespace)


class Fleet:
    def __init__(self, onboard_annotation: str | None, *, strict: bool = False) -> None:
        self.strict = strict
        self._onboard_annotation = onboard_annotation

    def traits(self, cluster: AnyCluster) -> set[Trait]:
        """All that a set's result depends on, apart from the cluster's labels."""
        traits = {Trait.EXISTS}
        if isinstance(cluster, SveltosCluster) and cluster.status.connection_status == "Down":
            traits.add(Trait.DOWN)
        if cluster.deleting or not cluster.ready:
            return traits
        traits |= {Trait.READY, Trait.SELECTABLE}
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
        self, client: Client, selector: Selector, named: Sequence[ObjectReference], namespace: str
    ) -> Matches:
        """Those that the selector finds, Cluster API's first, and then the named ones."""
        matches = Matches()
        found: list[ClusterId] = []
        present: set[ClusterId] = set()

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
                    found += await having(kind, Trait.SELECTABLE, selector)
                if named:
                    present.update(await having(kind, Trait.READY if self.strict else Trait.EXISTS))

        # A Set's references count in its own namespace, whichever they name.
        confined = {"namespace": namespace} if namespace else {}
        named = [reference.model_copy(update=confined) for reference in named]
        clusters = [cluster for cluster in map(ClusterId.of, named) if cluster]
        if self.strict:
            found += [cluster for cluster in clusters if cluster in present]
            matches.references = [*map(matches.reference, dict.fromkeys(found))]
        else:
            matches.references = [*map(matches.reference, found), *named]
            absent = (cluster for cluster in clusters if cluster not in present)
            matches.missing = [cluster for cluster in absent if cluster.kind == "SveltosCluster"]
        return matches
