"""`PatchHelper`: snapshot an object, edit it, and save only the difference."""

import copy
import random
from collections.abc import Collection
from typing import Any

import anyio
import msgspec

from ctrlpy.baseline import Baseline, OnConflict, snapshot
from ctrlpy.cache.dropping import touches
from ctrlpy.client import Client
from ctrlpy.client.awaiting import must_be_awaited
from ctrlpy.client.client import backend_of
from ctrlpy.client.cluster import Target
from ctrlpy.client.sync import refuse_blocking
from ctrlpy.client.writer import MERGE_PATCH, Write
from ctrlpy.context import current_pass
from ctrlpy.model import MetadataOnly, Resource, Unstructured
from ctrlpy.model.changes import dotted
from ctrlpy.model.mergepatch import apply, diff
from ctrlpy.model.tolerance import Fit
from ctrlpy.patch import generations
from ctrlpy.patch.merge import ConditionClash, merge
from ctrlpy.rest import ApiError, Conflict, NotFound, Unavailable

_ATTEMPTS = 8


class _StatusMoved(RuntimeError):
    """The CRD has gained or lost its status subresource since it was discovered."""


class PatchHelper:
    """Saves the edits made to `obj` since this was created, each time `patch` is awaited.

    Status goes first and in one request, then the rest. Each request holds only what changed, and
    demands the version that was read. For the object of the running pass, all helpers share one
    snapshot, so a save in mid-pass covers all edits so far and none is sent twice. The options
    then default to the reconciler's.

    Args:
        owned_conditions: Condition types for which our edit wins over a concurrent one. For other
            types, a real disagreement raises `Conflict`.
        on_conflict: If the object has changed, "merge" (the default) replays the edits on its
            latest state, and "raise" raises `Conflict`.
    """

    def __init__(
        self,
        client: Client,
        obj: Resource,
        *,
        owned_conditions: Collection[str] | None = None,
        on_conflict: OnConflict | None = None,
    ) -> None:
        if not (obj.metadata.uid and obj.metadata.resource_version):
            raise ValueError(f"cannot patch {obj}: use an object that was read from the server")
        if isinstance(owned_conditions, str):
            raise TypeError(f"owned_conditions takes a list: write [{owned_conditions!r}]")
        if on_conflict not in (None, "merge", "raise"):
            raise ValueError(f'on_conflict is "merge" or "raise", not {on_conflict!r}')
        refuse_blocking(client, "PatchHelper")
        self._cluster, self._reader, self._writer = backend_of(client)
        running = current_pass.get()
        shared = running.baseline if running else None
        if not (shared and shared.obj is obj):
            shared = Baseline(obj)
        self._baseline: Baseline = shared
        self._owned = shared.owned_conditions if owned_conditions is None else owned_conditions
        self._on_conflict = on_conflict or shared.on_conflict

    @must_be_awaited
    async def patch(self) -> bool:
        """Returns whether there was anything to save.

        Raises `NotFound` if the object is gone, even if another now has its name. If the server
        refuses both requests, raises an `ExceptionGroup`.
        """
        base = self._baseline
        if base.untouched():
            return False
        after, dropped = snapshot(base.obj), self._reader.dropped(base.obj.gvk)
        if dropped and "annotations" in base.saved["metadata"]:
            # So that the last visible one is removed by its name, and not with the whole map.
            after["metadata"].setdefault("annotations", {})
        edits = diff(base.saved, after)
        if not edits:
            return False
        if edits.get("metadata", {}).keys() & {"name", "namespace", "uid"}:
            raise ValueError(f"cannot patch {base.obj}: its name, namespace or UID was edited")
        for path in dropped:
            if touches(edits, path):
                raise ValueError(
                    f"cannot patch {base.obj}: {dotted(path)} was edited, but its stored value is "
                    "unknown because of builder.drops"
                )
        target = await self._cluster.target(base.obj.gvk, base.obj.key)
        try:
            await self._save_edits(target, edits, after)
        except _StatusMoved:
            target = await self._cluster.target(base.obj.gvk, base.obj.key)
            await self._save_edits(target, edits, after)
        return True

    async def _save_edits(
        self, target: Target, edits: dict[str, Any], after: dict[str, Any]
    ) -> None:
        steps: list[tuple[Target, Collection[str]]] = [(target, edits)]
        if "status" in edits and "status" in target.resource.subresources:
            # Removing the last finalizer ends the object, so status cannot come second.
            steps = [(target._replace(subresource="status"), ["status"])]
            if rest := edits.keys() - {"status"}:
                steps.append((target, rest))
        refusals = []
        for step, fields in steps:
            try:
                await self._save(step, {field: after.get(field) for field in fields})
            except Conflict as error:
                self._baseline.conflict = error
                raise
            except (NotFound, Unavailable):
                raise
            except ApiError as error:
                refusals.append(error)
        if len(refusals) > 1:
            raise ExceptionGroup(f"cannot patch {self._baseline.obj}", refusals)
        if refusals:
            raise refusals[0]

    async def _save(self, target: Target, edited: dict[str, Any]) -> None:
        base = self._baseline
        after = base.saved | edited
        for attempt in range(1, _ATTEMPTS + 1):
            wanted = after if base.theirs is None else self._merged(after, base.theirs, target)
            stored = base.saved if base.theirs is None else base.theirs
            patch, raised = diff(stored, wanted), base.generation + 1
            if current := self._generations_outdated_by(patch, target):
                wanted = copy.deepcopy(wanted)
                generations.advance(wanted.get("status"), current, raised)
                patch = diff(stored, wanted)
            try:
                if patch:
                    await self._send(target, patch)
                break
            except Conflict:
                await self._reread(target)
                if self._on_conflict == "raise" or attempt == _ATTEMPTS:
                    raise
                await anyio.sleep(random.uniform(0, 0.02 * (attempt - 1)))
        base.saved = after
        if base.theirs is not None:
            base.theirs = wanted
        elif current:
            base.saved, obj = wanted, base.obj
            status = obj.get("status") if isinstance(obj, Unstructured) else vars(obj).get("status")
            generations.advance(status, current, raised)

    def _generations_outdated_by(self, patch: dict[str, Any], target: Target) -> set[int]:
        """If `patch` raises the generation but leaves the spec, those that stand for that spec."""
        base = self._baseline
        inline = "status" in patch and "status" not in target.resource.subresources
        if not (inline and base.generation) or generations.spec_of(patch):
            return set()
        if base.theirs and generations.spec_of(base.theirs) != generations.spec_of(base.saved):
            return {base.generation}
        return {base.generation, base.obj.metadata.generation or base.generation}

    def _merged(
        self, after: dict[str, Any], theirs: dict[str, Any], target: Target
    ) -> dict[str, Any]:
        if self._on_conflict == "raise":
            raise _conflict(target, "it has changed since it was read")
        try:
            return merge(self._baseline.saved, after, theirs, self._owned)
        except ConditionClash as clash:
            raise _conflict(target, f"someone else also changed the condition {clash}") from None

    async def _send(self, target: Target, patch: dict[str, Any]) -> None:
        base = self._baseline
        patch["metadata"] = patch.get("metadata", {}) | {"resourceVersion": base.resource_version}
        write = Write(
            verb="patch",
            target=target,
            body=patch,
            content_type=MERGE_PATCH,
            based_on=base.resource_version,
            metadata_only=isinstance(base.obj, MetadataOnly),
        )
        try:
            stored = await self._writer.change(write)
        except NotFound:
            if target.subresource:
                await self._check_status_place(target)
            raise
        base.resource_version, base.generation = stored.resource_version, stored.generation
        # An object that lacks the edits of others must not pass for their version.
        if base.theirs is None:
            base.obj.metadata.resource_version = stored.resource_version
            base.obj.metadata.generation = stored.generation or None
        if "status" in patch and not target.subresource:
            kept = {"status": msgspec.json.decode(stored.raw).get("status")}
            if diff(kept, apply(kept, {"status": patch["status"]})):
                await self._check_status_place(target)

    async def _check_status_place(self, target: Target) -> None:
        """A CRD can gain or lose its status subresource while the operator runs."""
        resource = await self._cluster.discovery.resolve(target.resource.gvk, refresh=True)
        if ("status" in resource.subresources) != ("status" in target.resource.subresources):
            raise _StatusMoved(f"patch {target}: the CRD's status subresource keeps changing")

    async def _reread(self, target: Target) -> None:
        base = self._baseline
        entry = await self._reader.find_live(
            target.resource.gvk, target.key, metadata_only=isinstance(base.obj, MetadataOnly)
        )
        if entry is None or entry.uid != base.uid:
            raise NotFound(f"patch {target}: it was deleted", code=404, reason="NotFound")
        base.theirs = snapshot(entry.decode_tolerantly(type(base.obj), Fit.ANY))
        base.resource_version, base.generation = entry.resource_version, entry.generation


def _conflict(target: Target, why: str) -> Conflict:
    return Conflict(f"patch {target}: {why}", code=409, reason="Conflict")
