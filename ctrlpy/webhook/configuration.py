"""Webhooks as the API server is told of them, in wire form."""

import base64
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.model import Labels, Request, Resource, Selector
from ctrlpy.model.selectors import requirements
from ctrlpy.webhook.declaration import kinds_of, path_of
from ctrlpy.webhook.hooks import AdmissionWebhook, MutatingWebhook, Webhook
from ctrlpy.webhook.options import WebhookSettings
from ctrlpy.webhook.reviews import VERSIONS

Json = dict[str, Any]

_NEEDED_TO_RUN = {
    ("", "pods"),
    ("", "endpoints"),
    ("apps", "replicasets"),
    ("apps", "deployments"),
    ("discovery.k8s.io", "endpointslices"),
}


def client_config(
    hook: Webhook[Any], settings: WebhookSettings, bundle: bytes | None, *, remote: bool = False
) -> Json:
    """Another cluster's API server, which is `remote`, cannot resolve our Service by reference."""
    config: Json = {"url": settings.base_url + path_of(hook)}
    if settings.mode == "service" and not remote:
        service = {"name": settings.service, "namespace": settings.namespace}
        config = {"service": service | {"path": path_of(hook), "port": settings.service_port}}
    return config | ({"caBundle": base64.b64encode(bundle).decode()} if bundle else {})


def conversion(hook: Webhook[Any], settings: WebhookSettings, bundle: bytes | None) -> Json:
    """A CRD's `spec.conversion`."""
    config = client_config(hook, settings, bundle)
    webhook = {"clientConfig": config, "conversionReviewVersions": list(VERSIONS)}
    return {"strategy": "Webhook", "webhook": webhook}


def qualified_name(hook: AdmissionWebhook[Any], settings: WebhookSettings) -> str:
    return hook.qualified_name or f"{hook.name}.{settings.domain}"


def entry(
    hook: AdmissionWebhook[Any],
    settings: WebhookSettings,
    bundle: bytes | None,
    *,
    remote: bool = False,
) -> Json:
    """One item of a configuration's `webhooks`."""
    rules = [
        {
            "apiGroups": [kind.definition.gvk.group],
            "apiVersions": [kind.definition.gvk.version],
            "operations": list(hook.operations),
            "resources": [f"{kind.definition.plural}/{s}".rstrip("/") for s in hook.subresources],
            "scope": "*",
        }
        for kind in _targets(hook)
    ]
    body: Json = {
        "name": qualified_name(hook, settings),
        "clientConfig": client_config(hook, settings, bundle, remote=remote),
        "rules": rules,
        "admissionReviewVersions": list(VERSIONS),
        "failurePolicy": hook.failure_policy,
        "matchPolicy": hook.match_policy,
        "sideEffects": hook.side_effects,
        "timeoutSeconds": hook.timeout,
        "namespaceSelector": _selector(hook.namespace_selector),
        "objectSelector": _selector(hook.object_selector),
    }
    if isinstance(hook, MutatingWebhook):
        body["reinvocationPolicy"] = hook.reinvocation_policy
    return body


def local_entry(
    hook: AdmissionWebhook[Any],
    settings: WebhookSettings,
    bundle: bytes | None,
    *,
    namespaces: Namespaces,
    lease: Request | None,
) -> Json:
    """For the operator's own cluster: within its namespaces, and sparing what it needs to start."""
    body = entry(hook, settings, bundle)
    by_name = [("kubernetes.io/metadata.name", "In", namespaces.fixed)] if namespaces.fixed else []
    for key, operator, values in (*by_name, *requirements(namespaces.selector)):
        term = {"key": key, "operator": operator, **({"values": list(values)} if values else {})}
        body["namespaceSelector"].setdefault("matchExpressions", []).append(term)
    if spared := list(dict.fromkeys(_spared(hook, settings, lease))):
        expression = " && ".join(f"!({each})" for each in spared)
        body["matchConditions"] = [{"name": "let-the-operator-start", "expression": expression}]
    return body


def _spared(
    hook: AdmissionWebhook[Any], settings: WebhookSettings, lease: Request | None
) -> Iterator[str]:
    """CEL for the requests that must pass while the webhook is down, or it could never come up."""
    namespace = settings.namespace
    # With a selector, the author has said which workloads are meant.
    everywhere = not (hook.namespace_selector or hook.object_selector)
    blocks_own_pods = everywhere and hook.failure_policy == "Fail" and settings.mode != "url"
    for kind in _targets(hook):
        resource = kind.definition.gvk.group, kind.definition.plural
        if resource == ("", "secrets") and namespace and not settings.cert_dir:
            yield _matches(resource, namespace, [settings.ca_secret, settings.server_secret])
        elif resource == ("coordination.k8s.io", "leases") and lease:
            yield _matches(resource, lease.namespace, [lease.name])
        elif resource in _NEEDED_TO_RUN and namespace and blocks_own_pods:
            yield _matches(resource, namespace, [])


def _matches(resource: tuple[str, str], namespace: str, names: list[str]) -> str:
    terms = [
        f"request.resource.group == {json.dumps(resource[0])}",
        f"request.resource.resource == {json.dumps(resource[1])}",
        f"request.namespace == {json.dumps(namespace)}",
    ]
    if names:
        terms += ["has(request.name)", f"request.name in {json.dumps(names)}"]
    return " && ".join(terms)


def _targets(hook: AdmissionWebhook[Any]) -> Sequence[type[Resource]]:
    return hook.subresource_of or kinds_of(hook)


def _selector(labels: Labels | None) -> Json:
    selector: Json = {}
    for key, operator, values in requirements(Selector.parse(labels)):
        if operator == "In" and len(values) == 1 and key not in selector.get("matchLabels", ()):
            selector.setdefault("matchLabels", {})[key] = values[0]
        else:
            term: Json = {"key": key, "operator": operator}
            term |= {"values": list(values)} if values else {}
            selector.setdefault("matchExpressions", []).append(term)
    return selector
