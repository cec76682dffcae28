"""All objects that a cluster needs in order to run an operator."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.needs import defined_crds
from ctrlpy.codegen.pod import pod_spec
from ctrlpy.codegen.rbac import rbac_for
from ctrlpy.codegen.scalars import Json
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Unstructured

if TYPE_CHECKING:
    from ctrlpy.webhook.runtime import WebhookRuntime

_NAME_LABEL = "app.kubernetes.io/name"
_BUILT_IN_ROLES = ("admin", "cluster-admin", "edit", "view")


def manifests_for(
    spec: OperatorSpec,
    *,
    name: str,
    image: str,
    args: Sequence[str] = (),
    replicas: int | None = None,
    create_namespace: bool = True,
) -> list[Unstructured]:
    """In the order in which to apply them. The spec's config must be that of the Pod."""
    if name in _BUILT_IN_ROLES:
        raise CodegenError(f"the name {name} would replace a role of Kubernetes; choose another")
    replicas = replicas or (2 if spec.lease else 1)
    if replicas > 1 and not spec.lease:
        raise CodegenError("without leader election, replicas would fight over the same objects")
    namespace, labels = spec.config.namespace, {_NAME_LABEL: name}
    objects = []
    if create_namespace:
        objects.append(_object("v1", "Namespace", namespace))
        objects[0].metadata.labels["pod-security.kubernetes.io/enforce"] = "restricted"
    objects += rbac_for(spec, name=name, namespace=namespace)
    deployment = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": pod_spec(spec, name=name, labels=labels, image=image, args=args),
        },
    } | ({} if spec.lease else {"strategy": {"type": "Recreate"}})
    objects.append(_object("apps/v1", "Deployment", name, namespace, spec=deployment))
    if replicas > 1:
        budget = {
            "maxUnavailable": 1,
            "selector": {"matchLabels": labels},
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }
        objects.append(_object("policy/v1", "PodDisruptionBudget", name, namespace, spec=budget))
    if (webhooks := spec.webhooks) and webhooks.served:
        objects += _service(webhooks, namespace, labels)
        objects += _configurations(webhooks, spec)
    for obj in objects:
        obj.metadata.labels |= labels
    return [*defined_crds(spec), *objects]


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
    spec: Json = {"selector": labels, "ports": [port]}
    if webhooks.conversions:
        # A Pod is ready once it has listed its kinds, and listing may need the conversion.
        spec["publishNotReadyAddresses"] = True
    yield _object("v1", "Service", settings.service, namespace, spec=spec)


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
        obj = _object("admissionregistration.k8s.io/v1", kind, settings.name, webhooks=listed)
        obj.metadata.labels |= settings.labels
        yield obj


def _object(
    api_version: str, kind: str, name: str, namespace: str = "", **content: Any
) -> Unstructured:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    head = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    return Unstructured.from_dict(head | content)
