"""Reading CRDs from a cluster."""

from collections.abc import Sequence

from ctrlpy.client import Client
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.model import MetadataOnly, Unstructured
from ctrlpy.rest import Config

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition", scope="Cluster")


async def fetch_crds(config: Config, names: Sequence[str]) -> list[Unstructured]:
    """Each name is that of a CRD or of an API group."""
    async with Client.connect(config) as client:
        installed = [crd.name for crd in await client.list(MetadataOnly.of(CRD))]
        chosen = set()
        for name in names:
            if not (found := [crd for crd in installed if name in (crd, crd.partition(".")[2])]):
                raise CodegenError(
                    f"{config.server} has no CRD or group of CRDs named {name}; "
                    "`kubectl get crds` lists them"
                )
            chosen.update(found)
        return [await client.get(CRD, name) for name in sorted(chosen)]
