"""The record of a set's members, in a ConfigMap.

It may list an object that was never applied, but never lacks one that was: a member is recorded
before it is applied, and struck only once it is gone or no longer ours.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from ctrlpy import owners
from ctrlpy.client import Client
from ctrlpy.model import DecodeError, Request, Resource, Unstructured

_CONFIG_MAP = Unstructured.of("v1", "ConfigMap")
_LABEL = "applyset.ctrlpy/inventory"
_KEY = "members"


@dataclass(frozen=True, kw_only=True)
class Member:
    """An object of a set. It is the same member in whichever API version it is applied."""

    group: str
    """The API group. The core group is the empty string."""
    version: str = field(compare=False)
    """The version in which it was last applied."""
    kind: str
    """Such as "ConfigMap"."""
    plural: str = field(compare=False)
    """The kind's name in URLs and RBAC rules, such as "configmaps"."""
    namespace: str
    """Empty for a cluster-scoped object."""
    name: str
    """The object's name."""

    def __str__(self) -> str:
        return f"{self.kind} {Request(self.name, self.namespace)}"


class Inventory:
    """Each write demands the version that was read, so that no rival's entry is lost."""

    def __init__(self, client: Client, key: Request) -> None:
        self.members: list[Member] = []
        self._client = client
        self._key = key
        self._stored: Unstructured | None = None

    async def read(self) -> None:
        stored = self._stored = await self._client.live.find(_CONFIG_MAP, *self._key)
        if stored is None:
            return
        if _LABEL not in stored.metadata.labels:
            raise owners.OwnershipError(
                f"{stored} exists and is not the inventory of an apply set: name the set otherwise"
            )
        try:
            lines = (stored.get("data") or {}).get(_KEY, "").splitlines()
            self.members = [msgspec.json.decode(line, type=Member) for line in lines if line]
        except msgspec.DecodeError as error:
            raise DecodeError(
                f"the inventory in {stored} cannot be read ({error}): repair it, or delete it "
                "and remove by hand any object that has left the set"
            ) from None

    async def write(self, members: Iterable[Member], owner: Resource | None) -> None:
        listed = list(members)
        lines = sorted(msgspec.json.encode(member).decode() + "\n" for member in listed)
        data = {_KEY: "".join(lines)}
        metadata = {**self._key._asdict(), "labels": {_LABEL: "true"}}
        wanted = _CONFIG_MAP.from_dict({"metadata": metadata, "data": data})
        if owner and owner.namespace in ("", self._key.namespace):
            owners.add(wanted, owner)
        references = wanted.metadata.owner_references
        if (stored := self._stored) is None:
            self._stored = await self._client.create(wanted)
        elif (stored.get("data") or {}).get(_KEY) != data[_KEY] or (
            stored.metadata.owner_references != references
        ):
            head = {"ownerReferences": [each.to_dict() for each in references] or None}
            patch = {"metadata": head, "data": data}
            self._stored = await self._client.patch(stored, patch, if_unchanged=True)
        self.members = listed

    async def delete(self) -> None:
        if self._stored:
            await self._client.delete(self._stored, if_unchanged=True)
