"""Which control planes a change concerns."""

from collections.abc import Awaitable, Callable, Iterator

from controllers.nestedcontrolplane.certificates import SUFFIXES
from controllers.nestedcontrolplane.clusters import CLUSTER_VERSIONS, cluster_name
from controllers.nestedcontrolplane.kinds import COMPONENT_KINDS, NestedControlPlane
from ctrlpy import Builder, Client, Request, Resource, predicates
from ctrlpy.api.core_v1 import Secret


def watch_inputs(
    builder: Builder, to_requests: Callable[[Resource], Awaitable[list[Request]]]
) -> None:
    """Watch Clusters and Secrets, and index the control planes for `planes_using`."""
    builder.index(NestedControlPlane, _inputs)
    # Optional, so that a control plane can still be deleted once Cluster API is uninstalled.
    builder.watches(
        CLUSTER_VERSIONS, to_requests, when=predicates.generation_changed, optional=True
    )
    # By name, since a Secret that the user supplies need have neither our label nor our owner.
    builder.watches(Secret, to_requests)
    builder.needs(Secret, "create", "update")


async def planes_using(client: Client, obj: Resource) -> list[NestedControlPlane]:
    return await client.list(
        NestedControlPlane,
        namespace=obj.namespace,
        index=(_inputs, (obj.kind, obj.name)),
        skip_undecodable=True,
    )


def _inputs(plane: NestedControlPlane) -> Iterator[tuple[str, str | None]]:
    for kind in COMPONENT_KINDS:
        yield kind.definition.gvk.kind, plane.component_name(kind)
    if cluster := cluster_name(plane):
        yield "Cluster", cluster
        yield from (("Secret", f"{cluster}-{suffix}") for suffix in SUFFIXES)
