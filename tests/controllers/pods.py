"""Runs the pods of StatefulSets as local processes, from what the API server holds.

Only paths, host names and ports change. Mount paths become folders under a temporary one, every
host becomes 127.0.0.1, and each port of each pod gets a free one. The mounted files are rewritten
in the same way as the command line.
"""

import contextlib
import re
import socket
import sys
from pathlib import Path

from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Secret, Service
from ctrlpy.sandbox.processes import Processes

LOOPBACK = "127.0.0.1"
_OWN_HOSTS = ("0.0.0.0", "localhost", LOOPBACK)
_URL = re.compile(r"(?<=://)([\w.-]+):(\d+)")
_PORT_FLAG = re.compile(r"(--[\w-]*port=)(\d+)")


class LocalPods:
    """The pods of one namespace. Use it in a `with` block; no process outlives that, or a kill.

        with LocalPods(client, sandbox.binaries, tmp_path, namespace) as pods:
            await pods.start("main")  # runs main-0, main-1, ...
            url = f"http://{pods.address('main-0', 2381)}/health"

    A URL's host must be one that cluster DNS would know from the namespace's Services, or a key
    of `hosts`, which maps further names (a load balancer's) to pods. Any other fails the start.
    """

    def __init__(self, client, binaries, directory, namespace, *, hosts=None):
        self._client = client
        self._programs = binaries.etcd.parent
        self._directory = Path(directory)
        self._namespace = namespace
        self._hosts = dict(hosts or {})
        self._ports = {}
        self._commands = {}
        self._resources = contextlib.ExitStack()

    def __enter__(self):
        self._processes = Processes()
        self._resources.callback(self._processes.close)
        return self

    def __exit__(self, *_):
        self._resources.close()

    async def start(self, name, *, extra_args=()):
        """Start every pod of a StatefulSet, without waiting, and return their names.

        `extra_args` are for addresses and paths that a program would otherwise default, such as
        `--bind-address=127.0.0.1` and `--secure-port=10257`. They are rewritten like the others.
        """
        await self._learn_hosts()
        workload = await self._client.get(StatefulSet, name, self._namespace)
        for pod in _pod_names(workload):
            self._commands[pod] = await self._command(workload, pod, extra_args)
            self.resume(pod)
        return _pod_names(workload)

    def stop(self, pod):
        self._processes.stop(pod, kill=True)

    def resume(self, pod):
        """Start a stopped pod again, on the same volumes."""
        self._processes.start(pod, self._commands[pod], ready=lambda: True)

    def check_running(self, *pods):
        """Raise at once, with the log, rather than let a test wait for a pod that has exited."""
        for pod in pods:
            if not self._processes.running(pod):
                raise RuntimeError(f"{pod} has exited. The end of its log:\n{self.log(pod)}")

    def log(self, pod):
        return self._processes.log(pod).read_text(errors="replace")[-4000:]

    def path(self, pod, path):
        """Where a path inside a pod really is."""
        return self._directory / pod / path.lstrip("/")

    def address(self, pod, port):
        """Where a port of a pod really is, as `127.0.0.1:port`."""
        return f"{LOOPBACK}:{self._port(pod, port)}"

    def rewrite(self, text, pod=None):
        """`text`, such as a kubeconfig, with its URLs led to loopback. `pod` is its reader."""

        def local(match):
            host, port = match.groups()
            target = pod if pod and host in _OWN_HOSTS else self._hosts.get(host)
            if target is None:
                raise LookupError(f"{host} would not resolve; known: {sorted(self._hosts)}")
            return self.address(target, port)

        return _URL.sub(local, text)

    def _port(self, pod, port):
        if (pod, int(port)) not in self._ports:
            # Bound but not listening, this keeps others off the port, and Linux lets Go share it.
            holder = self._resources.enter_context(socket.socket())
            holder.bind((LOOPBACK, 0))
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._ports[pod, int(port)] = holder.getsockname()[1]
            if sys.platform != "linux":
                holder.close()
        return self._ports[pod, int(port)]

    async def _learn_hosts(self):
        namespace = self._namespace
        services = await self._client.list(Service, namespace=namespace)
        for workload in await self._client.list(StatefulSet, namespace=namespace):
            labels, pods = workload.spec.template.metadata.labels, _pod_names(workload)
            for service in services:
                selector = service.spec.selector
                if not (pods and selector and selector.items() <= labels.items()):
                    continue
                names = {service.name: pods[0]}
                if service.spec.cluster_ip == "None" and service.name == workload.spec.service_name:
                    names |= {f"{pod}.{service.name}": pod for pod in pods}
                for name, pod in names.items():
                    for suffix in ("", ".{}", ".{}.svc", ".{}.svc.cluster.local"):
                        self._hosts[name + suffix.format(namespace)] = pod

    async def _command(self, workload, pod, extra_args):
        [container] = workload.spec.template.spec.containers
        mounts = [mount.mount_path for mount in container.volume_mounts]
        paths = re.compile(rf"(?<![\w/.-])({'|'.join(map(re.escape, mounts))})(?![\w.-])")

        def localize(text):
            text = self.rewrite(text, pod)
            text = _PORT_FLAG.sub(lambda m: f"{m[1]}{self._port(pod, m[2])}", text)
            text = re.sub(r"(?<==)0\.0\.0\.0$", LOOPBACK, text)
            return paths.sub(lambda m: str(self.path(pod, m[1])), text) if mounts else text

        for mount in container.volume_mounts:
            assert not mount.sub_path, "subPath is not supported"
            folder = self.path(pod, mount.mount_path)
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in (await self._files(workload, mount.name)).items():
                (folder / name).write_text(localize(text))

        fields = {
            "metadata.name": pod,
            "metadata.namespace": self._namespace,
            "status.podIP": LOOPBACK,
        }
        env = {}

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda m: env.get(m[1], m[0]), text)

        for each in container.env:
            source = each.value_from
            if source and (reference := source.config_map_key_ref):
                config = await self._client.get(ConfigMap, reference.name, self._namespace)
                env[each.name] = config.data[reference.key]
            else:
                env[each.name] = (
                    fields[source.field_ref.field_path] if source else expand(each.value)
                )
        program, *args = [*container.command, *container.args, *extra_args]
        return [
            "/usr/bin/env",
            *(f"{name}={localize(value)}" for name, value in env.items()),
            str(self._programs / Path(program).name),
            *(localize(expand(arg)) for arg in args),
        ]

    async def _files(self, workload, name):
        if any(claim.name == name for claim in workload.spec.volume_claim_templates):
            return {}
        [volume] = [each for each in workload.spec.template.spec.volumes if each.name == name]
        if source := volume.secret:
            secret = await self._client.get(Secret, source.secret_name, self._namespace)
            files = {key: value.decode() for key, value in secret.data.items()}
        elif source := volume.config_map:
            files = (await self._client.get(ConfigMap, source.name, self._namespace)).data
        else:
            assert volume.empty_dir is not None, f"the type of volume {name} is not supported"
            return {}
        return {item.path: files[item.key] for item in source.items} or files


def _pod_names(workload):
    return [f"{workload.name}-{index}" for index in range(workload.spec.replicas)]
