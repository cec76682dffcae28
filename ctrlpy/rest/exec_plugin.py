"""Running a kubeconfig's credential plugin."""

import asyncio
import base64
import os
import signal
import subprocess
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from ctrlpy.manifests.client_config import parse_client_config
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.rest.errors import ConfigError
from ctrlpy.rest.plugin_stderr import PluginStderr
from ctrlpy.rest.settings import Endpoint, ExecPlugin, read_pem

_MAX_OUTPUT = 1 << 20


class Issued(msgspec.Struct, rename="camel"):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    status: Issued


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start of standard output, however much comes."""

    def __init__(self, plugin: ExecPlugin) -> None:
        self.stdout = bytearray()
        self.stderr = PluginStderr(plugin)
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr.receive(data)
        elif len(self.stdout) <= _MAX_OUTPUT:
            self.stdout += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_plugin(plugin: ExecPlugin, cluster: Endpoint, timeout: float) -> Issued:
    """Run the plugin once. It does not outlive a timeout or a cancellation."""
    name = f"exec plugin {plugin.command}"
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Output(plugin),
            plugin.command,
            *plugin.args,
            env={**os.environ, **dict(plugin.env), "KUBERNETES_EXEC_INFO": _info(plugin, cluster)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot run {name}: {why}. {plugin.install_hint}".strip()) from None
    try:
        async with asyncio.timeout(timeout):
            await output.exited.wait()
        # A daemon that the plugin started may hold its pipes open for ever.
        await _wait_briefly(output.closed)
    except TimeoutError:
        raise ConfigError(
            f"{name} did not finish within {timeout:g} s{_last_words(output)}"
        ) from None
    finally:
        try:
            if not output.exited.is_set():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.get_pid(), signal.SIGKILL)
                await _wait_briefly(output.exited)
        finally:
            process.close()
            output.stderr.flush()
    if code := process.get_returncode():
        raise ConfigError(f"{name} failed with exit code {code}{_last_words(output)}")
    return _decode(output.stdout, plugin, name)


async def _wait_briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(1):
            await event.wait()


def _info(plugin: ExecPlugin, cluster: Endpoint) -> str:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        ca = read_pem(cluster.ca, "the certificate authority")
        fields = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure,
            "certificate-authority-data": ca and base64.b64encode(ca).decode(),
            "proxy-url": cluster.proxy,
        }
        spec["cluster"] = {key: value for key, value in fields.items() if value}
        spec["cluster"]["config"] = plugin.cluster_config
    info = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    return msgspec.json.encode(info).decode()


def _decode(stdout: bytearray, plugin: ExecPlugin, name: str) -> Issued:
    if len(stdout) > _MAX_OUTPUT:
        raise ConfigError(f"{name} printed more than 1 MiB")
    try:
        content = parse_client_config(bytes(stdout), source="its output")
        credential = msgspec.convert(content, _ExecCredential)
    except (ManifestError, msgspec.ValidationError) as error:
        raise ConfigError(f"{name} did not print an ExecCredential: {error}") from None
    if (credential.api_version, credential.kind) != (plugin.api_version, "ExecCredential"):
        raise ConfigError(f"{name} did not print an ExecCredential of {plugin.api_version}")
    issued = credential.status
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise ConfigError(f"{name} printed only one of a certificate and its key")
    if not issued.token and not issued.client_certificate_data:
        raise ConfigError(f"{name} printed neither a token nor a certificate")
    return issued


def _last_words(output: _Output) -> str:
    text = output.stderr.last_words()
    return f": {text}" if text else ""
