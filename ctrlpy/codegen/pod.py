"""The Pod of an operator. Unless it needs the host's network, it meets the restricted standard."""

from collections.abc import Iterator
from pathlib import Path

from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.installation import LEASE_VARIABLE, WEBHOOK_VARIABLE, Installation
from ctrlpy.codegen.scalars import Json
from ctrlpy.manager.endpoints import parse_address
from ctrlpy.manager.spec import OperatorSpec

_EVERY_INTERFACE = ("", "0.0.0.0", "::")
_SECONDS_TO_STOP = 30
_SECONDS_TO_LEAVE_THE_SERVICE = 5


def pod_spec(installation: Installation) -> Json:
    spec = installation.spec
    ports, volumes = ports_of(spec), list(_volumes(installation))
    container: Json = {
        "name": "operator",
        "image": installation.image,
        # The kubelet expands $(NAME), and turns $$ into $.
        "args": [arg.replace("$", "$$") for arg in installation.args],
        "env": list(_variables(installation)),
        "ports": [{"name": role, "containerPort": port} for role, port in ports.items()],
        # No memory limit fits every cluster, since the cache grows with it.
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes],
    }
    if "health" in ports:
        # Nobody can read a converted kind while no Pod is ready, so a failing pass or source,
        # which may itself be waiting for a conversion, must not make a Pod unready.
        converts = spec.webhooks and spec.webhooks.conversions
        readiness = "/readyz?exclude=controllers" if converts else "/readyz"
        container |= {
            "startupProbe": _probe("/healthz", period=1, failures=120),
            "livenessProbe": _probe("/healthz", period=10, failures=6),
            "readinessProbe": _probe(readiness, period=2, failures=8),
        }
    pod: Json = {}
    if "webhooks" in ports:
        # The nodes learn that a Pod has left the Service only after its termination has begun.
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": _SECONDS_TO_LEAVE_THE_SERVICE}}}
        pod["terminationGracePeriodSeconds"] = _SECONDS_TO_LEAVE_THE_SERVICE + _SECONDS_TO_STOP
    if spec.pod.host_network:
        pod |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    if spec.pod.tolerations:
        pod["tolerations"] = list(spec.pod.tolerations)
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": installation.labels},
    }
    return pod | {
        "containers": [{key: value for key, value in container.items() if value}],
        # A Service named ctrlpy-webhook would else set CTRLPY_WEBHOOK_PORT, which is a flag.
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "serviceAccountName": installation.name,
        "topologySpreadConstraints": [apart],
        "volumes": [volume for _, volume in volumes],
    }


def _variables(installation: Installation) -> Iterator[Json]:
    """The names are spelled out, or the operator would take them from whichever part is first."""
    spec = installation.spec
    if spec.lease:
        yield {"name": LEASE_VARIABLE, "value": spec.lease.name}
    if spec.webhooks:
        settings = spec.webhooks.settings
        yield {"name": WEBHOOK_VARIABLE, "value": settings.name}
        if installation.cert_manager and settings.cert_dir:
            yield {"name": "CTRLPY_WEBHOOK_CERT_DIR", "value": settings.cert_dir.as_posix()}
    if installation.cert_manager and spec.metrics_cert_dir:
        yield {"name": "CTRLPY_METRICS_CERT_DIR", "value": spec.metrics_cert_dir.as_posix()}
    for each in installation.from_secret:
        key = {"name": installation.options_secret, "key": each.key, "optional": not each.required}
        yield {"name": each.variable, "valueFrom": {"secretKeyRef": key}}


def ports_of(spec: OperatorSpec) -> dict[str, int]:
    """Those that can be reached from outside the Pod, by their names."""
    ports = {}
    if metrics := spec.bind_addresses["metrics"]:
        host, port = parse_address(metrics)
        if port and host in _EVERY_INTERFACE:
            ports["metrics"] = port
    if health := spec.bind_addresses["health"]:
        ports["health"] = _reachable("the probes", *parse_address(health))
    if (webhooks := spec.webhooks) and webhooks.served:
        settings = webhooks.settings
        if settings.mode != "url":
            ports["webhooks"] = _reachable("the webhooks", settings.host, settings.port)
    if len(set(ports.values())) < len(ports):
        listed = ", ".join(f"{role} on {port}" for role, port in ports.items())
        raise CodegenError(f"each endpoint needs a port of its own, not {listed}")
    return ports


def _reachable(what: str, host: str, port: int) -> int:
    if not port or host not in _EVERY_INTERFACE:
        raise CodegenError(
            f"in a Pod, {what} need a fixed port on every interface, not {host}:{port}"
        )
    return port


def _volumes(installation: Installation) -> Iterator[tuple[str, Json]]:
    spec = installation.spec
    yield "/tmp", {"name": "tmp", "emptyDir": {}}
    if spec.metrics_cert_dir:
        secret = {"secretName": installation.metrics_secret}
        yield _absolute(spec.metrics_cert_dir), {"name": "metrics-certificate", "secret": secret}
    if (webhooks := spec.webhooks) and webhooks.served:
        settings = webhooks.settings
        if (folder := settings.cert_dir or settings.export_dir) is None:
            return
        path = _absolute(folder)
        if settings.cert_dir:
            secret = {"secretName": settings.server_secret}
            yield path, {"name": "certificates", "secret": secret}
        elif not folder.is_relative_to("/tmp"):
            yield path, {"name": "certificates", "emptyDir": {"medium": "Memory"}}


def _absolute(folder: Path) -> str:
    if not folder.as_posix().startswith("/"):
        raise CodegenError(f"in a Pod, the certificates need an absolute path, not {folder}")
    return folder.as_posix()


def _probe(path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "health"},
        "periodSeconds": period,
        "failureThreshold": failures,
        # A check of the operator's may itself take 5 s.
        "timeoutSeconds": 6,
    }
