"""A hub: copies a ConfigMap to the members that a Broadcast picks, and keeps the copies the same.

The members are the kubeconfig Secrets with the label example.com/member in the operator's
namespace. A copy has the name and the namespace of the original.
"""

import asyncio

import ctrlpy
from ctrlpy import (
    ApiError,
    Builder,
    ByAnnotations,
    Condition,
    LabelSelector,
    Model,
    ObjectMeta,
    OwnershipError,
    Reconciler,
    Request,
    Resource,
    RetryError,
    conditions,
)
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.fleet import Members, MemberSecrets

COPY = "example.com/copy"
# A member's garbage collector would delete a copy whose owner reference leads to another cluster.
OWNERSHIP = ByAnnotations(owner_key="example.com/owner", kind_key="example.com/owner-kind")


class BroadcastSpec(Model):
    config_map: str
    """The name of the ConfigMap to copy."""
    members: LabelSelector = LabelSelector()
    """The labels of the members that get a copy. Default: all members."""


class MemberStatus(Model):
    name: str
    synced: bool
    message: str | None = None


class BroadcastStatus(Model):
    observed_generation: int | None = None
    members: list[MemberStatus] = []
    conditions: list[Condition] = []


class Broadcast(Resource, group="example.com", version="v1"):
    spec: BroadcastSpec
    status: BroadcastStatus = BroadcastStatus()


def owner_of(_member: str, copy: ConfigMap) -> list[Request]:
    name = copy.metadata.annotations.get(OWNERSHIP.owner_key, "").rpartition("/")[2]
    return [Request(name, copy.namespace)] if name else []


class BroadcastReconciler(Reconciler[Broadcast]):
    finalizer = "example.com/copies"

    def setup(self, builder: Builder[Broadcast]) -> None:
        builder.references(ConfigMap, lambda broadcast: [broadcast.spec.config_map])
        builder.backoff(first=1)
        self.members = Members(self, builder)
        self.members.watches(ConfigMap, owner_of, labels=COPY)
        self.members.needs(ConfigMap, "apply", "delete")

    async def reconcile(self, broadcast: Broadcast) -> None:
        original = await self.client.find(ConfigMap, broadcast.spec.config_map, broadcast.namespace)
        if original is None:
            message = f"there is no ConfigMap {broadcast.spec.config_map}"
            conditions.mark_false(broadcast, "Ready", reason="NoConfigMap", message=message)
            return
        picked = self.members.names(labels=broadcast.spec.members)
        await self.bring_into_line(broadcast, dict.fromkeys(picked, original))
        conditions.mark_true(broadcast, "Ready", reason="Copied", message=", ".join(picked))

    async def finalize(self, broadcast: Broadcast) -> None:
        await self.bring_into_line(broadcast, {})

    async def bring_into_line(self, broadcast: Broadcast, wanted: dict[str, ConfigMap]) -> None:
        """Also visits the members that had a copy. One that has left the fleet keeps its own."""
        earlier = {each.name for each in broadcast.status.members}
        names = sorted(wanted.keys() | earlier.intersection(self.members.names()))
        # All at once, so that a slow member keeps no other waiting.
        visits = await asyncio.gather(*(self.visit(broadcast, n, wanted.get(n)) for n in names))
        broadcast.status.members = [v for v in visits if v.name in wanted or not v.synced]
        if problems := "; ".join(each.message for each in visits if each.message):
            conditions.mark_false(broadcast, "Ready", reason="MemberFailed", message=problems)
            raise RetryError(problems)

    async def visit(
        self, broadcast: Broadcast, name: str, original: ConfigMap | None
    ) -> MemberStatus:
        try:
            member = self.members.client(name)
            if original:
                metadata = ObjectMeta(name=original.name, labels={COPY: "true"})
                copy = ConfigMap(
                    metadata=metadata, data=original.data, binary_data=original.binary_data
                )
                await member.apply(copy, owner=broadcast, ownership=OWNERSHIP)
            for found in await member.list(ConfigMap, namespace=broadcast.namespace, labels=COPY):
                stale = original is None or found.name != original.name
                if stale and OWNERSHIP.is_owned_by(found, broadcast):
                    await member.delete(found)
        except ApiError as error:
            return MemberStatus(name=name, synced=False, message=str(error))
        except OwnershipError as error:
            return MemberStatus(name=name, synced=False, message=f"member {name}: {error}")
        return MemberStatus(name=name, synced=True)


if __name__ == "__main__":
    ctrlpy.main(BroadcastReconciler(), members=MemberSecrets("example.com/member"))
