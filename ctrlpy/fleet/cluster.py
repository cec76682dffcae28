"""A member as its clients see it. No read waits for a cache or a lookup that cannot succeed."""

import copy
from collections.abc import Sequence

from ctrlpy.cache.watch import Watch
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.dry_run.cluster import DryRunCluster
from ctrlpy.fleet.connection import MemberConnection
from ctrlpy.model import GroupVersionKind
from ctrlpy.rest import ApiError, ApiResource, Discovery, KindNotServed, Unavailable
from ctrlpy.rest.errors import with_origin
from ctrlpy.telemetry.tracebacks import describe_error


def member_cluster(
    connection: MemberConnection, home: Cluster, namespaces: Sequence[str]
) -> Cluster:
    """Without `namespaces`, it covers those that `home` does."""
    limit = home.cache.namespaces
    scope = (namespaces, None) if namespaces else (limit.fixed, limit.selector)
    cluster = (
        _DryMemberCluster(home.plan, connection, *scope)
        if isinstance(home, DryRunCluster)
        else _MemberCluster(connection, *scope)
    )
    cluster.name, cluster.cache.metered = connection.name, False
    cluster.discovery = _Discovery(connection, cluster.discovery)
    return cluster


def watch_failure(connection: MemberConnection, error: Exception) -> ApiError:
    """A watch's error, as one that a pass can raise."""
    if isinstance(error, ApiError):
        return with_origin(copy.copy(error), connection.origin)
    failure = Unavailable(f"a watch in {connection.origin} fails: {describe_error(error)}")
    return with_origin(failure, connection.origin)


class _MemberCluster(Cluster):
    connection: MemberConnection

    async def wait_readable(self, watch: Watch) -> None:
        def failure() -> Exception | None:
            errors = (each.error for each in self.cache.watches)
            return watch.error if self.cache.namespaces.known else next(filter(None, errors), None)

        async with self.connection.waiting(f"read {watch.scope}"):
            await self.cache.state.until(lambda: watch.current or watch.absent or failure())
            if not (watch.current or watch.absent) and (error := failure()):
                raise watch_failure(self.connection, error)
            await super().wait_readable(watch)


class _DryMemberCluster(_MemberCluster, DryRunCluster):
    pass


class _Discovery(Discovery):
    """Those who wait for the lookup of another also wait for the member."""

    def __init__(self, connection: MemberConnection, inner: Discovery) -> None:
        self._member, self._inner = connection, inner

    async def resolve(self, gvk: GroupVersionKind, *, refresh: bool = False) -> ApiResource:
        try:
            async with self._member.waiting(f"discover {gvk.api_version}"):
                return await self._inner.resolve(gvk, refresh=refresh)
        except KindNotServed as error:
            message = f"{self._member.origin}: {error.message}"
            raise KindNotServed(message, code=error.code, reason=error.reason) from None

    def forget(self, gvk: GroupVersionKind) -> None:
        self._inner.forget(gvk)
