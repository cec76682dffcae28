"""A watch that lasts as long as one call, for clusters that are only known at run time."""

import inspect
from collections.abc import Callable
from typing import TypeVar

import anyio

from ctrlpy.cache.informer import Change
from ctrlpy.cache.watch import WatchScope
from ctrlpy.client.cluster import Cluster
from ctrlpy.model import MetadataOnly, Resource, Selector
from ctrlpy.model.resource import gvk_of
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.usercode.containment import UserCode

T = TypeVar("T", bound=Resource)
log = get_logger(__name__)


async def follow(
    cluster: Cluster,
    kind: type[T],
    on_change: Callable[[T], object],
    namespace: str | None,
    labels: Selector,
    fields: str,
) -> None:
    if inspect.iscoroutinefunction(on_change):
        raise TypeError("on_change must be a plain function: enqueue a key, and await in its pass")

    def handle(change: Change) -> None:
        for entry in filter(None, (change.old, change.new)):
            try:
                with UserCode():
                    on_change(entry.decode(kind))
            except Exception:
                log.exception("change handler failed", kind=entry.gvk.kind, object=str(entry.key))

    scope = WatchScope(
        versions=(gvk_of(kind),),
        namespace=namespace,
        labels=labels,
        fields=fields,
        metadata_only=issubclass(kind, MetadataOnly),
    )
    watch = cluster.cache.add(scope)
    watch.handlers.append(handle)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch.run)
            await cluster.cache.state.until(lambda: watch.error or watch.absent)
            if not watch.error:
                server = cluster.connection.config.server
                log.warning("waiting for a kind", kind=str(scope), server=server)
                await cluster.cache.state.until(lambda: watch.error)
            error = watch.error
            tasks.cancel_scope.cancel()
    finally:
        cluster.cache.remove(watch)
        watch.close()
    assert error is not None
    raise error
