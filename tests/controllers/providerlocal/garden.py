"""Plays Gardener in the provider-local scenarios."""

import contextlib
import secrets

from controllers.providerlocal import ProviderLocalPlugin
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.operations import ANNOTATION
from ctrlpy import ObjectMeta, manifests
from ctrlpy.api.core_v1 import Namespace, Secret
from ctrlpy.codegen.crds import crd_for
from ctrlpy.model import mergepatch
from ctrlpy.testing import eventually
from tests.controllers.flavours import flavoured_sandbox
from tests.discovery import wait_for_crds

SHOOT_LABELS = {
    "gardener.cloud/role": "shoot",
    "seed.gardener.cloud/provider": "local",
    "shoot.gardener.cloud/provider": "local",
}
IMAGE = {"name": "local", "versions": [{"version": "1.0.0", "image": "example.com/node:1"}]}
CLUSTER_SPEC = {
    "cloudProfile": {"spec": {"providerConfig": {"machineImages": [IMAGE]}}},
    "seed": {"spec": {"provider": {"zones": ["0"]}, "networks": {"nodes": "172.18.0.0/16"}}},
    "shoot": {"spec": {"kubernetes": {"version": "1.27.1"}}},
}


@contextlib.contextmanager
def seed(flavour, folder):
    """A sandbox with the CRDs and the namespace `garden`, but no gardenlet."""
    with flavoured_sandbox(flavour, "gardener/crds") as running:
        if flavour == "generated":
            crds = folder / "crds.yaml"
            crds.write_text(manifests.dump(map(crd_for, ProviderLocalPlugin.defines)))
            running.kubectl("create", f"--filename={crds}")
            wait_for_crds(running)
        running.kubectl("create", "namespace", "garden")
        yield running


async def create_shoot(client, *, cluster=True):
    """A labelled namespace with the Secrets of a gardenlet, and its Cluster. Returns the name."""
    name = f"shoot--foo--{secrets.token_hex(3)}"
    await client.create(Namespace(metadata=ObjectMeta(name=name, labels=SHOOT_LABELS)))
    await client.create(Secret(metadata=ObjectMeta(name="cloudprovider", namespace=name)))
    metadata = ObjectMeta(name="user-data", namespace=name)
    await client.create(Secret(metadata=metadata, data={"script": b"hello"}))
    if cluster:
        await set_cluster(client, name)
    return name


async def set_cluster(client, name, **changes):
    """Make the Cluster the default one with `changes` merged in, as in `shoot={"status": …}`."""
    spec = mergepatch.apply(CLUSTER_SPEC, changes)
    await client.apply(Cluster.from_dict({"metadata": {"name": name}, "spec": spec}))


async def annotate(client, obj, operation):
    await client.patch(obj, {"metadata": {"annotations": {ANNOTATION: operation}}})


async def reaches(client, obj, operation, state="Succeeded"):
    """The object, once it has that `lastOperation` and, on success, no annotation."""

    async def check():
        found = await client.get(type(obj), obj.name, obj.namespace)
        last = found.status.last_operation
        assert last and (last.type, last.state) == (operation, state), last
        assert state != "Succeeded" or ANNOTATION not in found.metadata.annotations
        return found

    return await eventually(check)


async def perform(client, obj, annotation):
    """Ask for "reconcile", "migrate" or "restore", and wait until it has succeeded."""
    await annotate(client, obj, annotation)
    return await reaches(client, obj, annotation.capitalize())


async def gone(client, obj):
    async def check():
        assert await client.find(type(obj), obj.name, obj.namespace) is None

    await eventually(check)
