"""An OperatingSystemConfig becomes a shell script in a Secret. The script is never run here."""

import base64
import posixpath
import shlex
from collections.abc import Sequence

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler
from controllers.providerlocal.extensions import SecretRef
from controllers.providerlocal.inline import decode_inline
from controllers.providerlocal.kinds import (
    CloudConfig,
    File,
    OperatingSystemConfig,
    OperatingSystemConfigSpec,
)
from ctrlpy import Builder, ObjectMeta, RetryError, TerminalError
from ctrlpy.api.core_v1 import Secret

UNIT_FOLDER = "/etc/systemd/system"

_BOOTSTRAP = b"""\
systemctl daemon-reload
systemctl enable cloud-config-downloader
systemctl restart cloud-config-downloader
"""


class OperatingSystemConfigReconciler(ExtensionReconciler[OperatingSystemConfig]):
    name = "operatingsystemconfig"
    finalizer = "extensions.gardener.cloud/operatingsystemconfigs"
    kind = OperatingSystemConfig
    concurrency = 5

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        # Some clusters let only those who may delete an object adopt it.
        builder.needs(Secret, "apply", "delete")

    async def on_reconcile(self, config: OperatingSystemConfig, _: Cluster) -> None:
        spec, status = config.spec, config.status
        contents = [await self._content(file, config.namespace) for file in spec.files]
        default = SecretRef(name=f"osc-result-{config.name}", namespace=config.namespace)
        target = status.cloud_config.secret_ref if status.cloud_config else default
        secret = Secret(
            metadata=ObjectMeta(name=target.name, namespace=target.namespace),
            data={"cloud_config": render(spec, contents)},
        )
        await self.client.apply(secret, owner=config, adopt=True)
        status.cloud_config = CloudConfig(secret_ref=target)
        status.units = [unit.name for unit in spec.units] or None
        reload = spec.reload_config_file_path
        status.command = f"/usr/bin/env bash {shlex.quote(reload)}" if reload else None

    async def on_delete(self, config: OperatingSystemConfig, _: Cluster) -> None:
        """The Secret goes with its owner."""

    async def _content(self, file: File, namespace: str) -> bytes | None:
        """None for a file in an image, which Gardener's node agent fetches on the node."""
        if file.content.image_ref:
            return None
        if file.content.inline:
            try:
                return decode_inline(file.content.inline)
            except ValueError as error:
                raise TerminalError(f"file {file.path}: {error}") from None
        if not (source := file.content.secret_ref):
            raise TerminalError(f"file {file.path} needs content.inline, secretRef or imageRef")
        secret = await self.client.get(Secret, source.name, namespace)
        if source.data_key not in secret.data:
            raise RetryError(f"file {file.path}: {secret} has no key {source.data_key!r}")
        return secret.data[source.data_key]


def render(spec: OperatingSystemConfigSpec, contents: Sequence[bytes | None]) -> bytes:
    """`contents` are those of `spec.files`, decoded. A file without content is left out."""
    parts = [b"#!/bin/bash\n"]
    for file, content in zip(spec.files, contents, strict=True):
        if content is not None:
            raw = bool(file.content.transmit_unencoded)
            parts.append(_write(file.path, content, raw=raw, mode=file.permissions))
    for unit in spec.units:
        if unit.content is not None:
            parts.append(_write(f"{UNIT_FOLDER}/{unit.name}", unit.content.encode()))
        for drop_in in unit.drop_ins:
            path = f"{UNIT_FOLDER}/{unit.name}.d/{drop_in.name}"
            parts.append(_write(path, drop_in.content.encode()))
    if spec.purpose == "provision":
        parts.append(_BOOTSTRAP)
    return b"\n".join(parts)


def _write(path: str, content: bytes, *, raw: bool = False, mode: int | None = None) -> bytes:
    body = content if raw else base64.encodebytes(content)
    if body and not body.endswith(b"\n"):
        body += b"\n"
    end = "EOF"
    while end.encode() in body.replace(b"\0", b"").split(b"\n"):
        end += "_"
    file, folder = shlex.quote(path), shlex.quote(posixpath.dirname(path) or ".")
    head = f"mkdir -p -- {folder}\n{'cat' if raw else 'base64 -d'} > {file} <<'{end}'\n"
    tail = f"{end}\n" if mode is None else f"{end}\nchmod -- {mode:04o} {file}\n"
    return head.encode() + body + tail.encode()
