"""What logs, exec and port-forwarding share: the Pod's identity, the guard and the limits."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

import msgspec

from ctrlpy.cache.listing import accept
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.plan import plan_in_force
from ctrlpy.context import write_guard
from ctrlpy.model import Resource
from ctrlpy.model.duration import seconds
from ctrlpy.rest import NotFound
from ctrlpy.rest.bridge import load_kubernetes_asyncio

MAX_BYTES = 16 << 20


class PodAccess:
    """One call's access to one Pod. It is made in the caller's task, whose guard it keeps."""

    def __init__(self, cluster: Cluster, pod: Resource, verb: str) -> None:
        self.action = f"{verb} {pod}"
        if pod.gvk.group or pod.gvk.kind != "Pod":
            raise TypeError(f"{self.action}: this is not a Pod; list its Pods and pass one")
        if not (pod.name and pod.namespace):
            raise ValueError(f"{self.action}: the Pod needs a name and a namespace")
        self.connection = cluster.connection
        self.address = {"name": pod.name, "namespace": pod.namespace}
        self._cluster, self._gvk, self._key, self._uid = cluster, pod.gvk, pod.key, pod.metadata.uid
        self._dry_run = bool(cluster.dry_run or plan_in_force())
        self._check_lease = write_guard.get()

    def guard(self) -> None:
        """Raises if the caller may not write. A command or a connection can change anything."""
        if self._dry_run:
            raise RuntimeError(f"{self.action}: refused in a dry run; check client.dry_run first")
        if self._check_lease:
            self._check_lease()

    async def require_same_pod(self, *, or_gone: bool = False) -> None:
        """These subresources take no precondition, so the UID is compared in a request before."""
        if not self._uid:
            return
        target = await self._cluster.target(self._gvk, self._key)
        try:
            response = await self.connection.request(
                "GET", target.path, action=self.action, accept=accept(metadata_only=True)
            )
        except NotFound:
            if or_gone:
                return
            raise
        if msgspec.json.decode(response.body)["metadata"]["uid"] != self._uid:
            raise NotFound(
                f"{self.action}: the Pod was replaced by another of its name; read it again",
                code=404,
                reason="NotFound",
            )

    @asynccontextmanager
    async def within(
        self, timeout: float | timedelta | None, remark: str = ""
    ) -> AsyncIterator[None]:
        limit = None if timeout is None else seconds(timeout)
        # The first call's import must not use up its time.
        await load_kubernetes_asyncio()
        try:
            async with asyncio.timeout(limit) as scope:
                yield
        except TimeoutError:
            if not scope.expired():
                raise
            raise TimeoutError(f"{self.action}: not done within {limit:g} s{remark}") from None

    def require_plain(self, **callbacks: Callable[..., object] | None) -> None:
        for name, callback in callbacks.items():
            if inspect.iscoroutinefunction(callback):
                raise TypeError(f"{self.action}: `{name}` is not awaited, so use a plain `def`")
