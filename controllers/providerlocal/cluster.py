"""Gardener's Cluster, with the parts of shoot, seed and cloud profile that the controllers read.

Every part has a default, so `cluster.shoot.spec.hibernation.enabled` never fails on an absent one.
"""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from controllers.providerlocal.extensions import GROUP, VERSION
from ctrlpy import KeepUnknown, Model, Resource


class Switch(Model):
    enabled: bool | None = None


class Named(Model):
    name: str | None = None


class Versioned(Model):
    version: str | None = None


class ShootMetadata(Model):
    annotations: dict[str, str] = {}


class ShootWorker(Model):
    name: str | None = None
    cri: Named = Named()


class ShootProvider(Model):
    workers: list[ShootWorker] = []


class SystemComponents(Model):
    node_local_dns: Annotated[Switch, Field(alias="nodeLocalDNS")] = Switch()


class ShootSpec(Model):
    hibernation: Switch = Switch()
    kubernetes: Versioned = Versioned()
    provider: ShootProvider = ShootProvider()
    system_components: SystemComponents = SystemComponents()


class Rotation(Model):
    phase: str | None = None
    last_initiation_time: datetime | None = None


class Rotations(Model):
    certificate_authorities: Rotation = Rotation()
    service_account_key: Rotation = Rotation()


class Credentials(Model):
    rotation: Rotations = Rotations()


class ShootOperation(Model):
    type: str | None = None
    state: str | None = None


class ShootStatus(Model):
    credentials: Credentials = Credentials()
    hibernated: bool | None = None
    last_operation: ShootOperation = ShootOperation()


class Shoot(Model):
    metadata: ShootMetadata = ShootMetadata()
    spec: ShootSpec = ShootSpec()
    status: ShootStatus = ShootStatus()


class SeedNetworks(Model):
    nodes: str | None = None


class SeedProvider(Model):
    zones: list[str] = []


class SeedSpec(Model):
    networks: SeedNetworks = SeedNetworks()
    provider: SeedProvider = SeedProvider()


class Seed(Model):
    spec: SeedSpec = SeedSpec()


class ProfileImageVersion(Model):
    version: str | None = None
    image: str | None = None


class ProfileImage(Model):
    name: str | None = None
    versions: list[ProfileImageVersion] = []


class CloudProfileConfig(Model):
    machine_images: list[ProfileImage] = []


class CloudProfileSpec(Model):
    provider_config: CloudProfileConfig = CloudProfileConfig()


class CloudProfile(Model):
    spec: CloudProfileSpec = CloudProfileSpec()


class ClusterSpec(Model):
    cloud_profile: Annotated[CloudProfile, KeepUnknown()] = CloudProfile()
    seed: Annotated[Seed, KeepUnknown()] = Seed()
    shoot: Annotated[Shoot, KeepUnknown()] = Shoot()


class Cluster(Resource, group=GROUP, version=VERSION, scope="Cluster"):
    """Describes the shoot whose control plane is in the namespace of the same name."""

    spec: ClusterSpec = ClusterSpec()

    @property
    def shoot(self) -> Shoot:
        return self.spec.shoot

    @property
    def seed(self) -> Seed:
        return self.spec.seed

    @property
    def hibernating(self) -> bool:
        return bool(self.shoot.spec.hibernation.enabled)

    @property
    def failed(self) -> bool:
        return self.shoot.status.last_operation.state == "Failed"

    @property
    def multi_zone(self) -> bool:
        return len(self.seed.spec.provider.zones) > 1
