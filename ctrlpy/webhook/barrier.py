"""Waiting until a sandbox's API server acts on the registrations that it has stored.

It learns of them through watches, a moment after the write, and tells nobody. But a watch keeps
its order: once a later object of the same kind takes effect, so has every earlier one.
"""

import secrets
from typing import Any

import anyio

from ctrlpy.applyset import wait_until_served
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.model import Unstructured
from ctrlpy.rest import ApiError

_PATIENCE = 30.0


async def admission_in_force(admin: Client) -> None:
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        name = f"barrier{secrets.token_hex(6)}"
        rule = {"apiGroups": ["node.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE"]}
        marker = {
            "name": f"{name}.webhook.ctrlpy",
            "rules": [rule | {"resources": ["runtimeclasses"]}],
            "objectSelector": {"matchLabels": {name: ""}},
            # This cannot be evaluated, which refuses the request before any URL is called.
            "matchConditions": [{"name": name, "expression": f"object.{name} == 1"}],
            "clientConfig": {"url": backend_of(admin).cluster.connection.config.server},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        probe = _object("node.k8s.io/v1", "RuntimeClass", name, handler="none")
        probe.metadata.labels[name] = ""
        stored = await admin.create(
            _object("admissionregistration.k8s.io/v1", kind, name, webhooks=[marker])
        )
        try:
            with anyio.fail_after(_PATIENCE):
                while not await _refused(admin, probe):  # noqa: ASYNC110
                    await anyio.sleep(0.01)
        finally:
            await admin.delete(stored)


async def conversion_in_force(admin: Client) -> None:
    group = f"barrier{secrets.token_hex(6)}.webhook.ctrlpy"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "names": {"kind": "Barrier", "plural": "barriers"},
        "scope": "Cluster",
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = await admin.create(
        _object(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"barriers.{group}", spec=spec
        )
    )
    try:
        await wait_until_served(admin, crd)
    finally:
        await admin.delete(crd)


async def _refused(admin: Client, probe: Unstructured) -> bool:
    try:
        await admin.create(probe, dry_run=True)
    except ApiError as error:
        # An older server has no match conditions. It calls itself, and distrusts the certificate.
        signs = f"object.{probe.name}", f'failed calling webhook "{probe.name}.'
        if not any(sign in error.message for sign in signs):
            raise
        return True
    return False


def _object(api_version: str, kind: str, name: str, **fields: Any) -> Unstructured:
    head = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}
    return Unstructured.from_dict(head | fields)
