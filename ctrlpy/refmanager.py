"""`RefManager`: adopt the orphans that a selector picks, and release what it no longer picks."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import anyio

from ctrlpy import owners
from ctrlpy.client import Client
from ctrlpy.client.sync import refuse_blocking
from ctrlpy.model import Labels, MetadataOnly, Resource, Selector, SelectorError, Unstructured
from ctrlpy.model.mergepatch import diff
from ctrlpy.owners import OwnershipError
from ctrlpy.ownership import ByAnnotations, ByReference, Ownership, erase_owner, record_owner
from ctrlpy.rest import ApiError, NotFound

__all__ = ["ClaimError", "RefManager"]

T = TypeVar("T", bound=Resource)


class ClaimError(ExceptionGroup[Exception]):
    """Some objects could not be adopted or released. All the others were dealt with."""

    claimed: list[Any]
    """What `claim` would have returned. It may lack objects, so create and delete nothing."""

    def __new__(cls, message: str, errors: Sequence[Exception], claimed: list[Any]) -> Self:
        group = super().__new__(cls, message, errors)
        group.claimed = claimed
        return group

    def __init__(self, message: str, errors: Sequence[Exception], claimed: list[Any]) -> None:
        super().__init__(message, errors)

    def __str__(self) -> str:
        return f"{self.message}: {'; '.join(dict.fromkeys(map(str, self.exceptions)))}"

    def derive(self, errors: Sequence[Exception], /) -> "ClaimError":  # type: ignore[override]
        """Keeps `claimed` when `except*` splits the group."""
        return ClaimError(self.message, errors, self.claimed)


class RefManager:
    """Claims objects for one owner. Make a new one in each pass.

    Before its first adoption it asks the server, once, whether the owner still exists. An object
    adopted for an owner that only the cache remembers would be deleted by the garbage collector.

    Args:
        owner: As the server returned it. Objects are looked for in its namespace, if it has one.
        selector: Picks the objects to claim. An empty one raises `SelectorError`.
    """

    def __init__(self, client: Client, owner: Resource, *, selector: Labels) -> None:
        refuse_blocking(client, "RefManager")
        if not owner.metadata.uid:
            raise ValueError(f"{owner} has no UID; use the object that the server returned")
        self._selector = Selector.parse(selector)
        if not self._selector:
            raise SelectorError(f"an empty selector would claim everything for {owner}")
        self._client = client
        self._owner = owner
        self._checking = anyio.Lock()
        self._checked = False
        self._obstacle: str | None = None

    async def claim(
        self,
        kind: type[T],
        *,
        ownership: Ownership = ByReference(),  # noqa: B008 - frozen
        where: Callable[[T], bool] | None = None,
    ) -> list[T]:
        """The owner's objects of this kind that match, as they are after any adoption.

        An object matches if the selector picks it and then `where` passes it. Orphans that match
        are adopted, and the owner's objects that do not are released, unless the owner is being
        deleted. Objects of other owners are left alone. Raises `ClaimError`.
        """
        claimed, errors = [], []
        for obj in await self._candidates(kind, ownership):
            try:
                if kept := await self._claim(obj, ownership, where):
                    claimed.append(kept)
            except (ApiError, OwnershipError) as error:
                if type(error) is not NotFound:
                    errors.append(error)
        if errors:
            message = f"cannot claim every {kind.definition.gvk.kind} for {self._owner}"
            raise ClaimError(message, errors, claimed)
        return claimed

    async def _candidates(self, kind: type[T], ownership: Ownership) -> list[T]:
        namespace = self._owner.namespace
        if not isinstance(ownership, ByReference):
            return await self._client.list(kind, namespace=namespace)
        # Nothing else in the namespace can need an action, so it need not be decoded.
        picked = await self._client.list(kind, namespace=namespace, labels=self._selector)
        owned = await self._client.list(kind, namespace=namespace, owner=self._owner)
        latest = {(obj.namespace, obj.name): obj for obj in (*picked, *owned)}
        return [latest[key] for key in sorted(latest)]

    async def _claim(
        self, obj: T, ownership: Ownership, where: Callable[[T], bool] | None
    ) -> T | None:
        owner = self._owner
        ours = ownership.is_owned_by(obj, owner)
        if not ours and (owner.deleting or obj.deleting or not ownership.is_orphan(obj, owner)):
            return None
        matches = self._selector.matches(obj.metadata.labels) and (where is None or where(obj))
        if owner.deleting:
            return obj if matches else None
        before = _marks(obj)
        if not matches:
            if ours:
                erase_owner(ownership, obj, owner)
                await self._save(obj, before)
            return None
        if isinstance(ownership, ByAnnotations):
            owners.remove(obj, owner)
        if not ownership.is_owned_by(obj, owner):
            record_owner(ownership, obj, owner)
        if _marks(obj) == before:
            return obj
        if obstacle := await self._obstacle_to_adoption():
            raise OwnershipError(f"cannot adopt {obj}: {obstacle}")
        return await self._save(obj, before)

    async def _save(self, obj: T, before: dict[str, Any]) -> T:
        patch = {"metadata": diff(before, _marks(obj))}
        return await self._client.patch(obj, patch, if_unchanged=True)

    async def _obstacle_to_adoption(self) -> str | None:
        async with self._checking:
            if not self._checked:
                self._obstacle = await self._check_owner()
                self._checked = True
        return self._obstacle

    async def _check_owner(self) -> str | None:
        owner = self._owner
        kind = MetadataOnly.of(Unstructured.of(owner.api_version, owner.kind))
        try:
            live = await self._client.live.find(kind, owner.name, owner.namespace)
        except ApiError as error:
            return f"cannot tell whether {owner} still exists: {error}"
        if live is None:
            return f"{owner} has been deleted"
        if live.metadata.uid != owner.metadata.uid:
            return f"{owner} has been deleted and created again"
        return f"{owner} is being deleted" if live.deleting else None


def _marks(obj: Resource) -> dict[str, Any]:
    return {
        "annotations": dict(obj.metadata.annotations),
        "ownerReferences": [ref.to_dict() for ref in obj.metadata.owner_references],
    }
