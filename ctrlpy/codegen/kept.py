"""The names in an earlier output, which the next one keeps so that an upgrade renames nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctrlpy.codegen.installation import LEASE_VARIABLE, WEBHOOK_VARIABLE
from ctrlpy.model import Unstructured


@dataclass(frozen=True, kw_only=True)
class KeptNames:
    """None for a name that the output does not show."""

    deployment: str | None = None
    lease: str | None = None
    webhooks: str | None = None
    explicit: bool = False
    """False if the Pod was left to name things after the operator's first part."""


def names_in(objects: Sequence[Unstructured]) -> KeptNames:
    deployment = next((obj for obj in objects if obj.kind == "Deployment"), None)
    if deployment is None:
        return _in_crds(objects)
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    variables = {each["name"]: each.get("value") for each in container.get("env", ())}
    if variables.keys() & {LEASE_VARIABLE, WEBHOOK_VARIABLE}:
        lease, webhooks = variables.get(LEASE_VARIABLE), variables.get(WEBHOOK_VARIABLE)
        return KeptNames(deployment=deployment.name, lease=lease, webhooks=webhooks, explicit=True)
    # The first release wrote no variables, so its names are read from the other objects.
    secrets = _granted(objects, "secrets", "-webhook-ca")
    webhook_names = [
        *(obj.name for obj in objects if obj.kind.endswith("WebhookConfiguration")),
        *(name.removesuffix("-webhook-ca") for name in secrets),
    ]
    return KeptNames(
        deployment=deployment.name,
        lease=next(_granted(objects, "leases", "-leader-election"), None),
        webhooks=next(iter(webhook_names), None),
    )


def _granted(objects: Sequence[Unstructured], resource: str, suffix: str) -> Iterator[str]:
    for rule in (rule for obj in objects if obj.kind == "Role" for rule in obj["rules"]):
        if resource in rule["resources"]:
            yield from (name for name in rule.get("resourceNames", ()) if name.endswith(suffix))


def _in_crds(crds: Sequence[Unstructured]) -> KeptNames:
    for crd in crds:
        webhook = crd.get("spec", {}).get("conversion", {}).get("webhook", {})
        if service := webhook.get("clientConfig", {}).get("service"):
            name, _, suffix = service["namespace"].rpartition("-")
            deployment = name if suffix == "system" else None
            return KeptNames(deployment=deployment, webhooks=service["name"])
    return KeptNames()
