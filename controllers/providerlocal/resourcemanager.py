"""The sandbox's stand-in for Gardener's resource manager."""

from controllers.providerlocal.managedresources import HEALTH_CONDITIONS, ManagedResource
from ctrlpy import Reconciler, conditions


class ResourceManagerStandIn(Reconciler[ManagedResource]):
    """Plays Gardener's resource manager: it marks ManagedResources healthy, but deploys nothing."""

    name = "sandbox-resource-manager"

    async def reconcile(self, resource: ManagedResource) -> None:
        resource.status.observed_generation = resource.metadata.generation
        for condition in HEALTH_CONDITIONS:
            conditions.mark_true(
                resource, condition, reason="StandIn", message="A sandbox deploys nothing"
            )
