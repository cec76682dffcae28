"""What is done once at the start. A task that fails is tried again, and never ends the process."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterator

import anyio

from controllers.providerlocal.names import EXTENSION
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.worker.machines import MACHINE_KINDS
from ctrlpy import (
    AlreadyExists,
    ApiError,
    Client,
    Manager,
    NotFound,
    ObjectMeta,
    Resource,
    Selector,
    Unstructured,
    get_logger,
)
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Namespace, Node, Pod, Service, ServicePort, ServiceSpec

log = get_logger(__name__)

_CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition", scope="Cluster")
_PROTECTED = {"gardener.cloud/deletion-protected": "true"}
_MACHINE_PODS = {"app": "machine", "machine-provider": "local"}
_NETWORK_LABELS = {
    "networking.gardener.cloud/to-runtime-apiserver": "allowed",
    "networking.resources.gardener.cloud/to-kube-apiserver-tcp-443": "allowed",
}
_KUBELET_PORT = 10250
_LONGEST_PAUSE = 60.0
_TRIGGER_PAUSES = (0, 1, 10)

_Task = Callable[[Client, list[ApiError]], Awaitable[None]]


def add_to(manager: Manager, options: ProviderLocalOptions) -> None:
    client = manager.client.with_field_manager(EXTENSION)
    if options.worker_deploy_crds:
        install = functools.partial(_finish, "machine CRDs", _install_crds, client)
        manager.add_runnable(install, leader_only=False)
        names = [f"{kind.definition.plural}.{kind.definition.gvk.group}" for kind in MACHINE_KINDS]
        manager.needs(_CRD, "apply", names=names)

    async def trigger_when_registered() -> None:
        await manager.webhooks.wait_registered()
        # An API server acts on a registration a moment after storing it, and does not say when.
        for pause in _TRIGGER_PAUSES:
            await anyio.sleep(pause)
            await _finish("triggerer", _trigger_webhooks, client)

    manager.add_runnable(trigger_when_registered)
    manager.needs(Node, "list")
    manager.needs(Node, "patch", subresource="status")
    manager.needs(Deployment, "list", "patch", namespace="*")

    migrate = functools.partial(_migrate_machines, manager.namespaces, manager.namespace_selector)
    manager.add_runnable(functools.partial(_finish, "migration", migrate, client))
    manager.needs(Pod, "list", "patch", namespace="*")
    manager.needs(Namespace, "list")
    manager.needs(Service, "get", "create")


async def _install_crds(client: Client, errors: list[ApiError]) -> None:
    """A CRD that came from elsewhere has the fuller schema, so it only gets the label."""
    from ctrlpy.codegen import crd_for

    for crd in map(crd_for, MACHINE_KINDS):
        crd.metadata.labels |= _PROTECTED
        with _going_on(errors):
            existing = await client.live.find(_CRD, crd.name)
            if existing is None or _applied_by_us(existing):
                await client.apply(crd)
            else:
                await _label(client, existing, _PROTECTED)


async def _trigger_webhooks(client: Client, errors: list[ApiError]) -> None:
    """An empty patch passes through admission, so objects older than the webhooks get mutated."""
    for node in await client.live.list(Node):
        with _going_on(errors):
            await client.patch(node, {}, subresource="status")
    for prober in await client.live.list(Deployment, labels={"app": "dependency-watchdog-prober"}):
        with _going_on(errors):
            await client.patch(prober, {})


async def _migrate_machines(
    scope: Collection[str], selector: Selector, client: Client, errors: list[ApiError]
) -> None:
    """Gives the machines of older releases what today's network policies rely on."""
    for pod in await client.live.list(Pod, labels=_MACHINE_PODS):
        with _going_on(errors):
            await _label(client, pod, _NETWORK_LABELS)
    port = ServicePort(port=_KUBELET_PORT, target_port=_KUBELET_PORT, protocol="TCP")
    spec = ServiceSpec(type="ClusterIP", cluster_ip="None", selector=_MACHINE_PODS, ports=[port])
    for shoot in await client.live.list(Namespace, labels={"gardener.cloud/role": "shoot"}):
        watched = (not scope or shoot.name in scope) and selector.matches(shoot.metadata.labels)
        if shoot.deleting or not watched:
            continue
        with _going_on(errors):
            if not await client.live.find(Service, "machines", shoot.name):
                metadata = ObjectMeta(name="machines", namespace=shoot.name)
                await client.create(Service(metadata=metadata, spec=spec))


async def _finish(name: str, task: _Task, client: Client) -> None:
    pause = 1.0
    while True:
        errors: list[ApiError] = []
        try:
            await task(client, errors)
        except ApiError as error:
            errors.append(error)
        if not errors:
            return
        log.warning("a start-up task failed", task=name, error=errors[0], retry_in=pause)
        await anyio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


@contextlib.contextmanager
def _going_on(errors: list[ApiError]) -> Iterator[None]:
    """One refused object must not hold up the others."""
    try:
        yield
    except (NotFound, AlreadyExists):
        pass
    except ApiError as error:
        errors.append(error)


async def _label(client: Client, obj: Resource, labels: dict[str, str]) -> None:
    if not labels.items() <= obj.metadata.labels.items():
        await client.patch(obj, {"metadata": {"labels": labels}})


def _applied_by_us(obj: Resource) -> bool:
    entries = obj.metadata.managed_fields
    return any((each.manager, each.operation) == (EXTENSION, "Apply") for each in entries)
