"""What is done once at the start. A task that fails is tried again, and never ends the process."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio

from controllers.providerlocal.names import EXTENSION, SHOOT_ROLE
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.worker.machines import MACHINE_KINDS
from ctrlpy import (
    AlreadyExists,
    ApiError,
    Client,
    Manager,
    ObjectMeta,
    Resource,
    Unstructured,
    ignore_not_found,
)
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Namespace, Node, Pod, Service, ServicePort, ServiceSpec

T = TypeVar("T")

_CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition", scope="Cluster")
_PROTECTED = {"gardener.cloud/deletion-protected": "true"}
_MACHINE_PODS = {"app": "machine", "machine-provider": "local"}
_NETWORK_LABELS = {
    "networking.gardener.cloud/to-runtime-apiserver": "allowed",
    "networking.resources.gardener.cloud/to-kube-apiserver-tcp-443": "allowed",
}
_PROBERS = {"app": "dependency-watchdog-prober"}
_KUBELET_PORT = 10250
_LONGEST_PAUSE = 60.0
_TRIGGER_PAUSES = (0, 1, 10)


def add_to(manager: Manager, options: ProviderLocalOptions) -> None:
    client = manager.client.with_field_manager(EXTENSION)
    add = partial(manager.add_runnable, max_backoff=_LONGEST_PAUSE)
    if options.worker_deploy_crds:
        add(partial(_for_each, MACHINE_KINDS, partial(_install_crd, client)), leader_only=False)
        names = [f"{kind.definition.plural}.{kind.definition.gvk.group}" for kind in MACHINE_KINDS]
        manager.needs(_CRD, "apply", names=names)

    add(partial(_trigger_webhooks, manager, client, Node, subresource="status"))
    add(partial(_trigger_webhooks, manager, client, Deployment, labels=_PROBERS))
    manager.needs(Node, "list")
    manager.needs(Node, "patch", subresource="status")
    manager.needs(Deployment, "list", "patch", namespace="*")

    # These give the machines of older releases what today's network policies rely on.
    add(partial(_label_machines, client))
    add(partial(_add_machine_services, manager, client))
    manager.needs(Pod, "list", "patch", namespace="*")
    manager.needs(Namespace, "list")
    manager.needs(Service, "get", "create")


async def _install_crd(client: Client, kind: type[Resource]) -> None:
    """A CRD that came from elsewhere has the fuller schema, so it only gets the label."""
    from ctrlpy.codegen import crd_for

    crd = crd_for(kind)
    crd.metadata.labels |= _PROTECTED
    existing = await client.live.find(_CRD, crd.name)
    if existing is None or _applied_by_us(existing):
        await client.apply(crd)
    else:
        await _label(client, existing, _PROTECTED)


async def _trigger_webhooks(
    manager: Manager,
    client: Client,
    kind: type[Resource],
    *,
    labels: dict[str, str] | None = None,
    subresource: str | None = None,
) -> None:
    """An empty patch passes through admission, so objects older than the webhooks get mutated."""
    await manager.webhooks.wait_registered()
    # An API server acts on a registration a moment after storing it, and does not say when.
    for pause in _TRIGGER_PAUSES:
        await anyio.sleep(pause)
        objects = await client.live.list(kind, labels=labels)
        await _for_each(objects, lambda obj: client.patch(obj, {}, subresource=subresource))


async def _label_machines(client: Client) -> None:
    pods = await client.live.list(Pod, labels=_MACHINE_PODS)
    await _for_each(pods, lambda pod: _label(client, pod, _NETWORK_LABELS))


async def _add_machine_services(manager: Manager, client: Client) -> None:
    port = ServicePort(port=_KUBELET_PORT, target_port=_KUBELET_PORT, protocol="TCP")
    spec = ServiceSpec(type="ClusterIP", cluster_ip="None", selector=_MACHINE_PODS, ports=[port])

    async def add(shoot: Namespace) -> None:
        listed = not manager.namespaces or shoot.name in manager.namespaces
        selected = manager.namespace_selector.matches(shoot.metadata.labels)
        if shoot.deleting or not (listed and selected):
            return
        if not await client.live.find(Service, "machines", shoot.name):
            metadata = ObjectMeta(name="machines", namespace=shoot.name)
            await client.create(Service(metadata=metadata, spec=spec))

    await _for_each(await client.live.list(Namespace, labels=SHOOT_ROLE), add)


async def _for_each(items: Iterable[T], write: Callable[[T], Awaitable[object]]) -> None:
    """One refused object must not hold up the others, so the first error is raised last."""
    errors = []
    for item in items:
        try:
            with ignore_not_found(), suppress(AlreadyExists):
                await write(item)
        except ApiError as error:
            errors.append(error)
    if errors:
        raise errors[0]


async def _label(client: Client, obj: Resource, labels: dict[str, str]) -> None:
    if not labels.items() <= obj.metadata.labels.items():
        await client.patch(obj, {"metadata": {"labels": labels}})


def _applied_by_us(obj: Resource) -> bool:
    entries = obj.metadata.managed_fields
    return any((each.manager, each.operation) == (EXTENSION, "Apply") for each in entries)
