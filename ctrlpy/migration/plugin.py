"""The part with which an operator migrates its own kinds."""

import asyncio
import functools

import anyio

from ctrlpy.client import Client
from ctrlpy.codegen.crds import crd_name
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.fetching import CRD
from ctrlpy.controller.declaration import SetupError
from ctrlpy.manager import Manager, Plugin
from ctrlpy.migration.storage import MigrationError, migrate
from ctrlpy.model import MetadataOnly, Resource
from ctrlpy.rest import ApiError
from ctrlpy.rest.backoff import Backoff
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

RETRY_WAITS = (10.0, 600.0)
"""The first and the longest, in seconds."""


class StorageMigration(Plugin):
    """Does what `ctrlpy migrate` does for these kinds, on the leader. Any version names a kind.

    It runs when this replica begins to lead and whenever a CRD changes. A failure is logged and
    retried, and never stops the operator.
    """

    name = "storage-migration"

    def __init__(self, kind: type[Resource], /, *more: type[Resource]) -> None:
        super().__init__()
        try:
            self._kinds = {crd_name(each): each for each in (kind, *more)}
        except CodegenError as error:
            raise SetupError(f"StorageMigration takes custom kinds: {error}") from None

    def setup(self, manager: Manager) -> None:
        """Adds a runnable for each kind, and declares the rights that it needs."""
        for name, kind in self._kinds.items():
            manager.needs(CRD, "get", "list", "watch", names=[name])
            manager.needs(CRD, "patch", subresource="status", names=[name])
            # What is stored in a namespace that the operator does not watch counts as well.
            manager.needs(kind, "get", "list", "patch", namespace="*")
            manager.add_runnable(functools.partial(_keep_migrated, manager.client, name))


async def _keep_migrated(client: Client, name: str) -> None:
    changed = asyncio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_watch, client, name, changed)
        backoff = Backoff(*RETRY_WAITS)
        await changed.wait()
        while True:
            changed.clear()
            wait = None
            try:
                outcome = await migrate(client, name, functools.partial(_report, name))
            except (ApiError, MigrationError) as error:
                wait = backoff.next()
                log.warning("migration failed", crd=name, error=str(error), retry_in=round(wait))
            else:
                backoff.reset()
                if outcome.trimmed:
                    log.info("migrated", crd=name, to=outcome.storage, objects=outcome.objects)
            with anyio.move_on_after(wait):
                await changed.wait()


def _report(name: str, done: int, total: int) -> None:
    if 0 < done < total:
        log.info("migrating", crd=name, done=done, objects=total)


async def _watch(client: Client, name: str, changed: asyncio.Event) -> None:
    """Sets `changed` for each new spec of the CRD."""
    seen = ("", 0)

    def note(crd: MetadataOnly) -> None:
        nonlocal seen
        if (state := (crd.metadata.uid, crd.metadata.generation or 0)) != seen:
            seen = state
            changed.set()

    backoff = Backoff(*RETRY_WAITS)
    while True:
        try:
            await client.follow(MetadataOnly.of(CRD), note, fields=f"metadata.name={name}")
        except ApiError as error:
            log.warning("cannot watch a CRD for migration", crd=name, error=str(error))
        await anyio.sleep(backoff.next())
