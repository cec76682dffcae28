"""The extension kinds for backups, DNS, infrastructure, node configuration and add-ons."""

from typing import Annotated, Any

from controllers.providerlocal.extensions import (
    GROUP,
    VERSION,
    ExtensionObject,
    ExtensionSpec,
    ExtensionStatus,
    SecretRef,
)
from ctrlpy import Column, Model


class RegionalSpec(ExtensionSpec):
    region: str
    secret_ref: SecretRef


class BackupBucketStatus(ExtensionStatus):
    generated_secret_ref: SecretRef | None = None


class BackupBucket(ExtensionObject, group=GROUP, version=VERSION, scope="Cluster"):
    """A store for etcd backups."""

    spec: RegionalSpec
    status: BackupBucketStatus = BackupBucketStatus()


class BackupEntrySpec(RegionalSpec):
    bucket_name: Annotated[str, Column("Bucket")]
    backup_bucket_provider_status: dict[str, Any] | None = None


class BackupEntry(ExtensionObject, group=GROUP, version=VERSION, scope="Cluster"):
    """One shoot's place in a bucket."""

    spec: BackupEntrySpec


class DNSRecordSpec(ExtensionSpec):
    name: Annotated[str, Column("Domain")]
    record_type: str
    values: list[str]
    secret_ref: SecretRef
    region: str | None = None
    ttl: int | None = None
    zone: str | None = None


class DNSRecord(ExtensionObject, group=GROUP, version=VERSION):
    """A name and what it resolves to."""

    spec: DNSRecordSpec


class InfrastructureSpec(RegionalSpec):
    ssh_public_key: str | None = None


class Infrastructure(ExtensionObject, group=GROUP, version=VERSION):
    """The network of a shoot's machines."""

    spec: InfrastructureSpec


class Extension(ExtensionObject, group=GROUP, version=VERSION):
    """An add-on for a shoot."""


class InlineContent(Model):
    encoding: str = ""
    data: str = ""


class SecretContent(Model):
    name: str
    data_key: str


class ImageContent(Model):
    image: str
    file_path_in_image: str


class FileContent(Model):
    image_ref: ImageContent | None = None
    inline: InlineContent | None = None
    secret_ref: SecretContent | None = None
    transmit_unencoded: bool | None = None


class File(Model):
    path: str
    content: FileContent
    permissions: int | None = None


class DropIn(Model):
    name: str
    content: str


class Unit(Model):
    name: str
    command: str | None = None
    content: str | None = None
    drop_ins: list[DropIn] = []
    enable: bool | None = None


class OperatingSystemConfigSpec(ExtensionSpec):
    purpose: Annotated[str, Column("Purpose")]
    cri_config: dict[str, Any] | None = None
    files: list[File] = []
    reload_config_file_path: str | None = None
    units: list[Unit] = []


class CloudConfig(Model):
    secret_ref: SecretRef


class OperatingSystemConfigStatus(ExtensionStatus):
    cloud_config: CloudConfig | None = None
    command: str | None = None
    units: list[str] | None = None


class OperatingSystemConfig(ExtensionObject, group=GROUP, version=VERSION):
    """The files and systemd units of a node."""

    spec: OperatingSystemConfigSpec
    status: OperatingSystemConfigStatus = OperatingSystemConfigStatus()
