"""Sends an apply, first taking the fields of others that it has to remove.

Fields are taken only once a dry run has shown that the server accepts the object without them, so
a faulty apply costs nobody anything.
"""

from dataclasses import replace
from typing import Any

from ctrlpy.cache.entry import Entry
from ctrlpy.client.applying.fieldsets import Fields, union
from ctrlpy.client.applying.managers import FieldManagers
from ctrlpy.client.writer import MERGE_PATCH, Write, Writer
from ctrlpy.model import mergepatch
from ctrlpy.rest import ApiError, BadRequest, Forbidden, Invalid, NotFound
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)


async def send(writer: Writer, write: Write, *, adopt: bool, owned: bool) -> Entry:
    """`write` is an apply, with the stored object in `before` if there is one."""
    existing = write.before
    if existing is None or write.target.subresource:
        return await writer.change(write)
    adoption = _Adoption(writer, write, existing)
    if adopt and (entry := await adoption.adopt()):
        return entry
    if (adopt or owned) and (entry := await adoption.drop_shared()):
        return entry
    try:
        return await writer.change(write)
    except Invalid as refusal:
        if entry := await adoption.repair(refusal, adopt=adopt):
            return entry
        raise


class _Adoption:
    """Its methods return the applied object, or None if they have changed nothing."""

    def __init__(self, writer: Writer, write: Write, existing: Entry) -> None:
        self._writer, self._write, self._existing = writer, write, existing
        self._live = existing.document()
        self._managers = FieldManagers(self._live, write.body, writer.field_manager)

    async def adopt(self) -> Entry | None:
        shared = self._managers.shared_with_predecessors()
        if not (taken := union([self._managers.of_predecessors(), shared])):
            return None
        trial = await self._try(taken)
        if isinstance(trial, Invalid) and (cure := await self._cure(trial, taken)):
            taken, trial = cure
        if isinstance(trial, ApiError):
            log.warning("adopting leaves the former fields in place", error=str(trial))
            return await self._take_if_accepted(shared)
        return await self._take(taken, trial)

    async def drop_shared(self) -> Entry | None:
        return await self._take_if_accepted(self._managers.dropped_but_shared())

    async def _take_if_accepted(self, taken: Fields) -> Entry | None:
        trial = await self._try(taken) if taken else None
        return await self._take(taken, trial) if isinstance(trial, Entry) else None

    async def repair(self, refusal: Invalid, *, adopt: bool) -> Entry | None:
        ours = adopt or self._managers.applied_before
        cure = await self._cure(refusal, {}) if ours else None
        return await self._take(*cure) if cure else None

    async def _cure(self, refusal: Invalid, taken: Fields) -> tuple[Fields, Entry] | None:
        """`taken` with only those suspects without which the server still refuses the object."""
        suspects = self._managers.in_the_way(refusal.details.get("causes") or ())
        if not suspects or isinstance(
            trial := await self._try(union([taken, *suspects])), ApiError
        ):
            return None
        for suspect in list(suspects):
            fewer = [each for each in suspects if each is not suspect]
            if fewer and isinstance(shorter := await self._try(union([taken, *fewer])), Entry):
                suspects, trial = fewer, shorter
        return union([taken, *suspects]), trial

    async def _try(self, taken: Fields) -> Entry | ApiError:
        try:
            return await self._writer.change(replace(self._as_patch(taken), dry_run=True))
        except (BadRequest, Forbidden, Invalid, NotFound) as refusal:
            return refusal

    async def _take(self, taken: Fields, trial: Entry) -> Entry:
        write, writer = self._write, self._writer
        if write.dry_run:
            return trial
        if writer.cluster.dry_run:
            return await writer.change(self._as_patch(taken))
        entries = self._managers.managed_fields(taken)
        moved = await writer.change(self._patch({"metadata": {"managedFields": entries}}))
        version = moved.resource_version
        body = write.body | {"metadata": write.body["metadata"] | {"resourceVersion": version}}
        return await writer.change(replace(write, body=body, based_on=version, before=moved))

    def _as_patch(self, taken: Fields) -> Write:
        return self._patch(mergepatch.diff(self._live, self._managers.outcome(taken)))

    def _patch(self, patch: dict[str, Any]) -> Write:
        version = self._existing.resource_version
        return Write(
            verb="patch",
            target=self._write.target,
            body=patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}},
            content_type=MERGE_PATCH,
            based_on=version,
            before=self._existing,
        )
