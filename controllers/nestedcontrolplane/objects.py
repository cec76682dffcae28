"""The Service and the StatefulSet that run a program."""

import hashlib
import re
from collections.abc import Sequence

from controllers.nestedcontrolplane.kinds import Component
from controllers.nestedcontrolplane.names import Names
from controllers.nestedcontrolplane.programs import Program
from ctrlpy import LabelSelector, ObjectMeta, TerminalError
from ctrlpy.api import core_v1 as core
from ctrlpy.api.apps_v1 import StatefulSet, StatefulSetSpec

_CHECKSUM = "nestedcontrolplane.ctrlpy/secrets-checksum"
_TAG = re.compile(r"\w[\w.-]{0,127}(@sha256:[0-9a-f]{64})?", re.ASCII)
_SERVICE_NAME = re.compile(r"[a-z][a-z0-9-]*")
# The server accepts a longer name, but no Pod is made: their revision label would be too long.
_LONGEST_NAME = 52
_LONGEST_LABEL = 63
_MOST_REPLICAS = 100


def check(component: Component, name: str) -> None:
    """Raises `TerminalError` if no StatefulSet called `name` could run this component."""
    spec = component.spec
    if not 0 <= (spec.replicas or 0) <= _MOST_REPLICAS:
        raise TerminalError(f"spec.replicas must be from 0 to {_MOST_REPLICAS}")
    if spec.version and not _TAG.fullmatch(spec.version):
        raise TerminalError(f"spec.version must be an image tag, not {spec.version!r}")
    if len(component.name) > _LONGEST_LABEL:
        raise TerminalError(f"its name is a label's value: use at most {_LONGEST_LABEL} characters")
    if len(name) > _LONGEST_NAME or not _SERVICE_NAME.fullmatch(name):
        raise TerminalError(
            f"the name {name} must start with a letter and have no dot and at most "
            f"{_LONGEST_NAME} characters; give the Cluster another name"
        )


def service(name: str, names: Names, component: Component, program: Program) -> core.Service:
    # Named target ports keep traffic off the Pods of another kind of component with this name.
    ports = [
        core.ServicePort(name=port, port=program.ports[port], target_port=port)
        for port in program.service_ports
    ]
    spec = core.ServiceSpec(type="ClusterIP", selector=_selector(component), ports=ports)
    if program.headless:
        # Members must find each other before any of them can be ready.
        spec.cluster_ip, spec.publish_not_ready_addresses = "None", True
    return core.Service(metadata=ObjectMeta(name=name, labels=names.labels), spec=spec)


def stateful_set(
    name: str, names: Names, component: Component, program: Program, contents: Sequence[bytes]
) -> StatefulSet:
    """`contents` are those of `program.files`. When one changes, the Pods are replaced."""
    pod = core.PodSpec(
        containers=[_container(name, component, program)],
        volumes=_volumes(names, program),
        automount_service_account_token=False,
        enable_service_links=False,
    )
    metadata = ObjectMeta(labels=_selector(component), annotations={_CHECKSUM: checksum(contents)})
    spec = StatefulSetSpec(
        service_name=name,
        replicas=program.replicas,
        pod_management_policy="Parallel",
        selector=LabelSelector(match_labels=_selector(component)),
        template=core.PodTemplateSpec(metadata=metadata, spec=pod),
    )
    if program.data_folder:
        size = core.VolumeResourceRequirements(requests={"storage": "2Gi"})
        claim = core.PersistentVolumeClaimSpec(access_modes=["ReadWriteOnce"], resources=size)
        spec.volume_claim_templates = [
            core.PersistentVolumeClaim(metadata=ObjectMeta(name="data"), spec=claim)
        ]
    return StatefulSet(metadata=ObjectMeta(name=name, labels=names.labels), spec=spec)


def checksum(contents: Sequence[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def checksum_of(workload: StatefulSet) -> str | None:
    return workload.spec.template.metadata.annotations.get(_CHECKSUM)


def container_of(workload: StatefulSet) -> core.Container:
    return workload.spec.template.spec.containers[0]


def runs_the_same(current: StatefulSet, wanted: StatefulSet) -> bool:
    """Whether they agree in all that a component's spec and its Secrets decide."""

    def essentials(workload: StatefulSet) -> tuple[object, ...]:
        container = container_of(workload)
        resources = container.resources.requests, container.resources.limits
        return checksum_of(workload), workload.spec.replicas, container.image, resources

    return essentials(current) == essentials(wanted)


def _selector(component: Component) -> dict[str, str]:
    return {"component-name": component.name}


def _container(name: str, component: Component, program: Program) -> core.Container:
    folders = {file.suffix: file.folder for file in program.files}
    mounts = [
        core.VolumeMount(name=suffix, mount_path=folder, read_only=True)
        for suffix, folder in folders.items()
    ]
    if program.data_folder:
        mounts.append(core.VolumeMount(name="data", mount_path=program.data_folder))
    return core.Container(
        name=program.command,
        image=f"registry.k8s.io/{program.command}:{component.spec.version or program.default_tag}",
        command=[program.command],
        args=[f"--{flag}={value}" for flag, value in program.flags.items()],
        env=[
            *(_variable(variable, path) for variable, path in program.pod_fields.items()),
            *(_setting(variable, name, key) for variable, key in program.settings.items()),
        ],
        ports=[core.ContainerPort(name=n, container_port=p) for n, p in program.ports.items()],
        resources=component.spec.resources,
        readiness_probe=program.readiness,
        liveness_probe=program.liveness,
        volume_mounts=mounts,
    )


def _variable(name: str, field_path: str) -> core.EnvVar:
    source = core.EnvVarSource(field_ref=core.ObjectFieldSelector(field_path=field_path))
    return core.EnvVar(name=name, value_from=source)


def _setting(name: str, config_map: str, key: str) -> core.EnvVar:
    selector = core.ConfigMapKeySelector(name=config_map, key=key)
    return core.EnvVar(name=name, value_from=core.EnvVarSource(config_map_key_ref=selector))


def _volumes(names: Names, program: Program) -> list[core.Volume]:
    items: dict[str, list[core.KeyToPath]] = {}
    for suffix, key in program.files:
        items.setdefault(suffix, []).append(core.KeyToPath(key=key, path=key))
    return [
        core.Volume(
            name=suffix, secret=core.SecretVolumeSource(secret_name=names.of(suffix), items=keys)
        )
        for suffix, keys in items.items()
    ]
