"""A cluster as the passes of a dry run see it.

A pass must see its own writes to act as it really would, so it reads through what it has planned.
No pass sees the plan of another.
"""

from collections.abc import Iterable
from typing import Any

from ctrlpy.cache.entry import Entry
from ctrlpy.client.applying.fieldsets import Document
from ctrlpy.client.cluster import Cluster, Target
from ctrlpy.client.plan import Plan
from ctrlpy.client.reader import Filter, Reader
from ctrlpy.context import Pass, current_pass
from ctrlpy.model import GroupVersionKind, Request
from ctrlpy.rest import ApiError, ApiResource, Connection, Discovery, NotFound

Planned = dict[Request, Entry | None]
"""Objects of one kind as a pass would have left them. None stands for a deleted one."""


class _PlanningDiscovery(Discovery):
    """Also knows the kinds whose CRDs are only planned."""

    def __init__(
        self, connection: Connection, planned: dict[GroupVersionKind, ApiResource]
    ) -> None:
        super().__init__(connection)
        self._planned = planned

    async def resolve(self, gvk: GroupVersionKind, *, refresh: bool = False) -> ApiResource:
        return self._planned.get(gvk) or await super().resolve(gvk, refresh=refresh)


class DryRunCluster(Cluster):
    """Holds the plan, and what each running pass has made of the objects so far."""

    dry_run = True

    def __init__(self, plan: Plan, connection: Connection, *scope: Any) -> None:
        super().__init__(connection, *scope)
        self.plan = plan
        self.kinds = plan.kinds.setdefault(connection.config.server, {})
        self.discovery = _PlanningDiscovery(connection, self.kinds)
        self._views: list[tuple[Pass | None, dict[GroupVersionKind, Planned]]] = []

    async def explain_404(self, error: NotFound, target: Target) -> ApiError:
        if target.resource.gvk in self.kinds:
            return NotFound(error.message, code=404, reason="NotFound")
        return await super().explain_404(error, target)

    def add_to_plan(self, action: str, gvk: GroupVersionKind, key: Request, **details: Any) -> None:
        self.plan.add(self.connection.config.server, action, gvk, key, cluster=self.name, **details)

    def planned(self, gvk: GroupVersionKind) -> Planned:
        """The objects of this kind as the running pass would have left them."""
        return self.view().setdefault(gvk, {})

    def overlay(self, gvk: GroupVersionKind, stored: Iterable[Entry], *, new: bool) -> list[Entry]:
        """`stored` as the running pass would have left it; with `new`, also what else it wrote."""
        entries: Planned = {entry.key: entry for entry in stored}
        entries |= {key: e for key, e in self.planned(gvk).items() if new or key in entries}
        return [entry for entry in entries.values() if entry]

    def view(self) -> dict[GroupVersionKind, Planned]:
        running = current_pass.get()
        for owner, view in self._views:
            if owner is running:
                return view
        self._views = [each for each in self._views if not (each[0] and each[0].ended)]
        self._views.append((running, {}))
        return self._views[-1][1]

    def learn_kinds(self, spec: Document) -> None:
        for version in spec["versions"]:
            defined = GroupVersionKind(spec["group"], version["name"], spec["names"]["kind"])
            self.kinds[defined] = ApiResource(
                defined,
                spec["names"]["plural"],
                spec["scope"] == "Namespaced",
                frozenset(version.get("subresources") or ()),
            )


class DryRunReader(Reader):
    """Reads the stored objects with the running pass's planned writes laid over them."""

    _cluster: DryRunCluster

    async def select(
        self, gvk: GroupVersionKind, wanted: Filter, *, metadata_only: bool
    ) -> Iterable[Entry]:
        try:
            stored = await super().select(gvk, wanted, metadata_only=metadata_only)
        except NotFound:
            if gvk not in self._cluster.kinds:
                raise
            stored = ()
        entries = self._cluster.overlay(gvk, stored, new=not (wanted.index or wanted.fields))
        return [entry for entry in entries if wanted.admits(entry)]

    def _overridden(self, gvk: GroupVersionKind, key: Request) -> list[Entry | None]:
        planned = self._cluster.planned(gvk)
        return [planned[each] for each in (key, Request(key.name)) if each in planned]
