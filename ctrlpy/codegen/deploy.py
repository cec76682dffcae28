"""All objects that a cluster needs in order to run an operator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ctrlpy.codegen import extras
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.installation import Installation
from ctrlpy.codegen.needed_crds import defined_crds
from ctrlpy.codegen.objects import new_object
from ctrlpy.codegen.pod import pod_spec
from ctrlpy.codegen.rbac import rbac_for
from ctrlpy.codegen.scalars import Json
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Unstructured

if TYPE_CHECKING:
    from ctrlpy.webhook.runtime import WebhookRuntime

_BUILT_IN_ROLES = ("admin", "cluster-admin", "edit", "view")


def manifests_for(installation: Installation) -> list[Unstructured]:
    """In the order in which to apply them."""
    spec, name, namespace = installation.spec, installation.name, installation.namespace
    if name in _BUILT_IN_ROLES:
        raise CodegenError(f"the name {name} would replace a role of Kubernetes; choose another")
    if installation.replica_count > 1 and not spec.lease:
        raise CodegenError("without leader election, replicas would fight over the same objects")
    crds, objects = defined_crds(spec), []
    if installation.create_namespace:
        objects.append(new_object("v1", "Namespace", namespace))
        standard = "privileged" if spec.pod.host_network else "restricted"
        objects[0].metadata.labels["pod-security.kubernetes.io/enforce"] = standard
    objects += rbac_for(spec, name=name, namespace=namespace)
    objects += extras.user_roles(installation, crds) if installation.user_roles else ()
    objects.append(_deployment(installation))
    if installation.replica_count > 1:
        objects.append(disruption_budget(installation))
    objects += extras.metrics_objects(installation)
    objects += extras.certificate_objects(installation) if installation.cert_manager else ()
    if (webhooks := spec.webhooks) and webhooks.served:
        objects += _service(webhooks, namespace, installation.labels)
        objects += _configurations(webhooks, spec)
    for obj in objects:
        obj.metadata.labels |= installation.labels
    return [*crds, *objects]


def member_manifests(
    spec: OperatorSpec, *, name: str, namespace: str, create_namespace: bool
) -> list[Unstructured]:
    """What a member of the fleet needs. The home cluster may be one, so the names are others."""
    spec = spec.in_members()
    watched = {(g.group, g.kind) for d in spec.declarations for t in d.triggers for g in t.kinds}
    crds = [
        crd
        for crd in defined_crds(spec)
        if (crd["spec"]["group"], crd["spec"]["names"]["kind"]) in watched
    ]
    created = [new_object("v1", "Namespace", namespace)] if create_namespace else []
    return [*crds, *created, *rbac_for(spec, name=f"{name}-member", namespace=namespace)]


def disruption_budget(installation: Installation) -> Unstructured:
    spec = {
        "maxUnavailable": 1,
        "selector": {"matchLabels": installation.labels},
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    name, namespace = installation.name, installation.namespace
    budget = new_object("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)
    budget.metadata.labels |= installation.labels
    return budget


def _deployment(installation: Installation) -> Unstructured:
    spec: Json = {
        "replicas": installation.replica_count,
        "selector": {"matchLabels": installation.labels},
        "template": {"metadata": {"labels": installation.labels}, "spec": pod_spec(installation)},
    }
    if not installation.spec.lease:
        spec["strategy"] = {"type": "Recreate"}
    elif installation.spec.pod.host_network:
        # A new Pod can have a node's ports only once the old Pod has let go of them.
        rolling = {"maxSurge": 0, "maxUnavailable": 1}
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": rolling}
    return new_object("apps/v1", "Deployment", installation.name, installation.namespace, spec=spec)


def _service(webhooks: "WebhookRuntime", namespace: str, labels: Json) -> Iterator[Unstructured]:
    settings = webhooks.settings
    if settings.mode == "url":
        return
    if settings.namespace != namespace:
        raise CodegenError(
            f"the webhooks' Service in {settings.namespace} cannot reach Pods in {namespace}: "
            f"pass --install-namespace {settings.namespace}"
        )
    if "." in settings.service or not settings.service[0].isalpha():
        raise CodegenError(f"a Service cannot be named {settings.service}: pass --webhook-service")
    port = {"name": "webhooks", "port": settings.service_port, "targetPort": "webhooks"}
    spec = {"selector": labels, "ports": [port]}
    yield new_object("v1", "Service", settings.service, namespace, spec=spec)


def _configurations(webhooks: "WebhookRuntime", spec: OperatorSpec) -> Iterator[Unstructured]:
    """What the leader will register, less the CA bundle, to be deleted with the rest."""
    from ctrlpy.webhook.configuration import local_entry
    from ctrlpy.webhook.hooks import AdmissionWebhook
    from ctrlpy.webhook.registration import configuration_kind

    settings = webhooks.settings
    entries: dict[str, list[Json]] = {}
    for hook in webhooks.enabled:
        if isinstance(hook, AdmissionWebhook) and hook.register:
            entry = local_entry(hook, settings, None, namespaces=spec.namespaces, lease=spec.lease)
            entries.setdefault(configuration_kind(hook).__name__, []).append(entry)
    for kind, listed in sorted(entries.items()):
        obj = new_object("admissionregistration.k8s.io/v1", kind, settings.name, webhooks=listed)
        obj.metadata.labels |= settings.labels
        yield obj
