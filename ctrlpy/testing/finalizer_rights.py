"""Checks the right to set `blockOwnerDeletion` in a sandbox, also for a kind that is seconds old.

OwnerReferencesPermissionEnforcement demands `update` on the owner's finalizers. It learns of new
kinds only every 30 s, and until then refuses whoever may not finalize everything. No test should
wait for that. So in a sandbox everyone may finalize everything, and an admission policy makes
the plugin's check for `least_privilege`.

A policy cannot turn a kind into a resource, so each generated
right over finalizers is granted once more under the name of its kind.
"""

import functools
from typing import Any

from ctrlpy.client import Client
from ctrlpy.codegen.rbac import permissions_of
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Unstructured
from ctrlpy.rest import Forbidden
from ctrlpy.testing.waiting import eventually

_NAME = "ctrlpy-block-owner-deletion"
_VERB = "block-deletion"
_ADMISSION = "admissionregistration.k8s.io/v1"

_VARIABLES = {
    "before": "oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([])",
    "refused": f"""object.metadata.?ownerReferences.orValue([]).filter(owner,
        owner.?blockOwnerDeletion.orValue(false)
        && !variables.before.exists(old,
            old.uid == owner.uid && old.?blockOwnerDeletion.orValue(false))
        && !authorizer.group(owner.apiVersion.contains('/') ? owner.apiVersion.split('/')[0] : '')
            .resource(owner.kind).namespace(request.?namespace.orValue('')).name(owner.name)
            .check('{_VERB}').allowed())""",
}
_IS_PROBE = f"request.?name.orValue('') == '{_NAME}'"
_IS_OPERATOR = (
    "request.userInfo.username.matches('^system:serviceaccount:default:operator-[0-9a-f]{8}$')"
)
_POLICY = {
    "matchConstraints": {
        "resourceRules": [
            {
                "apiGroups": ["*"],
                "apiVersions": ["*"],
                "resources": ["*"],
                "operations": ["CREATE", "UPDATE"],
            }
        ]
    },
    "matchConditions": [{"name": "ours", "expression": f"{_IS_OPERATOR} || {_IS_PROBE}"}],
    "variables": [{"name": name, "expression": text} for name, text in _VARIABLES.items()],
    "validations": [
        {"expression": f"!({_IS_PROBE})", "reason": "Forbidden"},
        {
            "expression": "size(variables.refused) == 0",
            "reason": "Forbidden",
            "message": "cannot set blockOwnerDeletion without the right to update "
            "the owner's finalizers",
        },
    ],
}


async def enforce(admin: Client) -> None:
    """Put the policy in force, unless it is already. Before Kubernetes 1.30 there are none."""
    policies = Unstructured.of(_ADMISSION, "ValidatingAdmissionPolicy")
    if not await admin.served(policies) or await _in_force(admin):
        return
    binding = {"policyName": _NAME, "validationActions": ["Deny"]}
    for suffix, spec in (("", _POLICY), ("Binding", binding)):
        kind = Unstructured.of(_ADMISSION, f"ValidatingAdmissionPolicy{suffix}")
        await admin.apply(kind.from_dict({"metadata": {"name": _NAME}, "spec": spec}))
    await eventually(functools.partial(_in_force, admin))


def rules_by_kind(spec: OperatorSpec, role: Unstructured) -> list[dict[str, Any]]:
    """The rules that tell the policy whose finalizers the generated `role` covers."""
    kinds = {(each.group, each.resource): each.kind for each in permissions_of(spec)}
    return [
        rule | {"resources": [kinds[rule["apiGroups"][0], resource]], "verbs": [_VERB]}
        for rule in role["rules"]
        for resource in rule["resources"]
        if resource.endswith("/finalizers") and "update" in rule["verbs"]
    ]


async def _in_force(admin: Client) -> bool:
    probe = Unstructured.of("v1", "PodTemplate").from_dict(
        {
            "metadata": {"name": _NAME, "namespace": "default"},
            "template": {"spec": {"containers": [{"name": "none", "image": "none"}]}},
        }
    )
    try:
        await admin.create(probe, dry_run=True)
    except Forbidden as error:
        return f"ValidatingAdmissionPolicy '{_NAME}'" in str(error)
    return False
