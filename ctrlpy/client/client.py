"""The client: reads from the cache where it can, and writes to the server."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar, cast

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.watch import Watch
from ctrlpy.client import identity
from ctrlpy.client.applying.apply import apply, placed
from ctrlpy.client.awaiting import must_be_awaited
from ctrlpy.client.cluster import Cluster, Target
from ctrlpy.client.dry_run.cluster import DryRunCluster, DryRunReader
from ctrlpy.client.dry_run.writer import DryRunWriter
from ctrlpy.client.follow import follow
from ctrlpy.client.plan import plan_in_force
from ctrlpy.client.pods.access import MAX_BYTES, PodAccess
from ctrlpy.client.pods.commands import ExecResult, execute
from ctrlpy.client.pods.forwarding import port_forward
from ctrlpy.client.pods.logs import logs
from ctrlpy.client.reader import Reader
from ctrlpy.client.readonly import ReadOnlyClient
from ctrlpy.client.subresource import Subresource
from ctrlpy.client.traced import connection_to
from ctrlpy.client.writer import MERGE_PATCH, Write, Writer
from ctrlpy.context import write_guard
from ctrlpy.model import Labels, MetadataOnly, Request, Resource, Selector, Unstructured
from ctrlpy.model.resource import gvk_of
from ctrlpy.owners import OwnershipError
from ctrlpy.ownership import ByReference, Ownership
from ctrlpy.rest import Config, Conflict, KindNotServed, NotFound, Timers, to_wire

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

T = TypeVar("T", bound=Resource)
Propagation: TypeAlias = Literal["Background", "Foreground", "Orphan"]

_PATCH_TYPES = {
    "merge": MERGE_PATCH,
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Client(ReadOnlyClient):
    """Once a write has returned, no read in this process shows an older state.

    Writes leave their argument as it is and return what the server stored. They also take a
    kubernetes-asyncio model, and then return an `Unstructured`. A write with `dry_run=True` only
    asks the server what it would store, and is no part of a dry run's plan.
    """

    def __init__(self, cluster: Cluster, field_manager: str, own: Sequence[Watch] = ()) -> None:
        reader, writer = (DryRunReader, DryRunWriter) if cluster.dry_run else (Reader, Writer)
        super().__init__(reader(cluster, own))
        self._cluster, self._own = cluster, own
        self._writer = writer(cluster, field_manager)
        self.live = ReadOnlyClient(reader(cluster, live=True))
        """Reads that always go to the server."""

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        config: Config | None = None,
        *,
        field_manager: str = "ctrlpy",
        timers: Timers | None = None,
    ) -> AsyncIterator[Self]:
        """A client without a manager: for scripts, tests and second clusters."""
        async with connection_to(config or Config.load(), timers) as connection:
            plan = plan_in_force()
            yield cls(
                DryRunCluster(plan, connection) if plan else Cluster(connection), field_manager
            )

    @property
    def dry_run(self) -> bool:
        """True in a dry run, where no write is stored. Leave the world outside alone then, too."""
        return self._cluster.dry_run

    def with_field_manager(self, name: str) -> "Client":
        """A client that shares this one's cache and connections, and writes under another name."""
        return Client(self._cluster, name, self._own)

    @must_be_awaited
    async def create(
        self,
        obj: T,
        *,
        owner: Resource | None = None,
        ownership: Ownership = ByReference(),  # noqa: B008 - frozen
        dry_run: bool = False,
    ) -> T:
        """Raises `AlreadyExists` if the name is taken. Ownership works as in `apply`."""
        obj = _native(obj)
        self._require_local(obj, owner, ownership)
        resource = await self._cluster.discovery.resolve(obj.gvk)
        if (
            resource.namesakes
            and hasattr(obj, "definition")
            and obj.definition.plural in resource.namesakes
        ):
            resource = replace(resource, plural=obj.definition.plural)
        body = placed(obj, resource, owner, ownership)
        target = Target.of(resource, Request(obj.name, body["metadata"].get("namespace") or ""))
        write = Write(verb="create", target=target, body=body, dry_run=dry_run)
        return _like(obj, await self._writer.change(write))

    @must_be_awaited
    async def update(self, obj: T, *, subresource: str | None = None, dry_run: bool = False) -> T:
        """Replace the object. Raises `Conflict` if it has changed since it was read."""
        obj = _native(obj)
        if isinstance(obj, MetadataOnly):
            raise TypeError(f"update {obj}: this would erase all but its metadata; use patch")
        self._reader.require_whole(obj, "update")
        write = Write(
            verb="update",
            target=await self._target(obj, subresource),
            body=obj.to_dict(),
            based_on=obj.metadata.resource_version,
            dry_run=dry_run,
        )
        return _like(obj, await self._writer.change(write))

    @must_be_awaited
    async def patch(
        self,
        obj: T,
        patch: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        strategy: Literal["merge", "json", "strategic"] = "merge",
        subresource: str | None = None,
        if_unchanged: bool = False,
        dry_run: bool = False,
    ) -> T:
        """Send `patch`, in wire form, to the object that `obj` names.

        With `if_unchanged`, raises `Conflict` if it has changed since `obj` was read. If `obj`
        has a UID and its name now belongs to another object, raises `NotFound`.
        """
        obj = _native(obj)
        if strategy not in _PATCH_TYPES or isinstance(patch, Mapping) == (strategy == "json"):
            raise ValueError(
                f'patch {obj}: "merge" and "strategic" take a mapping, "json" a list of operations'
            )
        version = _version_of(obj) if if_unchanged else ""
        if version:
            patch = identity.demanding(patch, "resourceVersion", version)
        write = Write(
            verb="patch",
            target=await self._target(obj, subresource),
            body=patch,
            content_type=_PATCH_TYPES[strategy],
            based_on=version,
            metadata_only=isinstance(obj, MetadataOnly),
            dry_run=dry_run,
        )
        return _like(obj, await identity.send_patch(self._reader, self._writer.change, write, obj))

    @must_be_awaited
    async def apply(
        self,
        obj: T,
        *,
        owner: Resource | None = None,
        ownership: Ownership = ByReference(),  # noqa: B008 - frozen
        adopt: bool = False,
        subresource: Literal["status"] | None = None,
        dry_run: bool = False,
    ) -> T:
        """Make the fields of `obj` so, by forced server-side apply, unless they already are.

        Fields that this field manager applied before, and that `obj` lacks, are removed. If
        `obj` has a UID and that object is gone, raises `NotFound`.

        With `owner`, the object is controlled by it, and by default in its namespace. An existing
        object that it does not control raises `OwnershipError`; `adopt` takes over one that has
        no controller. If this field manager never applied the object before, `adopt` also removes
        what its former managers left. `ownership` says how control is recorded.
        """
        obj = _native(obj)
        self._require_local(obj, owner, ownership)
        entry = await apply(
            self._reader,
            self._writer,
            obj,
            owner=owner,
            ownership=ownership,
            adopt=adopt,
            subresource=subresource,
            dry_run=dry_run,
        )
        return _like(obj, entry)

    @must_be_awaited
    async def delete(
        self,
        obj: Resource,
        *,
        propagation: Propagation = "Background",
        grace_period: int | None = None,
        if_unchanged: bool = False,
        dry_run: bool = False,
    ) -> bool:
        """Returns False if it was gone already. If `obj` has a UID, a namesake is left alone."""
        obj = _native(obj)
        uid, version = obj.metadata.uid, _version_of(obj) if if_unchanged else ""
        options = _delete_options(propagation, grace_period)
        options["preconditions"] = {"uid": uid or None, "resourceVersion": version or None}
        target = await self._target(obj, None)
        try:
            await self._writer.delete(
                Write(
                    verb="delete",
                    target=target,
                    body=options,
                    repeatable=bool(uid),
                    dry_run=dry_run,
                )
            )
        except KindNotServed:
            raise
        except NotFound:
            return False
        except Conflict as error:
            if identity.is_for_another(error):
                return False
            raise
        return True

    @must_be_awaited
    async def delete_all(
        self,
        kind: type[Resource],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        propagation: Propagation = "Background",
        grace_period: int | None = None,
        dry_run: bool = False,
    ) -> None:
        """Delete the matching objects of one namespace, or of a cluster-scoped kind."""
        selectors = {"labelSelector": str(Selector.parse(labels)), "fieldSelector": fields}
        if labels is not None and not selectors["labelSelector"]:
            raise ValueError(
                f"delete all {gvk_of(kind).kind}: an empty selector matches everything; "
                "if that is meant, leave `labels` out"
            )
        target = await self._cluster.target(gvk_of(kind), Request("", namespace or ""))
        if namespace and not target.resource.namespaced:
            raise ValueError(
                f"delete all {gvk_of(kind).kind} in {namespace}: the kind is cluster-scoped; "
                "if the whole cluster is meant, leave `namespace` out"
            )
        write = Write(
            verb="deletecollection",
            target=target,
            body=_delete_options(propagation, grace_period),
            params={name: value for name, value in selectors.items() if value},
            dry_run=dry_run,
        )
        await self._writer.delete(write)

    def subresource(self, obj: Resource, name: str) -> Subresource:
        """A subresource that has a kind of its own, such as `scale`, `token` or `eviction`."""
        return Subresource(self._reader, self._writer, _native(obj), name)

    async def follow(
        self,
        kind: type[T],
        on_change: Callable[[T], object],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
    ) -> None:
        """Watch a kind until cancelled, caching it meanwhile. Made for `Builder.source`.

        `on_change` gets each existing object, then the old and the new state of each change.
        Raises when the watch keeps failing, so that the caller can fetch new credentials.
        """
        await follow(self._cluster, kind, on_change, namespace, Selector.parse(labels), fields)

    @must_be_awaited
    async def logs(
        self,
        pod: Resource,
        *,
        container: str | None = None,
        follow: bool = False,
        previous: bool = False,
        tail: int | None = None,
        since: float | timedelta | None = None,
        timestamps: bool = False,
        on_line: Callable[[str], object] | None = None,
        max_bytes: int = MAX_BYTES,
        timeout: float | timedelta | None = None,
    ) -> str:
        """A container's log. If `pod` has a UID and was replaced, raises `NotFound`.

        Args:
            follow: Go on until the container ends.
            previous: Read the log of the container's run before its last restart.
            tail: Begin this many lines before the end.
            since: Begin this many seconds ago.
            timestamps: Begin each line with its time.
            on_line: Gets each line as it arrives, without its newline. The result is then empty.
            max_bytes: Having to hold more than this raises `TooLarge`.
            timeout: Seconds for the whole call, after which it raises `TimeoutError`.
        """
        access = PodAccess(self._cluster, _native(pod), "read the log of")
        options = {
            "container": container,
            "follow": follow,
            "previous": previous,
            "tail_lines": tail,
            "timestamps": timestamps,
        }
        return await logs(
            access, options, since=since, on_line=on_line, max_bytes=max_bytes, timeout=timeout
        )

    @must_be_awaited
    async def exec(
        self,
        pod: Resource,
        command: Sequence[str],
        *,
        container: str | None = None,
        stdin: str | bytes | None = None,
        check: bool = True,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
        max_bytes: int = MAX_BYTES,
        timeout: float | timedelta | None = None,
    ) -> ExecResult:
        """Run a command in a container, with no shell. It counts as a write.

        Raises `ConnectionFailed` if the exit code never came, and `NotFound` if `pod` has a UID
        and was replaced.

        Args:
            stdin: The command's whole input. Text is sent as UTF-8.
            check: Raise `ExecError` unless the exit code is 0.
            on_stdout: Gets each piece of stdout as it arrives, in place of the result.
            on_stderr: The same for stderr.
            max_bytes: More output than this in the result raises `TooLarge`.
            timeout: Seconds for the whole call, after which it raises `TimeoutError`. Kubernetes
                does not stop the command.
        """
        return await execute(
            PodAccess(self._cluster, _native(pod), "exec in"),
            command,
            container=container,
            stdin=stdin,
            check=check,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
            max_bytes=max_bytes,
            timeout=timeout,
        )

    def port_forward(
        self, pod: Resource, port: int
    ) -> AbstractAsyncContextManager[tuple[str, int]]:
        """For `async with`: a loopback host and port that lead to the Pod's. It counts as a write.

        A connection that fails, as to a closed port, is reset. If the block then raises, the
        cause is raised in place of that error.
        """
        access = PodAccess(self._cluster, _native(pod), f"forward to port {port} of")
        return port_forward(access, port)

    def api_client(self, *, websocket: bool = False) -> AbstractAsyncContextManager["ApiClient"]:
        """A kubernetes-asyncio `ApiClient` on the same, renewed credentials, for `async with`.

        Exec, attach and port-forward need `websocket`. The cache is not told of its writes.
        """
        check_lease = write_guard.get()

        def guard() -> None:
            if self.dry_run or plan_in_force():
                raise RuntimeError(
                    "an ApiClient may only read in a dry run: check client.dry_run first"
                )
            if check_lease:
                check_lease()

        return self._cluster.connection.api_client(websocket=websocket, before_send=guard)

    def _require_local(self, obj: Resource, owner: Resource | None, ownership: Ownership) -> None:
        """In a member, an owner reference must not lead to an object of another cluster."""
        if (
            owner
            and isinstance(ownership, ByReference)
            and identity.is_outside_member(owner, self._cluster)
        ):
            raise OwnershipError(
                f"{owner} is not in member {self._cluster.name}, whose garbage collector would "
                f"therefore delete the {obj.gvk.kind}; leave `owner` out, or pass "
                "ownership=ByAnnotations(...)"
            )

    async def _target(self, obj: Resource, subresource: str | None) -> Target:
        if subresource in ("scale", "token", "eviction", "binding"):
            raise ValueError(f'for the {subresource} of {obj}, use client.subresource(obj, "…")')
        return await self._cluster.target(obj.gvk, obj.key, subresource)


