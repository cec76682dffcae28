"""A copy of the whole cluster, kept by a watch on every kind, and a log of its changes."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import anyio
import msgspec
from anyio.abc import TaskGroup

from ctrlpy.check.messages import Key
from ctrlpy.check.secrecy import Secrecy
from ctrlpy.check.states import Json, secret_data
from ctrlpy.model import GroupVersionKind
from ctrlpy.rest import ApiError, ApiResource, Connection

CRD = "CustomResourceDefinition"
_UNWATCHED = {"Event", "FlowSchema", "PriorityLevelConfiguration", "IPAddress", "ServiceCIDR"}


class Change(NamedTuple):
    """One event of a watch. None stands for absent."""

    key: Key
    old: Json | None
    new: Json | None


class Observer:
    """Start it before any CRD is installed. From then on it follows the CRDs that come and go."""

    def __init__(self, connection: Connection, tasks: TaskGroup, secrecy: Secrecy) -> None:
        self.objects: dict[Key, Json] = {}
        self.changes: list[Change] = []
        self.changed_at = time.monotonic()
        self.resources: dict[tuple[str, str], ApiResource] = {}
        """By group and kind. It keeps those whose CRD is gone."""
        self._connection, self._tasks, self._secrecy = connection, tasks, secrecy
        self._positions: dict[tuple[str, str], int] = {}
        """By group and plural, the latest version seen of each watched kind."""
        self._custom: dict[str, tuple[ApiResource, anyio.CancelScope]] = {}

    async def start(self) -> None:
        groups = (await self._get("/apis"))["groups"]
        for version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
            group, _, name = version.rpartition("/")
            for each in (await self._get(f"/apis/{version}" if group else "/api/v1"))["resources"]:
                if "watch" in each["verbs"] and each["kind"] not in _UNWATCHED:
                    gvk = GroupVersionKind(group, name, each["kind"])
                    self._follow(ApiResource(gvk, each["name"], each["namespaced"]))

    @property
    def listed(self) -> bool:
        return all(self._positions.values())

    def has_seen(self, resource: tuple[str, str], version: int) -> bool:
        return self._positions.get(resource, version) >= version

    def path_of(self, key: Key, subresource: str | None = None) -> str:
        return self.resources[key.group, key.kind].path(
            key.namespace or None, key.name, subresource
        )

    def of_kind(self, kind: str) -> Iterator[tuple[Key, Json]]:
        return iter([(key, obj) for key, obj in self.objects.items() if key.kind == kind])

    def _follow(self, resource: ApiResource) -> anyio.CancelScope:
        self.resources[resource.gvk.group, resource.gvk.kind] = resource
        self._positions[resource.gvk.group, resource.plural] = 0
        scope = anyio.CancelScope()
        self._tasks.start_soon(self._keep_watching, resource, scope)
        return scope

    async def _keep_watching(self, resource: ApiResource, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    await self._list_and_watch(resource)
                except ApiError:
                    await anyio.sleep(0.1)

    async def _list_and_watch(self, resource: ApiResource) -> None:
        listed = await self._get(resource.path())
        self._replace(resource, listed["items"])
        version, position = (
            listed["metadata"]["resourceVersion"],
            (resource.gvk.group, resource.plural),
        )
        self._positions[position] = int(version)
        async with self._connection.watch(
            resource.path(), action=f"watch {resource.plural}", params={"resourceVersion": version}
        ) as stream:
            async for lines in stream:
                for event in map(msgspec.json.decode, lines):
                    if event["type"] == "ERROR":
                        return
                    obj = event["object"]
                    if event["type"] != "BOOKMARK":
                        self._note(_key(resource, obj), None if event["type"] == "DELETED" else obj)
                    self._positions[position] = int(obj["metadata"]["resourceVersion"])

    def _replace(self, resource: ApiResource, items: list[Json]) -> None:
        listed = {_key(resource, obj): obj for obj in items}
        for key, _ in self.of_kind(resource.gvk.kind):
            if key.group == resource.gvk.group and key not in listed:
                self._note(key, None)
        for key, obj in listed.items():
            self._note(key, obj | {"apiVersion": resource.gvk.api_version, "kind": key.kind})

    def _note(self, key: Key, obj: Json | None) -> None:
        old = self.objects.pop(key, None)
        if obj:
            self.objects[key] = obj
        if old == obj or key.kind == "Lease":
            return
        self.changes.append(Change(key, old, obj))
        self.changed_at = time.monotonic()
        if obj and (key.group, key.kind) == ("", "Secret"):
            for value in secret_data(obj).values():
                self._secrecy.learn(value)
        if key.kind == CRD:
            self._follow_crd(key.name, _stored_resource(obj) if obj else None)

    def _follow_crd(self, name: str, resource: ApiResource | None) -> None:
        if name in self._custom and self._custom[name][0] != resource:
            former, scope = self._custom.pop(name)
            scope.cancel()
            self._replace(former, [])
            del self._positions[former.gvk.group, former.plural]
        if resource and name not in self._custom:
            self._custom[name] = resource, self._follow(resource)

    async def _get(self, path: str) -> Any:
        response = await self._connection.request("GET", path, action=f"get {path}")
        return msgspec.json.decode(response.body)


def _key(resource: ApiResource, obj: Json) -> Key:
    metadata = obj["metadata"]
    return Key(
        resource.gvk.kind, metadata.get("namespace", ""), metadata["name"], resource.gvk.group
    )


def _stored_resource(crd: Json) -> ApiResource | None:
    """The storage version can be read while the operator, and so its conversion, is down."""
    spec, conditions = crd["spec"], crd.get("status", {}).get("conditions") or ()
    served = sorted((v for v in spec["versions"] if v["served"]), key=lambda v: not v["storage"])
    if not (
        served and any((c["type"], c["status"]) == ("Established", "True") for c in conditions)
    ):
        return None
    gvk = GroupVersionKind(spec["group"], served[0]["name"], spec["names"]["kind"])
    return ApiResource(gvk, spec["names"]["plural"], spec["scope"] == "Namespaced")
