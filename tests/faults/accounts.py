"""ServiceAccounts whose rights a test can change."""

import json

from ctrlpy import Unstructured
from ctrlpy.api.authentication_v1 import TokenRequest, TokenRequestSpec
from ctrlpy.api.core_v1 import ServiceAccount
from tests.widgets import named

_RBAC = "rbac.authorization.k8s.io"
_VERBS = {"get", "list", "watch", "create", "update", "patch", "delete"}
_RESOURCES = ("gadgets", "gadgets/status", "configmaps", "events", "leases")


async def grant(client, namespace, **withheld):
    """Let the namespace's accounts do all but what is withheld, as in `configmaps="list"`."""
    rules = [
        {"apiGroups": ["*"], "resources": [each], "verbs": sorted(_VERBS - {withheld.get(each)})}
        for each in _RESOURCES
    ]
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": "operator"},
        "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{namespace}"}],
    }
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": "operator", "namespace": namespace}}
    await client.apply(Unstructured.from_dict(head | {"kind": "Role", "rules": rules}))
    await client.apply(Unstructured.from_dict(head | {"kind": "RoleBinding", **binding}))


async def token_of(client, name, namespace):
    account = await client.create(named(ServiceAccount, name, namespace))
    request = TokenRequest(spec=TokenRequestSpec(expiration_seconds=3600))
    return (await client.subresource(account, "token").create(request)).status.token


def kubeconfig_with(sandbox, token):
    document = json.loads(sandbox.kubectl("config", "view", "--raw", "--output=json"))
    document["users"][0]["user"] = {"token": token}
    return json.dumps(document)
