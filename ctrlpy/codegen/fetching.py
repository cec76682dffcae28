"""Reading CRDs from a cluster."""

import re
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


async def fetch_counterparts(config: Config, crds: Sequence[Unstructured]) -> list[Unstructured]:
    """The cluster's CRDs that have the name of one of these, or its group and kind."""
    names = {crd.name for crd in crds}
    kinds = {(crd["spec"]["group"], crd["spec"]["names"]["kind"]) for crd in crds}
    async with Client.connect(config) as client:
        keys = await client.keys(CRD)
        groups = {group for group, _ in kinds}
        found = [await client.get(CRD, k.name) for k in keys if k.name.partition(".")[2] in groups]
    return [
        crd
        for crd in found
        if crd.name in names or (crd["spec"]["group"], crd["spec"]["names"]["kind"]) in kinds
    ]


async def crd_of_kind(client: Client, text: str) -> str:
    """The name of the CRD with this kind, plural, singular or short name, and perhaps `.group`."""
    word, _, group = text.lower().partition(".")
    # The CRD's own name needs no right to list.
    if re.fullmatch(r"[-\w]+\.[-.\w]+", text) and await client.find(CRD, text.lower()):
        return text.lower()
    found = []
    for crd in await client.list(CRD):
        names = crd["spec"]["names"]
        words = [names["kind"].lower(), names["plural"], names.get("singular")]
        if word in (*words, *names.get("shortNames", ())) and group in ("", crd["spec"]["group"]):
            found.append(crd.name)
    if not found:
        raise CodegenError(f"there is no custom kind {text!r}; `kubectl get crds` lists them")
    if len(found) > 1:
        raise CodegenError(f"{text} is ambiguous; write {' or '.join(found)}")
    return found[0]
