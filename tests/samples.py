"""The objects in examples/samples, stored as `--sandbox --apply` stores them."""

from pathlib import Path

from ctrlpy import manifests
from ctrlpy.applyset import apply_all
from ctrlpy.client.client import backend_of

SAMPLES = Path(__file__).parents[1] / "examples" / "samples"


async def apply_samples(client):
    objects = manifests.load(SAMPLES)
    await apply_all(client, objects, namespace="default")
    for obj in objects:
        resource = await backend_of(client).cluster.discovery.resolve(obj.gvk)
        if obj.get("status") and "status" in resource.subresources:
            await client.patch(obj, {"status": obj["status"]}, subresource="status")
