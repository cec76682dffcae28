"""ManagedResources: manifests in a Secret, which Gardener's resource manager deploys."""

from collections.abc import Iterable, Mapping

from controllers.providerlocal.contract import Waiting
from controllers.providerlocal.extensions import GardenerCondition
from ctrlpy import (
    Builder,
    Client,
    KeepUnknown,
    Model,
    ObjectMeta,
    Resource,
    conditions,
    manifests,
)
from ctrlpy.api.core_v1 import LocalObjectReference, Secret

HEALTH_CONDITIONS = ("ResourcesApplied", "ResourcesHealthy")

_PATIENCE = 120


@KeepUnknown()
class ManagedResourceSpec(Model):
    secret_refs: list[LocalObjectReference] = []
    class_: str | None = None
    """Which resource manager deploys it: "seed", or none for the shoot's."""
    force_overwrite_annotations: bool | None = None
    inject_labels: dict[str, str] = {}
    keep_objects: bool | None = None


@KeepUnknown()
class ManagedResourceStatus(Model):
    conditions: list[GardenerCondition] = []
    observed_generation: int | None = None


class ManagedResource(Resource, group="resources.gardener.cloud", version="v1alpha1"):
    """A set of manifests for Gardener's resource manager."""

    spec: ManagedResourceSpec = ManagedResourceSpec()
    status: ManagedResourceStatus = ManagedResourceStatus()


def declare(builder: Builder) -> None:
    """The rights that the functions here need."""
    builder.needs(ManagedResource, "apply", "delete")
    builder.needs(Secret, "apply", "delete")


def for_shoot(*, force_overwrite_annotations: bool | None = None) -> ManagedResourceSpec:
    return ManagedResourceSpec(
        keep_objects=False,
        inject_labels={"shoot.gardener.cloud/no-cleanup": "true"},
        force_overwrite_annotations=force_overwrite_annotations,
    )


async def apply(
    client: Client,
    name: str,
    namespace: str,
    files: Mapping[str, Iterable[Resource]],
    *,
    spec: ManagedResourceSpec | None = None,
    secret_name: str | None = None,
) -> ManagedResource:
    """`files` are the Secret's keys with their objects. The Secret has the same name by default."""
    secret = Secret(
        metadata=ObjectMeta(name=secret_name or name, namespace=namespace),
        data={key: manifests.dump(objects).encode() for key, objects in files.items()},
    )
    # The resource manager releases a Secret a moment after its ManagedResource has gone.
    if (await client.apply(secret)).deleting and not await client.find(
        ManagedResource, name, namespace
    ):
        raise Waiting(f"the old {secret} to go, to create it again", poll=1, patience=_PATIENCE)
    spec = spec.model_copy(deep=True) if spec else ManagedResourceSpec()
    spec.secret_refs = [LocalObjectReference(name=secret.name)]
    resource = await client.apply(ManagedResource(metadata=_meta(name, namespace), spec=spec))
    if resource.deleting:
        raise Waiting(f"the old {resource} to go, to create it again", patience=_PATIENCE)
    return resource


def require_healthy(resource: ManagedResource) -> None:
    observed = resource.status.observed_generation == resource.metadata.generation
    if not (observed and all(conditions.is_true(resource, each) for each in HEALTH_CONDITIONS)):
        raise Waiting(f"{resource} to become healthy", patience=_PATIENCE)


async def keep_objects(client: Client, name: str, namespace: str) -> None:
    """Make a later removal leave the deployed objects in place."""
    resource = await client.find(ManagedResource, name, namespace)
    if resource and not resource.spec.keep_objects:
        await client.patch(resource, {"spec": {"keepObjects": True}})


async def remove(
    client: Client, name: str, namespace: str, *, secret_name: str | None = None
) -> None:
    """Delete the ManagedResource and its Secret. Raises `Waiting` until the former is gone."""
    resource = await client.find(ManagedResource, name, namespace)
    if resource and not resource.deleting:
        await client.delete(resource)
    await client.delete(Secret(metadata=_meta(secret_name or name, namespace)))
    if resource and await client.find(ManagedResource, name, namespace):
        raise Waiting(f"{resource} to be deleted", patience=_PATIENCE)


def _meta(name: str, namespace: str) -> ObjectMeta:
    return ObjectMeta(name=name, namespace=namespace)
