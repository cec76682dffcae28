"""Rewrites every object of a CRD in its storage version, then trims `status.storedVersions`.

A rewrite is an empty patch. The server applies it to the object's latest state, so no concurrent
edit is lost, and stores the result only if its bytes differ, so a second run writes nothing.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import anyio

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.listing import Query, list_pages
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.codegen.compatibility import (
    has_webhook,
    schema_changes,
    storage_version,
    stored_versions,
    versions_of,
)
from ctrlpy.codegen.fetching import CRD
from ctrlpy.migration.managed_fields import Json, relabelled
from ctrlpy.model import GroupVersionKind, MetadataOnly, Unstructured
from ctrlpy.rest import ApiError, ApiResource, Conflict, ConnectionFailed, NotFound, Unauthorized

SETTLING_TIME = 5.0
"""Seconds that the API servers get to notice the CRD. Until then they may store the old version."""
_AT_ONCE = 4
_ATTEMPTS = 10
_MOST_NAMED = 10
_SECONDS_BETWEEN_REPORTS = 2.0


class MigrationError(Exception):
    """The migration did not end, and `status.storedVersions` is as it was."""


@dataclass(frozen=True)
class Outcome:
    """What a migration has done."""

    storage: str
    objects: int
    trimmed: list[str]
    """The versions that it took out of `status.storedVersions`."""


async def migrate(client: Client, name: str, report: Callable[[int, int], object]) -> Outcome:
    """`report` is told now and then how many objects are done, and how many there are."""
    crd = await client.live.get(CRD, name)
    storage = storage_version(crd)
    former = [version for version in stored_versions(crd) if version != storage]
    _require_safe(crd, storage, former)
    await anyio.sleep(SETTLING_TIME)
    rewriter = _Rewriter(client, crd, storage, former)
    # Listing comes first and by itself, because the token for the next page expires in minutes.
    entries = await rewriter.list_all()
    succeeded, failures = await rewriter.rewrite_all(entries, report)
    if failures:
        raise MigrationError(
            f"{len(entries) - succeeded} of {len(entries)} objects of {name} were not rewritten, "
            "so status.storedVersions is unchanged. Mend the cause and migrate again:"
            + _lines(failures)
        )
    if former:
        await _trim(client, crd, storage)
    return Outcome(storage, len(entries), former)


def _require_safe(crd: Unstructured, storage: str, former: list[str]) -> None:
    versions = versions_of(crd)
    if not versions[storage].get("served"):
        raise MigrationError(f"{crd.name} does not serve its storage version {storage}; serve it")
    losses = [
        f"{version}: {change}"
        for version in ([] if has_webhook(crd) else former)
        for change in schema_changes(versions[version], versions[storage])
        if change.loses_data
    ]
    if losses:
        raise MigrationError(
            f"{crd.name} has no conversion webhook, so rewriting its objects as {storage} would "
            f"lose data. Add a webhook, or give both versions the same fields:{_lines(losses)}"
        )


class _Rewriter:
    """Reads and writes the objects of one CRD, in all namespaces."""

    def __init__(self, client: Client, crd: Unstructured, storage: str, former: list[str]) -> None:
        spec = crd["spec"]
        gvk = GroupVersionKind(spec["group"], storage, spec["names"]["kind"])
        self._client = client
        self._resource = ApiResource(gvk, spec["names"]["plural"], spec["scope"] == "Namespaced")
        self._kind = MetadataOnly.of(Unstructured.of(gvk.api_version, gvk.kind))
        self._rewrite_each = bool(former)
        self._lasting = {
            f"{gvk.group}/{name}"
            for name, version in versions_of(crd).items()
            if version.get("served") and name not in former
        }

    async def list_all(self) -> list[Entry]:
        connection = backend_of(self._client).cluster.connection
        pages = list_pages(connection, Query(self._resource, metadata_only=True))
        return [entry async for entries, _ in pages for entry in entries]

    async def rewrite_all(
        self, entries: Sequence[Entry], report: Callable[[int, int], object]
    ) -> tuple[int, list[str]]:
        """Returns how many objects succeeded, and the errors of those that failed."""
        failures = []
        done, reported = 0, time.monotonic()

        async def work(waiting: Iterator[Entry]) -> None:
            nonlocal done, reported
            for entry in waiting:
                try:
                    await self._rewrite(entry.decode(self._kind))
                except ApiError as error:
                    failures.append(str(error))
                    if isinstance(error, ConnectionFailed | Unauthorized):
                        # Every other object would fail in the same way.
                        workers.cancel_scope.cancel()
                done += 1
                if time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                    reported = time.monotonic()
                    report(done, len(entries))
                await anyio.lowlevel.checkpoint()

        report(0, len(entries))
        shared = iter(entries)
        async with anyio.create_task_group() as workers:
            for _ in range(_AT_ONCE):
                workers.start_soon(work, shared)
        report(done, len(entries))
        return done - len(failures), sorted(failures)

    async def _rewrite(self, obj: MetadataOnly) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            patch = self._patch_for(obj)
            try:
                if patch or self._rewrite_each:
                    await self._client.patch(obj, patch, if_unchanged=bool(patch))
                return
            except (Conflict, NotFound):
                # NotFound may also be about the object's namespace, so ask for the object itself.
                if (latest := await self._client.live.find(self._kind, *obj.key)) is None:
                    return
                if not attempts_left:
                    raise
                obj = latest

    def _patch_for(self, obj: MetadataOnly) -> Json:
        entries = [entry.to_dict() for entry in obj.metadata.managed_fields]
        moved = relabelled(entries, self._lasting, self._resource.gvk.api_version)
        return {} if moved == entries else {"metadata": {"managedFields": moved}}


async def _trim(client: Client, began_with: Unstructured, storage: str) -> None:
    while True:
        crd = await client.live.get(CRD, began_with.name)
        now, then = crd.metadata, began_with.metadata
        if (now.uid, now.generation) != (then.uid, then.generation):
            raise MigrationError(
                f"{crd.name} was edited during the migration, and may have stored another version "
                "meanwhile, so status.storedVersions is unchanged. Migrate again"
            )
        try:
            trimmed = {"status": {"storedVersions": [storage]}}
            await client.patch(crd, trimmed, subresource="status", if_unchanged=True)
            return
        except Conflict:
            continue


def _lines(texts: Sequence[str]) -> str:
    more = [f"and {len(texts) - _MOST_NAMED} more"] * (len(texts) > _MOST_NAMED)
    return "".join(f"\n  {text}" for text in [*texts[:_MOST_NAMED], *more])
