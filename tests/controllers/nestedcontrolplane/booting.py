"""Runs a rendered control plane as local processes."""

import asyncio
import ssl

import aiohttp

from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.testing import eventually

# The rendered range lies outside this machine, and the API server may dial a Service's address.
_LOOPBACK_SERVICES = "--service-cluster-ip-range=127.96.0.0/16"


async def boot(tenant, pods, directory):
    """Start each program in turn, and wait until its own readiness probe passes."""
    plugins = f"--flex-volume-plugin-dir={directory / 'volume-plugins'}"
    for name, extra_args in (
        ("acme-etcd", []),
        ("acme-apiserver", [_LOOPBACK_SERVICES]),
        ("acme-controller-manager", [_LOOPBACK_SERVICES, plugins]),
    ):
        [container] = (await tenant.get(StatefulSet, name)).spec.template.spec.containers
        for pod in await pods.start(name, extra_args=extra_args):
            await _wait_ready(pods, pod, container.readiness_probe.http_get)


async def kubectl(sandbox, kubeconfig, *args):
    """Fails with an AssertionError, so that `eventually` tries again."""
    process = await asyncio.create_subprocess_exec(
        sandbox.binaries.kubectl,
        f"--kubeconfig={kubeconfig}",
        f"--cache-dir={kubeconfig.parent / 'kubectl-cache'}",
        *args,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()
    return output.decode().strip()


async def _wait_ready(pods, pod, probe):
    url = f"{probe.scheme.lower()}://{pods.address(pod, probe.port)}{probe.path}"

    # Like a kubelet, this has no credentials and does not check the certificate.
    async def passes():
        pods.check_running(pod)
        try:
            async with session.get(url, ssl=False) as response:
                assert response.status == 200, f"{await response.text()}\n{pods.log(pod)}"
        except (aiohttp.ClientError, ssl.SSLError, TimeoutError) as error:
            raise AssertionError(f"{error!r}\n{pods.log(pod)}") from None
        return True

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session:
        await eventually(passes, timeout=120, interval=0.1)
