"""Credentials that carry only the rights that an operator declares."""

import functools
import json
import secrets
from pathlib import Path

from ctrlpy import manifests
from ctrlpy.api.authentication_v1 import TokenRequest, TokenRequestSpec
from ctrlpy.client import Client
from ctrlpy.codegen.rbac import rbac_for
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Unstructured
from ctrlpy.testing import finalizer_rights
from ctrlpy.testing.waiting import eventually

_NAMESPACE = Unstructured.of("v1", "Namespace")


class ServiceAccountIdentity:
    """A kubeconfig that can be loaded at once, and whose token file `grant` fills in later."""

    def __init__(self, like: Path, directory: Path) -> None:
        self._name = f"operator-{secrets.token_hex(4)}"
        self._token_file = directory / f"{self._name}.token"
        self._token_file.write_text("none-yet")
        document = manifests.parse_yaml(like.read_text(), source=str(like))
        for entry in document["users"]:
            entry["user"] = {"tokenFile": str(self._token_file)}
        for cluster in (entry["cluster"] for entry in document["clusters"]):
            if authority := cluster.get("certificate-authority"):
                # The path is relative to the original, and the copy is in another folder.
                cluster["certificate-authority"] = str(like.absolute().parent / authority)
        self._created: list[Unstructured] = []
        self.kubeconfig = directory / f"{self._name}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(document))

    async def grant(self, admin: Client, spec: OperatorSpec, *, in_sandbox: bool) -> None:
        account, *grants = rbac_for(spec, name=self._name, namespace="default")
        # A namespace that is being deleted takes no Role.
        closed = {each.name for each in await admin.list(_NAMESPACE) if each.deleting}
        grants = [obj for obj in grants if obj.namespace not in closed]
        if in_sandbox:
            await finalizer_rights.enforce(admin)
            for role in (obj for obj in grants if "rules" in obj):
                role["rules"] += finalizer_rights.rules_by_kind(spec, role)
        for obj in (account, *grants):
            if obj.namespace and not await admin.find(_NAMESPACE, obj.namespace):
                namespace = _NAMESPACE.from_dict({"metadata": {"name": obj.namespace}})
                self._created.append(await admin.apply(namespace))
            self._created.append(await admin.create(obj))
        for role in (obj for obj in grants if "rules" in obj):
            await eventually(functools.partial(_in_force, admin, account, role))
        request = TokenRequest(spec=TokenRequestSpec(expiration_seconds=86400))
        issued = await admin.subresource(account, "token").create(request)
        self._token_file.write_text(issued.status.token)

    def self_contained(self) -> bytes:
        """After `grant`: the kubeconfig with the token in it, as a Secret would hold it."""
        document = json.loads(self.kubeconfig.read_text())
        for entry in document["users"]:
            entry["user"] = {"token": self._token_file.read_text()}
        return json.dumps(document).encode()

    async def revoke(self, admin: Client) -> None:
        """Delete all that `grant` made."""
        while self._created:
            await admin.delete(self._created.pop())


async def _in_force(admin: Client, account: Unstructured, role: Unstructured) -> bool:
    rule = role["rules"][0]
    resource, _, subresource = rule["resources"][0].partition("/")
    attributes = {
        "namespace": role.namespace,
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "name": next(iter(rule.get("resourceNames", ())), ""),
        "verb": rule["verbs"][0],
    }
    user = f"system:serviceaccount:{account.namespace}:{account.name}"
    review = Unstructured.of("authorization.k8s.io/v1", "SubjectAccessReview").from_dict(
        {"spec": {"user": user, "resourceAttributes": attributes}}
    )
    return bool((await admin.create(review))["status"]["allowed"])
