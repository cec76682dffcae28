"""The sandbox's stand-in for Gardener's resource manager."""

from controllers.providerlocal.managedresources import HEALTH_CONDITIONS, ManagedResource
from ctrlpy import Builder, Reconciler, Request, conditions, finalizers
from ctrlpy.api.core_v1 import Secret

FINALIZER = "resources.gardener.cloud/gardener-resource-manager"
"""That of the default class. Any other class is appended to it."""


class ResourceManagerStandIn(Reconciler[ManagedResource]):
    """Plays Gardener's resource manager: it marks ManagedResources healthy, but deploys nothing.

    Like the real one, it holds each ManagedResource and its Secrets with a finalizer, and releases
    the Secrets only after the ManagedResource has gone.
    """

    name = "sandbox-resource-manager"
    # The name depends on the object's class.
    finalizer = None
    # A pass goes over all Secrets of a namespace.
    concurrency = 1

    def setup(self, builder: Builder[ManagedResource]) -> None:
        builder.references(Secret, _secret_names)
        builder.needs(Secret, "patch")

    async def reconcile(self, resource: ManagedResource) -> None:
        await finalizers.hold(self.client, resource, _finalizer(resource))
        await self._hold_secrets(resource.namespace)
        for name in _secret_names(resource):
            if not await self.client.find(Secret, name, resource.namespace):
                message = f"the Secret {name} does not exist"
                conditions.mark_false(
                    resource, "ResourcesApplied", reason="CannotReadSecret", message=message
                )
                return
        resource.status.observed_generation = resource.metadata.generation
        for condition in HEALTH_CONDITIONS:
            conditions.mark_true(
                resource, condition, reason="StandIn", message="A sandbox deploys nothing"
            )

    async def finalize(self, resource: ManagedResource) -> None:
        finalizers.remove(resource, _finalizer(resource))

    async def missing(self, request: Request) -> None:
        await self._hold_secrets(request.namespace)

    async def _hold_secrets(self, namespace: str) -> None:
        resources = await self.client.list(ManagedResource, namespace=namespace)
        for secret in await self.client.list(Secret, namespace=namespace):
            wanted = {_finalizer(each) for each in resources if secret.name in _secret_names(each)}
            held = {name for name in secret.metadata.finalizers if name.startswith(FINALIZER)}
            for name in held - wanted:
                await finalizers.release(self.client, secret, name)
            for name in wanted:
                await finalizers.hold(self.client, secret, name)


def _finalizer(resource: ManagedResource) -> str:
    class_ = resource.spec.class_
    return f"{FINALIZER}-{class_}" if class_ and class_ != "resources" else FINALIZER


def _secret_names(resource: ManagedResource) -> list[str]:
    return [reference.name for reference in resource.spec.secret_refs if reference.name]
