"""What a Worker's pools come to: images, classes, deployments and their sizes. No I/O."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.names import PROVIDER
from controllers.providerlocal.worker import machines
from controllers.providerlocal.worker.machines import MachineClass, MachineDeployment, MachineSet
from controllers.providerlocal.worker.workers import Pool, Worker
from ctrlpy import LabelSelector, ObjectMeta, RetryError, workloads
from ctrlpy.api.core_v1 import Secret, SecretReference

CLASS_SECRET_LABELS = {"gardener.cloud/purpose": "machineclass"}


@dataclass(frozen=True)
class PoolPlan:
    worker: Worker
    pool: Pool
    cluster: Cluster
    image: str

    @property
    def name(self) -> str:
        return f"{self.worker.namespace}-{self.pool.name}"

    @property
    def class_name(self) -> str:
        return f"{self.name}-{pool_hash(self.pool, self.cluster)}"

    def class_secret(self, user_data: bytes) -> Secret:
        metadata = self._metadata(self.class_name)
        metadata.labels |= CLASS_SECRET_LABELS
        return Secret(metadata=metadata, data={"userData": user_data})

    def machine_class(self) -> MachineClass:
        credentials, namespace = self.worker.spec.secret_ref, self.worker.namespace
        return MachineClass(
            metadata=self._metadata(self.class_name),
            provider=PROVIDER,
            provider_spec={"image": self.image},
            secret_ref=SecretReference(name=self.class_name, namespace=namespace),
            credentials_secret_ref=SecretReference(
                name=credentials.name, namespace=credentials.namespace or namespace
            ),
        )

    def replicas(self, current: int | None) -> int:
        """`current` is None for a new deployment. Within the bounds, the autoscaler decides."""
        if self.cluster.hibernating:
            return 0
        if current is None or self.cluster.shoot.status.hibernated:
            return self.pool.minimum
        return max(self.pool.minimum, min(current, self.pool.maximum))

    def deployment(self, current: int | None) -> MachineDeployment:
        pool, settings = self.pool, self.pool.machine_controller_manager
        labels = {"name": self.name}
        machine = machines.MachineSpec(
            class_=machines.ClassReference(kind="MachineClass", name=self.class_name),
            node_template=machines.NodeTemplate(
                metadata=machines.TemplateMeta(
                    labels=pool.labels or None, annotations=pool.annotations or None
                ),
                spec=machines.NodeSpec(taints=pool.taints or None),
            ),
            creation_timeout=settings.machine_creation_timeout,
            drain_timeout=settings.machine_drain_timeout,
            health_timeout=settings.machine_health_timeout,
            max_evict_retries=settings.max_evict_retries,
            node_conditions=",".join(settings.node_conditions) or None,
        )
        pace = machines.RollingUpdate(
            max_surge=pool.max_surge, max_unavailable=pool.max_unavailable
        )
        spec = machines.MachineDeploymentSpec(
            replicas=self.replicas(current),
            min_ready_seconds=500,
            selector=LabelSelector(match_labels=labels),
            strategy=machines.Strategy(type="RollingUpdate", rolling_update=pace),
            template=machines.MachineTemplate(
                metadata=machines.TemplateMeta(labels=labels), spec=machine
            ),
        )
        return MachineDeployment(metadata=self._metadata(self.name), spec=spec)

    def _metadata(self, name: str) -> ObjectMeta:
        return ObjectMeta(name=name, namespace=self.worker.namespace)


def plan(worker: Worker, cluster: Cluster, *, skip_unknown_images: bool = False) -> list[PoolPlan]:
    images, plans = _known_images(worker, cluster), []
    for pool in worker.spec.pools:
        name, version = pool.machine_image.name, pool.machine_image.version
        if image := images.get((name, version)):
            plans.append(PoolPlan(worker, pool, cluster, image))
        elif not skip_unknown_images:
            raise RetryError(
                f"pool {pool.name} wants the machine image {name!r} in version {version!r}; "
                "add it to providerConfig.machineImages of the cloud profile, or pick another"
            )
    return plans


def provider_status(plans: Sequence[PoolPlan]) -> dict[str, Any]:
    """Remembers the images in use, since the cloud profile may drop them."""
    used = {(p.pool.machine_image.name, p.pool.machine_image.version): p.image for p in plans}
    return {
        "apiVersion": "local.provider.extensions.gardener.cloud/v1alpha1",
        "kind": "WorkerStatus",
        "machineImages": [
            {"name": name, "version": version, "image": image}
            for (name, version), image in used.items()
        ],
    }


def pool_hash(pool: Pool, cluster: Cluster) -> str:
    """Changes when the machines must be replaced. Values are spelt as Gardener's Go spells them."""
    shoot, image = cluster.shoot, pool.machine_image
    version = pool.kubernetes_version or shoot.spec.kubernetes.version or ""
    parts: list[str | None] = [
        ".".join(version.removeprefix("v").split(".")[:2]) or None,
        pool.machine_type,
        image.name + image.version,
    ]
    if pool.volume:
        parts += [pool.volume.size, pool.volume.type]
    if pool.provider_config is not None:
        parts.append(_go_json(pool.provider_config))
    runtimes = [each.cri.name for each in shoot.spec.provider.workers if each.name == pool.name]
    parts += [runtime for runtime in runtimes if runtime != "docker"]
    rotations = shoot.status.credentials.rotation
    for rotation in (rotations.certificate_authorities, rotations.service_account_key):
        if started := rotation.last_initiation_time:
            parts.append(f"{started.astimezone(UTC):%Y-%m-%d %H:%M:%S} +0000 UTC")
    if shoot.spec.system_components.node_local_dns.enabled:
        parts.append("node-local-dns")
    return _sha256("".join(_sha256(part) for part in parts if part is not None))[:5]


def has_current_set(deployment: MachineDeployment, sets: Sequence[MachineSet]) -> bool:
    wanted = deployment.spec.template.spec.class_.name
    owned = (each for each in sets if machines.owned_by(each, deployment))
    return any(each.spec.template.spec.class_.name == wanted for each in owned)


def is_rolled_out(deployment: MachineDeployment, sets: Sequence[MachineSet]) -> bool:
    status = deployment.status
    return (
        has_current_set(deployment, sets)
        and bool(workloads.health(deployment))
        and status.updated_replicas >= (deployment.spec.replicas or 0)
        and not status.unavailable_replicas
    )


def _known_images(worker: Worker, cluster: Cluster) -> dict[tuple[object, object], str | None]:
    earlier = (worker.status.provider_status or {}).get("machineImages") or ()
    images = {(each.get("name"), each.get("version")): each.get("image") for each in earlier}
    for image in cluster.spec.cloud_profile.spec.provider_config.machine_images:
        images |= {(image.name, each.version): each.image for each in image.versions if each.image}
    return images


def _go_json(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate({ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"})


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
