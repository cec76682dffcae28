"""Restarting the pods whose config has changed, since Antrea reads it only when it starts.

Each workload is annotated with what its pods were started with. The annotation is in place before
the ConfigMap changes, and moves only after the pods are deleted, so no crash loses a restart.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from controllers.antreainstall.config import AGENT_KEY, CNI_KEY, CONTROLLER_KEY
from controllers.antreainstall.models import AGENT, CONFIG_MAP, CONTROLLER, NAMESPACE
from controllers.antreainstall.rendering import image_of
from controllers.antreainstall.rollout import find_workloads
from ctrlpy import Client, Resource, manifests
from ctrlpy.api.core_v1 import ConfigMap, Pod

ANNOTATION = "antreainstall.ctrlpy/started-with"

_READS = {AGENT: (AGENT_KEY, CNI_KEY), CONTROLLER: (CONTROLLER_KEY,)}


class Started(NamedTuple):
    """What a workload's pods run with."""

    config: str
    """A digest of the parsed configs that they read."""
    image: str

    @classmethod
    def of(cls, workload: Resource, files: Mapping[str, str]) -> Self:
        values = [_parsed(files.get(key, "")) for key in _READS[workload.name]]
        digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
        return cls(digest[:32], image_of(workload))

    @classmethod
    def noted_on(cls, workload: Resource) -> Self | None:
        config, _, image = workload.metadata.annotations.get(ANNOTATION, "").partition(" ")
        return cls(config, image) if image else None


def needs_restart(before: Started | None, after: Started) -> bool:
    """A new image needs none: its rollout replaces the pods."""
    return before is not None and before.image == after.image and before.config != after.config


async def recover(client: Client) -> None:
    """Annotate the workloads that someone else installed, from the ConfigMap as it still is."""
    workloads = await find_workloads(client)
    unnoted = [each for each in workloads.values() if each and not Started.noted_on(each)]
    if not (unnoted and workloads[CONTROLLER]):
        return
    labelled = await client.list(ConfigMap, namespace=NAMESPACE, labels={"app": "antrea"})
    # The list is sorted, so the exact name comes first.
    if found := next((each for each in labelled if each.name.startswith(CONFIG_MAP)), None):
        for workload in unnoted:
            await _note(client, workload, Started.of(workload, found.data))


async def restart_outdated(
    client: Client, rendered: Mapping[str, Resource], files: Mapping[str, str]
) -> list[str]:
    """Returns the names of the workloads whose pods were deleted."""
    restarted = []
    for name, workload in (await find_workloads(client)).items():
        if workload is None:
            continue
        before, after = Started.noted_on(workload), Started.of(rendered[name], files)
        if needs_restart(before, after):
            labels = {"component": name}
            await client.delete_all(Pod, namespace=NAMESPACE, labels=labels, grace_period=0)
            restarted.append(name)
        if before != after:
            await _note(client, workload, after)
    return restarted


async def _note(client: Client, workload: Resource, started: Started) -> None:
    await client.patch(workload, {"metadata": {"annotations": {ANNOTATION: " ".join(started)}}})


def _parsed(text: str) -> Any:
    try:
        return _without_blanks(manifests.parse_yaml(text, source=CONFIG_MAP) or {})
    except manifests.ManifestError:
        return text


def _without_blanks(value: Any) -> Any:
    """To Antrea, a null or empty section is the same as none."""
    if not isinstance(value, dict):
        return value
    inner = {key: _without_blanks(item) for key, item in value.items()}
    return {key: item for key, item in inner.items() if item not in (None, {})}
