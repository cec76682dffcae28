"""Changing a CRD, and knowing when the API server has noticed."""

import asyncio
import secrets

from click.testing import CliRunner

from ctrlpy import Invalid, Unstructured
from ctrlpy.cli.commands import main
from ctrlpy.codegen import crd_for
from ctrlpy.codegen.fetching import CRD
from ctrlpy.testing import eventually


async def serve(client, *versions):
    """Each call adds a rule of its own to the schemas, whose message shows that it is in force."""
    crd, mark = crd_for(*versions), secrets.token_hex(4)
    for version in crd["spec"]["versions"]:
        rule = {"rule": "self.metadata.name != 'probe'", "message": mark}
        version["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [rule]
    if await client.find(CRD, crd.name):
        await client.patch(crd, {"spec": {"versions": crd["spec"]["versions"]}})
    else:
        await client.create(crd)
    gvk = next(each.definition.gvk for each in versions if each.definition.served)
    head = {"apiVersion": gvk.api_version, "kind": gvk.kind}
    probe = head | {"metadata": {"name": "probe", "namespace": "default"}}

    async def noticed():
        try:
            await client.apply(Unstructured.from_dict(probe), dry_run=True)
        except Invalid as refusal:
            return mark in str(refusal)
        return False

    await eventually(noticed)
    return crd.name


async def stored_versions(client, name):
    return (await client.get(CRD, name))["status"]["storedVersions"]


async def command(sandbox, *args):
    args = [*args, "--kubeconfig", str(sandbox.kubeconfig)]
    return await asyncio.to_thread(CliRunner().invoke, main, args, catch_exceptions=False)
