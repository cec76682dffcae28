"""Checks a webhook and collects what it declares, so that mistakes show before anything runs."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.builder import Declared
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.permissions import Permission
from ctrlpy.model import GroupVersionKind, MetadataOnly, Resource, Selector, SelectorError
from ctrlpy.model.annotations import signature_of
from ctrlpy.model.generics import type_arguments
from ctrlpy.model.selectors import requirements
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.webhook.hooks import (
    AdmissionWebhook,
    ConversionWebhook,
    MutatingWebhook,
    ValidatingWebhook,
    Webhook,
    WebhookBuilder,
)

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DNS_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_PATH = re.compile(rf"(/{DNS_NAME.pattern})+")
_METHODS: dict[type, str] = {
    MutatingWebhook: "mutate",
    ValidatingWebhook: "validate",
    ConversionWebhook: "convert",
}
_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")
_CHOICES = {
    "failure_policy": ("Fail", "Ignore"),
    "match_policy": ("Equivalent", "Exact"),
    "side_effects": ("None", "NoneOnDryRun"),
}
_WITH_OWN_KIND = {"scale", "eviction", "binding", "token", "exec", "attach", "portforward", "proxy"}


@dataclass(frozen=True, kw_only=True)
class DeclaredWebhook:
    """A webhook, with all that its class and its `setup` have declared."""

    hook: Webhook[Any]
    kinds: dict[GroupVersionKind, type[Resource]]
    cached: list[type[Resource]]
    permissions: list[Permission]


def declare(hook: Webhook[Any], cluster: Cluster) -> DeclaredWebhook:
    """Also gives the webhook its client and log, and adds its watches to the cache."""
    check(hook)
    watches: list[Watch] = []
    hook.client = Client(cluster, hook.name, watches)
    hook.log = get_logger(type(hook).__module__, webhook=hook.name)
    hook.setup(WebhookBuilder(declared := Declared()))
    permissions, cached = declared.permissions, []
    for trigger in declared.others:
        watches.append(cluster.cache.share(trigger.scope))
        for kind in trigger.kinds.values():
            cached.append(kind)
            verbs = ("get", "list", "watch")
            permissions.append(Permission.of(kind, verbs, namespace=trigger.scope.namespace))
    kinds = {kind.definition.gvk: kind for kind in kinds_of(hook)}
    return DeclaredWebhook(hook=hook, kinds=kinds, cached=cached, permissions=permissions)


def check(hook: Webhook[Any]) -> None:
    if fault := next(_faults(hook), None):
        raise SetupError(f"{type(hook).__name__}: {fault}")


def kinds_of(hook: Webhook[Any]) -> list[type[Resource]]:
    return type_arguments(type(hook), Webhook)


def path_of(hook: Webhook[Any]) -> str:
    return hook.path or f"/{hook.name}"


def _faults(hook: Webhook[Any]) -> Iterator[str]:
    bases = [base for base in _METHODS if isinstance(hook, base)]
    if len(bases) != 1:
        yield "subclass exactly one of MutatingWebhook, ValidatingWebhook and ConversionWebhook"
    base, method, kinds = bases[0], _METHODS[bases[0]], kinds_of(hook)
    if getattr(type(hook), method) is getattr(base, method):
        yield f"it needs an `async def {method}`"
    if not inspect.iscoroutinefunction(getattr(hook, method)):
        yield f"{method} must be declared with `async def`"
    try:
        signature_of(getattr(hook, method)).bind(None, None)
    except TypeError:
        yield f"write `async def {method}(self, obj, {'to' if method == 'convert' else 'request'})`"
    if inspect.iscoroutinefunction(hook.setup):
        yield "setup must be a plain `def`"
    if not all(hasattr(kind, "definition") for kind in kinds):
        yield f"it names no kind: subclass {base.__name__}[YourKind]"
    if any(issubclass(kind, MetadataOnly) for kind in kinds):
        yield "it gets whole objects: name the kind itself, not MetadataOnly"
    if not DNS_NAME.fullmatch(hook.name):
        yield f"the name {hook.name!r} must be lower-case letters, digits, '-' and '.'"
    if not _PATH.fullmatch(path_of(hook)):
        yield f"the path {hook.path!r} must be like /mutate/pods, in lower case"
    if isinstance(hook, AdmissionWebhook):
        yield from _admission_faults(hook)
    elif (
        len(kinds) < 2 or len({(k.definition.gvk.group, k.definition.gvk.kind) for k in kinds}) > 1
    ):
        yield "it needs several versions of one kind: ConversionWebhook[WidgetV2 | WidgetV1]"


def _admission_faults(hook: AdmissionWebhook[Any]) -> Iterator[str]:
    for name in ("operations", "subresources"):
        if isinstance(values := getattr(hook, name), str) or not values:
            yield f"{name} takes a list that is not empty: write [{values or ''!r}]"
    if not set(hook.operations) <= set(_OPERATIONS):
        yield f"operations must be from {', '.join(_OPERATIONS)}"
    if (own := sorted(_WITH_OWN_KIND.intersection(hook.subresources))) and not hook.subresource_of:
        yield f"{own[0]} has a kind of its own: name that kind, and its parent in `subresource_of`"
    for name, choices in _CHOICES.items():
        if getattr(hook, name) not in choices:
            yield f"{name} must be {choices[0]!r} or {choices[1]!r}"
    if not (isinstance(hook.timeout, int) and 1 <= hook.timeout <= 30):
        yield "timeout must be a whole number of seconds from 1 to 30"
    if not 400 <= hook.error_code <= 599:
        yield "error_code must be from 400 to 599"
    qualified = hook.qualified_name
    if qualified is not None and not (DNS_NAME.fullmatch(qualified) and qualified.count(".") > 1):
        yield f"qualified_name needs at least three parts, as in {hook.name}.example.com"
    for name in ("namespace_selector", "object_selector"):
        try:
            terms = requirements(Selector.parse(getattr(hook, name)))
        except SelectorError as error:
            yield f"{name}: {error}"
        if any(term.operator in ("Gt", "Lt") for term in terms):
            yield f"{name} cannot compare with < or >"
