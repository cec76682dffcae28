"""The webhook that adapts a shoot's API server and node configuration to local machines."""

import base64
from collections.abc import Callable
from typing import TypeVar

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.inline import decode_inline, encode_inline
from controllers.providerlocal.kinds import (
    File,
    FileContent,
    InlineContent,
    OperatingSystemConfig,
    Unit,
)
from controllers.providerlocal.names import PROVIDER, SHOOT_PROVIDER_LABEL
from controllers.providerlocal.webhooks.base import UNPROCESSABLE, LocalWebhook
from ctrlpy import manifests
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.webhook import Admission, Denied, WebhookBuilder

_Item = TypeVar("_Item")
Subject = Deployment | OperatingSystemConfig

_TO_KUBELETS = "networking.resources.gardener.cloud/to-machines-tcp-10250"
_KUBELET_CONFIG = "/var/lib/kubelet/config/kubelet"
_KUBELET_SETTINGS = {"failSwapOn": False, "cgroupDriver": "systemd"}
_MIRROR_PORTS = {
    "localhost:5001": 5001,
    "gcr.io": 5003,
    "eu.gcr.io": 5004,
    "ghcr.io": 5005,
    "registry.k8s.io": 5006,
    "quay.io": 5007,
}
_SCRIPT_PATH = "/opt/bin/init-containerd-with-registry-mirrors"
_SCRIPT = r"""#!/bin/bash
set -euo pipefail

config=/etc/containerd/config.toml

add_mirror() {
  local table="[plugins.\"io.containerd.grpc.v1.cri\".registry.mirrors.\"$1\"]"
  local mirror="http://garden.local.gardener.cloud:$2"
  if ! grep -qsF "$table" "$config"; then
    printf '\n%s\n  endpoint = ["%s"]\n' "$table" "$mirror" >>"$config"
  fi
}

""" + "".join(f"add_mirror {registry} {port}\n" for registry, port in _MIRROR_PORTS.items())
_UNIT_NAME = "containerd-configuration-local-setup.service"
_UNIT = f"""\
[Unit]
Description=Add the local registry mirrors to containerd
Requires=containerd-initializer.service
After=containerd-initializer.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={_SCRIPT_PATH}

[Install]
WantedBy=multi-user.target
"""


class ControlPlaneWebhook(LocalWebhook[Subject]):
    name = "controlplane"
    namespace_selector = {SHOOT_PROVIDER_LABEL: PROVIDER}

    def setup(self, builder: WebhookBuilder) -> None:
        builder.needs(Cluster, "get")

    async def mutate(self, obj: Subject, request: Admission[Subject]) -> None:
        if obj.deleting:
            return
        if isinstance(obj, Deployment):
            if obj.name == "kube-apiserver":
                obj.spec.template.metadata.labels[_TO_KUBELETS] = "allowed"
        elif obj.spec.purpose == "reconcile":
            await self.cluster(request.namespace)
            _adapt(obj)


def _adapt(config: OperatingSystemConfig) -> None:
    for file in config.spec.files:
        if file.path == _KUBELET_CONFIG and file.content.inline:
            try:
                _adapt_kubelet(file.content.inline)
            except (ValueError, manifests.ManifestError) as error:
                raise Denied(f"{config}: {file.path}: {error}", code=UNPROCESSABLE) from None
    inline = InlineContent(encoding="b64", data=base64.b64encode(_SCRIPT.encode()).decode())
    script = File(path=_SCRIPT_PATH, permissions=0o744, content=FileContent(inline=inline))
    _put(config.spec.files, script, lambda file: file.path)
    unit = Unit(name=_UNIT_NAME, enable=True, command="start", content=_UNIT)
    _put(config.spec.units, unit, lambda unit: unit.name)


def _adapt_kubelet(inline: InlineContent) -> None:
    settings = manifests.parse_yaml(decode_inline(inline).decode(), source="its content") or {}
    if not isinstance(settings, dict):
        raise ValueError("its content must be a YAML mapping")
    if settings | _KUBELET_SETTINGS != settings:
        text = manifests.dump_yaml(settings | _KUBELET_SETTINGS)
        inline.data = encode_inline(text.encode(), inline.encoding)


def _put(items: list[_Item], new: _Item, key: Callable[[_Item], str]) -> None:
    """Replace its namesake, or append it."""
    place = next((index for index, item in enumerate(items) if key(item) == key(new)), len(items))
    items[place : place + 1] = [new]
