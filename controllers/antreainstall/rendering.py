"""The objects to install: templates get variables, and a plain manifest is edited."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from controllers.antreainstall.config import AGENT_KEY, CNI_KEY, CONTROLLER_KEY, Config
from controllers.antreainstall.failures import Failure
from controllers.antreainstall.models import (
    AGENT,
    CONFIG_MAP,
    CONTROLLER,
    NAMESPACE,
    VERSION,
    WORKLOADS,
    NetworkOperator,
)
from ctrlpy import Resource, Unstructured, manifests

_DEFAULT_IMAGE = "antrea/antrea-ubi:latest"
_CONTAINERS = {
    AGENT: ("install-cni", AGENT, "antrea-ovs", "antrea-ipsec"),
    CONTROLLER: (CONTROLLER,),
}
_MINOR_VERSION = re.compile(r":v?(\d+\.\d+)[^/]*$")


class CniDirs(NamedTuple):
    conf: str
    bin: str


_KUBERNETES_DIRS = CniDirs("/etc/cni/net.d", "/opt/cni/bin")


def cni_dirs(operator: NetworkOperator | None) -> CniDirs:
    """`operator` is given on OpenShift."""
    if operator is None:
        return _KUBERNETES_DIRS
    if operator.spec.disable_multi_network:
        return CniDirs("/etc/kubernetes/cni/net.d", "/var/lib/cni/bin")
    return CniDirs("/var/run/multus/cni/net.d", "/var/lib/cni/bin")


def render(
    path: Path,
    config: Config,
    dirs: CniDirs,
    *,
    replaced: Callable[[str], object] = lambda image: None,
) -> list[Unstructured]:
    """Raises `ValueError` if the files cannot be read, or have no place for a value.

    `replaced` is called with each image of a plain manifest that gives way to the config's.
    """
    variables = {
        "AntreaAgentConfig": config.files[AGENT_KEY],
        "AntreaCNIConfig": config.files[CNI_KEY],
        "AntreaControllerConfig": config.files[CONTROLLER_KEY],
        "AntreaImage": config.image or _DEFAULT_IMAGE,
        "ReleaseVersion": VERSION,
        "CNIConfDir": dirs.conf,
        "CNIBinDir": dirs.bin,
    }
    plain_workloads = []

    def edit(obj: Unstructured) -> None:
        if _is_config_map(obj):
            data = obj.get("data")
            obj["data"] = (data if isinstance(data, dict) else {}) | config.files
        elif _is_workload(obj):
            plain_workloads.append(obj)
            _edit_workload(obj, config.image, dirs, replaced)

    objects = manifests.render(path, variables, edit_plain=edit)
    if plain_workloads and not any(map(_is_config_map, objects)):
        raise ValueError(f"{path} has no ConfigMap {NAMESPACE}/{CONFIG_MAP} to hold the configs")
    return objects


def workloads_in(objects: list[Unstructured]) -> dict[str, Unstructured]:
    found = {obj.name: obj for obj in objects if _is_workload(obj)}
    missing = [f"{WORKLOADS[name]} {NAMESPACE}/{name}" for name in WORKLOADS if name not in found]
    if missing:
        raise Failure("ApplyObjectsError", f"the manifests lack the {' and the '.join(missing)}")
    for workload in found.values():
        workload.metadata.namespace = NAMESPACE
    return found


def image_of(workload: Resource) -> str:
    containers = _pod_list(workload.to_dict().get("spec"), "containers")
    return str(containers[0].get("image")) if containers else ""


def version_mismatch(image: str, replaced: Iterable[str]) -> str | None:
    """A warning if their tags name different minor versions. A tag such as `latest` names none."""
    ours = _minor_version(image)
    theirs = sorted(set(filter(None, map(_minor_version, replaced))) - {ours})
    if not (ours and theirs):
        return None
    return (
        f"spec.antreaImage is Antrea {ours}, but the manifest is for {' and '.join(theirs)}, whose "
        f"CRDs and rights may not fit; use the manifest of {ours}, or change the image"
    )


def _minor_version(image: str) -> str | None:
    found = _MINOR_VERSION.search(image.partition("@")[0])
    return found[1] if found else None


def _is_workload(obj: Resource) -> bool:
    return WORKLOADS.get(obj.name) == obj.kind and obj.namespace in (NAMESPACE, "")


def _is_config_map(obj: Resource) -> bool:
    # Older releases end the name in a hash.
    named = obj.kind == "ConfigMap" and obj.name.startswith(CONFIG_MAP)
    return named and obj.namespace in (NAMESPACE, "")


def _edit_workload(
    workload: Unstructured, image: str, dirs: CniDirs, replaced: Callable[[str], object]
) -> None:
    workload.metadata.annotations["release.openshift.io/version"] = VERSION
    spec, names = workload.get("spec"), _CONTAINERS[workload.name]
    if image:
        containers = _pod_list(spec, "initContainers") + _pod_list(spec, "containers")
        ours = [container for container in containers if container.get("name") in names]
        if not ours:
            raise ValueError(f"{workload} has no container {workload.name} to take the image")
        for container in ours:
            replaced(str(container.get("image")))
            container["image"] = image
    if workload.name != AGENT:
        return
    for name, path in (("host-cni-conf", dirs.conf), ("host-cni-bin", dirs.bin)):
        volume = next((v for v in _pod_list(spec, "volumes") if v.get("name") == name), {})
        if isinstance(volume.get("hostPath"), dict):
            volume["hostPath"]["path"] = path
        elif dirs != _KUBERNETES_DIRS:
            raise ValueError(f"{workload} has no hostPath volume {name} to point at {path}")


def _pod_list(spec: Any, field: str) -> list[dict[str, Any]]:
    """A list in a workload's pod template. What is malformed is left for the server to refuse."""
    for step in ("template", "spec", field):
        spec = spec.get(step) if isinstance(spec, dict) else None
    return [item for item in spec if isinstance(item, dict)] if isinstance(spec, list) else []