class Backend(NamedTuple):
    """What is behind a `Client`, for the library's own helpers."""

    cluster: Cluster
    reader: Reader
    writer: Writer


def backend_of(client: Client) -> Backend:
    return Backend(client._cluster, client._reader, client._writer)


def _native(obj: T) -> T:
    if isinstance(obj, Resource):
        return obj
    if isinstance(obj, type):
        name = obj.__name__
        raise TypeError(f"pass an object, not its class: {name}(metadata=ObjectMeta(name=...))")
    if (data := to_wire(obj)) is None:
        raise TypeError(
            f"expected a Resource, got {type(obj).__name__}; for a dict use Unstructured.from_dict"
        )
    return cast(T, Unstructured.from_dict(data))


def _like(obj: T, entry: Entry) -> T:
    # The write has landed, so a bound that the stored object breaks must not make it look failed.
    return entry.decode_tolerantly(type(obj))


def _version_of(obj: Resource) -> str:
    if not obj.metadata.resource_version:
        raise ValueError(
            f"{obj} has no resourceVersion: if_unchanged needs an object that was read"
        )
    return obj.metadata.resource_version


def _delete_options(propagation: Propagation, grace_period: int | None) -> dict[str, Any]:
    return {"propagationPolicy": propagation, "gracePeriodSeconds": grace_period}
