"""What all clients of one cluster share."""

import time
from collections.abc import Sequence

from ctrlpy.cache.cache import Cache
from ctrlpy.client.dryrun import DryRun
from ctrlpy.client.plan import Plan
from ctrlpy.client.target import Target
from ctrlpy.model import GroupVersionKind, Labels, Request, Selector
from ctrlpy.rest import Connection, Discovery


class Cluster:
    def __init__(
        self,
        connection: Connection,
        *,
        namespaces: Sequence[str] = (),
        selector: Labels | None = None,
        plan: Plan | None = None,
    ) -> None:
        """With a `plan`, no write is stored: each is tried and added to the plan."""
        self.connection = connection
        self.discovery = Discovery(connection)
        self.cache = Cache(connection, self.discovery, namespaces, Selector.parse(selector))
        self.dry_run = DryRun(connection, plan) if plan else None
        if self.dry_run:
            self.discovery = self.dry_run.discovery
        self.last_write = time.monotonic()

    async def target(
        self, gvk: GroupVersionKind, key: Request, subresource: str | None = None
    ) -> Target:
        return Target.of(await self.discovery.resolve(gvk), key, subresource)
