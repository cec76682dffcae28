"""`ApplySet`: install a bundle of objects and keep it so."""

from collections.abc import Iterable, Sequence

from ctrlpy import owners
from ctrlpy.applyset import ordering
from ctrlpy.applyset.inventory import Inventory, Member
from ctrlpy.applyset.pruning import MARK, belongs, prune, refusal
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.client.sync import refuse_blocking
from ctrlpy.model import MetadataOnly, Request, Resource, Unstructured
from ctrlpy.rest import ApiResource, KindNotServed, Unavailable


class ApplySet:
    """A set of objects whose members are recorded in the ConfigMap `namespace/name`.

    All state is in the cluster, so one may be made for each pass.

    Args:
        namespace: Also the default for objects that need one. It may be a member itself.
        owner: Becomes the controller of every member.
        adopt: Take over objects that exist already, as `Client.apply` does. Without it, one
            raises `OwnershipError`.
        prune_crds: Delete a CRD that leaves the set, and so every object of its kind.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        *,
        namespace: str,
        owner: Resource | None = None,
        adopt: bool = False,
        prune_crds: bool = False,
    ) -> None:
        refuse_blocking(client, "ApplySet")
        if not (name and namespace):
            raise ValueError("an apply set needs a name and a namespace, for its inventory")
        self._client = client
        self._key = Request(name, namespace)
        self._mark = str(self._key)
        self._owner = owner
        self._adopt = adopt
        self._prune_crds = prune_crds

    async def apply(self, objects: Iterable[Resource]) -> None:
        """Apply all of `objects`, then delete the members that are not among them.

        The first failure ends it, with nothing deleted. `PruneError` means that all was applied.
        """
        ordered = [self._marked(obj) for obj in ordering.in_order(objects)]
        if not ordered:
            raise ValueError(f"apply set {self._key}: no objects; to remove them all, use delete()")
        inventory = await self._inventory()
        wanted, unknown = await self._identify(ordered)
        uids = await self._install(inventory, wanted)
        if unknown:
            # What was just applied may bring these kinds, if only for a later call.
            late: dict[Member, Resource] = {}
            for obj in unknown:
                resource = await backend_of(self._client).cluster.discovery.resolve(obj.gvk)
                self._enrol(late, obj, resource)
            uids |= await self._install(inventory, late)
            wanted |= late
        await self._prune(inventory, keep=list(wanted), uids=uids)

    async def members(self) -> list[Member]:
        """What the inventory lists: the set, and whatever is still to be pruned."""
        return (await self._inventory()).members

    async def delete(self) -> None:
        """Prune every member, then delete the inventory."""
        inventory = await self._inventory()
        if inventory.members:
            await self._prune(inventory, keep=[], uids=set())
        await inventory.delete()

    async def _inventory(self) -> Inventory:
        inventory = Inventory(self._client, self._key)
        await inventory.read()
        return inventory

    def _marked(self, obj: Resource) -> Resource:
        if not obj.name:
            raise ValueError(f"apply set {self._key}: a {obj.kind} has no name")
        obj = obj.model_copy(deep=True)
        obj.metadata.uid = ""  # A manifest may have been exported from another cluster.
        obj.metadata.annotations[MARK] = self._mark
        return obj

    async def _identify(
        self, ordered: Sequence[Resource]
    ) -> tuple[dict[Member, Resource], list[Resource]]:
        """The objects by member, and those whose kind neither the server nor the set knows."""
        crds = [obj.to_dict() for obj in ordered if ordering.group_kind(obj) == ordering.CRD]
        coming = {resource.gvk: resource for crd in crds for resource in ordering.defined_by(crd)}
        discovery = backend_of(self._client).cluster.discovery
        wanted: dict[Member, Resource] = {}
        unknown = []
        for obj in ordered:
            try:
                self._enrol(wanted, obj, coming.get(obj.gvk) or await discovery.resolve(obj.gvk))
            except KindNotServed:
                unknown.append(obj)
            except Unavailable as error:
                # An aggregated API that is down may be one that this very set would repair.
                if error.code != 503:
                    raise
                unknown.append(obj)
        return wanted, unknown

    def _enrol(self, wanted: dict[Member, Resource], obj: Resource, resource: ApiResource) -> None:
        namespace = (obj.namespace or self._key.namespace) if resource.namespaced else ""
        obj.metadata.namespace = namespace
        member = Member(
            **obj.gvk._asdict(), plural=resource.plural, namespace=namespace, name=obj.name
        )
        if member in wanted:
            raise ValueError(f"apply set {self._key}: {member} is given twice; remove one")
        if (ordering.group_kind(obj), obj.key) == (("", "ConfigMap"), self._key):
            raise ValueError(f"apply set {self._key}: {member} has the name of its inventory")
        if self._owner:
            owners.set_controller(obj, self._owner)
        wanted[member] = obj

    async def _install(self, inventory: Inventory, wanted: dict[Member, Resource]) -> set[str]:
        """Record, then apply. Returns the UIDs."""
        uids = set()

        async def apply(obj: Resource) -> Resource:
            stored = await self._apply_one(obj)
            uids.add(stored.metadata.uid)
            return stored

        if not self._adopt:
            for member in wanted.keys() - set(inventory.members):
                await self._refuse_if_foreign(wanted[member])
        # The inventory may lie in one of the Namespaces. They are never pruned, so can go first.
        spaces = [o for o in wanted.values() if ordering.group_kind(o) == ordering.NAMESPACE]
        await ordering.apply_each(self._client, spaces, apply)
        former = [member for member in inventory.members if member not in wanted]
        await inventory.write([*wanted, *former], self._owner)
        await ordering.apply_each(self._client, list(wanted.values())[len(spaces) :], apply)
        return uids

    async def _apply_one(self, obj: Resource) -> Resource:
        try:
            return await self._client.apply(obj, owner=self._owner, adopt=self._adopt)
        except owners.OwnershipError:
            live = await self._find(obj)
            if live and not belongs(live, self._mark, self._owner):
                raise
        # It was orphaned, or its owner was made again. `obj` has the reference that it needs.
        return await self._client.apply(obj)

    async def _refuse_if_foreign(self, obj: Resource) -> None:
        live = await self._find(obj)
        if live and live.metadata.annotations.get(MARK) != self._mark:
            raise owners.OwnershipError(
                f"apply set {self._key}: {obj} exists and is not a member; "
                "delete it, or make the set with adopt=True"
            )

    async def _find(self, obj: Resource) -> Resource | None:
        kind = MetadataOnly.of(Unstructured.of(obj.api_version, obj.kind))
        try:
            return await self._client.live.find(kind, obj.name, obj.namespace)
        except KindNotServed:
            return None

    async def _prune(self, inventory: Inventory, *, keep: list[Member], uids: set[str]) -> None:
        failures = await prune(
            self._client,
            set(inventory.members) - set(keep),
            mark=self._mark,
            owner=self._owner,
            crds=self._prune_crds,
            spare=uids,
        )
        await inventory.write([*keep, *failures], self._owner)
        if failures:
            raise refusal(failures)
