"""The sandbox as the checker uses it: apply a step, delete, take the state, and start over."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any

import anyio
import msgspec

from ctrlpy.applyset import ordering
from ctrlpy.check.errors import CheckError
from ctrlpy.check.messages import Key
from ctrlpy.check.observer import CRD, Observer
from ctrlpy.check.states import WORKLOADS, Json, State, content_of, is_incidental
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.client.writer import MERGE_PATCH
from ctrlpy.model import Resource, Unstructured
from ctrlpy.rest import AlreadyExists, ApiError, Conflict, NotFound

_RESET_SECONDS = 60.0
_QUIET = 0.05
_WEBHOOK_CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


class Cluster:
    """It also plays the namespace controller, which would delay each deletion by seconds."""

    def __init__(self, client: Client, observer: Observer) -> None:
        self.observer = observer
        self.namespace = "default"
        """For the objects of a step that have none."""
        self.applied: dict[Key, str] = {}
        """The UIDs of what this run's steps have made."""
        self.edited: set[Key] = set()
        """What they have applied, but was there before them."""
        self._client = client
        self._backend = backend_of(client).cluster
        self._baseline: dict[Key, Json] = {}
        self._written: dict[tuple[str, str], int] = {}

    async def take_baseline(self) -> None:
        """What the cluster holds now is what each run starts from."""
        with anyio.move_on_after(_RESET_SECONDS):
            while not (self._is_furnished() and self._quiet_for(0.3)):  # noqa: ASYNC110
                await anyio.sleep(_QUIET)
        self._baseline, self.applied = dict(self.observer.objects), {}

    def _is_furnished(self) -> bool:
        """Whether the controller manager has begun its work."""
        return self.observer.listed and all(
            Key(kind, namespace.name, name) in self.observer.objects
            for namespace, _ in self.observer.of_kind("Namespace")
            for kind, name in (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))
        )

    async def apply(self, objects: Iterable[Unstructured]) -> None:
        """As `--apply` does in a sandbox, and so with any status that they have."""
        copies = [obj.model_copy(deep=True) for obj in objects]
        await ordering.apply_each(self._client, ordering.in_order(copies), self._apply_one)

    async def _apply_one(self, obj: Resource) -> Resource:
        resource = await self._backend.discovery.resolve(obj.gvk)
        obj.metadata.namespace = (obj.namespace or self.namespace) if resource.namespaced else ""
        obj.metadata.uid = ""  # A manifest may have been exported from another cluster.
        stored = await self._client.apply(obj)
        key = Key(obj.kind, obj.namespace, obj.name, obj.gvk.group)
        if key in self._baseline:
            self.edited.add(key)
        else:
            self.applied[key] = stored.metadata.uid
        if (
            (status := obj.to_dict().get("status"))
            and "status" in resource.subresources
            and obj.kind != CRD
        ):
            head = {"apiVersion": obj.api_version, "kind": obj.kind, "status": status}
            body = head | {"metadata": {"name": obj.name, "namespace": obj.namespace}}
            with contextlib.suppress(NotFound):
                stored = await self._client.apply(
                    Unstructured.from_dict(body), subresource="status"
                )
        self.expect((obj.gvk.group, resource.plural), int(stored.metadata.resource_version))
        return stored

    def expect(self, resource: tuple[str, str], version: int) -> None:
        """A write has made this version, so the observer is behind until it has seen that."""
        self._written[resource] = max(version, self._written.get(resource, 0))

    @property
    def observed(self) -> bool:
        seen = (self.observer.has_seen(*each) for each in self._written.items())
        return self.observer.listed and all(seen)

    async def delete(self, keys: Iterable[Key]) -> None:
        """Returns once the observer has seen each go, or begin to."""
        live = self.observer.objects
        uids = {key: live[key]["metadata"]["uid"] for key in keys if key in live}
        for key in uids:
            await self._send("DELETE", key, {"propagationPolicy": "Background"})
        with anyio.move_on_after(_RESET_SECONDS):
            while any(  # noqa: ASYNC110
                key in live and live[key]["metadata"]["uid"] == uid and not _is_ending(live[key])
                for key, uid in uids.items()
            ):
                await anyio.sleep(0.005)

    def state(self) -> State:
        """Of the objects that were there at first, only those that have changed."""
        state = State()
        for key, obj in self.observer.objects.items():
            if self.is_compared(key, obj):
                state.objects[key] = content_of(key, obj)
                state.generations[key] = obj["metadata"].get("generation", 0)
        return state

    def original(self, key: Key) -> Json | None:
        """The content of an object that was there at first."""
        return content_of(key, self._baseline[key]) if key in self._baseline else None

    def is_compared(self, key: Key, obj: Json) -> bool:
        if (original := self._baseline.get(key)) is obj or is_incidental(key, obj):
            return False
        if original:
            return key.kind != CRD and content_of(key, original) != content_of(key, obj)
        return not _serves_webhooks(obj)

    def awaits_collection(self) -> bool:
        """Whether the garbage collector has work. It finds a new kind only after half a minute."""
        objects = [obj["metadata"] for obj in self.observer.objects.values()]
        uids = {metadata["uid"] for metadata in objects}
        return any(
            "deletionTimestamp" not in metadata
            and (owners := metadata.get("ownerReferences"))
            and not any(owner["uid"] in uids for owner in owners)
            and ("namespace" in metadata or not any(map(self._is_namespaced, owners)))
            for metadata in objects
        )

    def _is_namespaced(self, owner: Json) -> bool:
        """The collector never deletes a cluster-scoped object for such an owner."""
        kind = owner["apiVersion"].rpartition("/")[0], owner["kind"]
        return kind not in self.observer.resources or self.observer.resources[kind].namespaced

    def has_workloads_in_motion(self) -> bool:
        for key, obj in self.observer.objects.items():
            if (key.group, key.kind) in WORKLOADS:
                status, wanted = obj.get("status", {}), obj["spec"].get("replicas", 0)
                counts = {status.get(name, 0) for name in ("replicas", "readyReplicas")}
                if counts != {wanted} or status.get("active", 0) != status.get("ready", 0):
                    return True
            elif key.kind == "Pod" and _is_ending(obj):
                return True
        return False

    async def empty_namespaces(self) -> None:
        """Take the next step in the deletion of each Namespace."""
        for key, namespace in self.observer.of_kind("Namespace"):
            if key.group or not _is_ending(namespace):
                continue
            inside = {k: obj for k, obj in self.observer.objects.items() if k.namespace == key.name}
            with contextlib.suppress(ApiError):
                for each in (k for k, obj in inside.items() if not _is_ending(obj)):
                    await self._send("DELETE", each, {"propagationPolicy": "Background"})
                if not inside and namespace["spec"].get("finalizers") and self._quiet_for(_QUIET):
                    await self._send("PUT", key, namespace | {"spec": {}}, "finalize")

    async def reset(self) -> None:
        """Go back to the baseline by force. No operator may be running."""
        deadline, reason = time.monotonic() + _RESET_SECONDS, ""
        while (strays := self._strays()) or not self._quiet_for(_QUIET):
            if time.monotonic() > deadline:
                what = reason or f"{', '.join(map(str, strays[:3])) or 'something'} keeps changing"
                raise CheckError(f"the sandbox cannot be emptied for the next run: {what}")
            for key in strays:
                try:
                    await self._put_back(key)
                except ApiError as error:
                    reason = str(error)
            await self.empty_namespaces()
            await anyio.sleep(0.02)
        self.applied.clear()
        self.edited.clear()
        self._written.clear()
        self.observer.changes.clear()

    def _strays(self) -> list[Key]:
        live, strays = self.observer.objects, []
        for key in {**self._baseline, **live}:
            if key not in self._baseline:
                # With the same certificate in every run, no CRD has to be told of a new one.
                kept = key.kind == "Secret" and _serves_webhooks(live[key])
                stray = not (kept or (key.kind == "APIService" and is_incidental(key, live[key])))
            elif key in live:
                stray = self.is_compared(key, live[key])
            else:
                stray = not is_incidental(key, self._baseline[key])
            strays += [key] * stray
        return sorted(strays, key=lambda key: key.kind not in _WEBHOOK_CONFIGURATIONS)

    async def _put_back(self, key: Key) -> None:
        live, original = self.observer.objects.get(key), self._baseline.get(key)
        if (
            live
            and original
            and live["metadata"]["uid"] == original["metadata"]["uid"]
            and not _is_ending(live)
        ):
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
            body = original | {"metadata": original["metadata"] | version}
            same_status = live.get("status") == original.get("status")
            await self._send("PUT", key, body, None if same_status else "status")
        elif live:
            if live["metadata"].get("finalizers") and key.kind != CRD:
                await self._send("PATCH", key, {"metadata": {"finalizers": None}})
            await self._send(
                "DELETE", key, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            )
        elif original:
            copy = Unstructured.from_dict(original)
            copy.metadata.uid = copy.metadata.resource_version = ""
            with contextlib.suppress(AlreadyExists):
                self._baseline[key] = (await self._client.create(copy)).to_dict()

    async def _send(self, method: str, key: Key, body: Any, subresource: str | None = None) -> None:
        with contextlib.suppress(NotFound, Conflict):
            await self._backend.connection.request(
                method,
                self.observer.path_of(key, subresource),
                action=f"{method.lower()} {key}",
                body=msgspec.json.encode(body),
                content_type=MERGE_PATCH if method == "PATCH" else "application/json",
                sensitive=key.kind == "Secret",
            )

    def _quiet_for(self, seconds: float) -> bool:
        return time.monotonic() - self.observer.changed_at >= seconds


def _is_ending(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def _serves_webhooks(obj: Json) -> bool:
    """Whether ctrlpy keeps it for the operator's webhooks, or to see that they are in force."""
    if obj["kind"] not in ("Secret", *_WEBHOOK_CONFIGURATIONS):
        return False
    managers = [each.get("manager", "") for each in obj["metadata"].get("managedFields", ())]
    return any(manager.endswith("-webhooks") for manager in managers)
