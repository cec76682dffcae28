"""The Pod of an operator, within the restricted Pod Security Standard."""

from collections.abc import Iterator, Sequence

from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.scalars import Json
from ctrlpy.manager.endpoints import parse_address
from ctrlpy.manager.spec import OperatorSpec

_EVERY_INTERFACE = ("", "0.0.0.0", "::")


def pod_spec(
    spec: OperatorSpec, *, name: str, labels: Json, image: str, args: Sequence[str]
) -> Json:
    ports, volumes = _ports(spec), list(_volumes(spec))
    container: Json = {
        "name": "operator",
        "image": image,
        # The kubelet expands $(NAME), and turns $$ into $.
        "args": [arg.replace("$", "$$") for arg in args],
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
        container |= {
            "startupProbe": _probe("/healthz", period=2, failures=60),
            "livenessProbe": _probe("/healthz", period=10, failures=6),
            "readinessProbe": _probe("/readyz", period=5, failures=3),
        }
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    return {
        "containers": [{key: value for key, value in container.items() if value}],
        # A Service named ctrlpy-webhook would else set CTRLPY_WEBHOOK_PORT, which is a flag.
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "serviceAccountName": name,
        "topologySpreadConstraints": [apart],
        "volumes": [volume for _, volume in volumes],
    }


def _ports(spec: OperatorSpec) -> dict[str, int]:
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


def _volumes(spec: OperatorSpec) -> Iterator[tuple[str, Json]]:
    yield "/tmp", {"name": "tmp", "emptyDir": {}}
    if (webhooks := spec.webhooks) and webhooks.served:
        settings = webhooks.settings
        if (folder := settings.cert_dir or settings.export_dir) is None:
            return
        if not folder.as_posix().startswith("/"):
            raise CodegenError(f"in a Pod, the certificates need an absolute path, not {folder}")
        if settings.cert_dir:
            secret = {"secretName": settings.server_secret}
            yield folder.as_posix(), {"name": "certificates", "secret": secret}
        elif not folder.is_relative_to("/tmp"):
            yield folder.as_posix(), {"name": "certificates", "emptyDir": {"medium": "Memory"}}


def _probe(path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "health"},
        "periodSeconds": period,
        "failureThreshold": failures,
        # A check of the operator's may itself take 5 s.
        "timeoutSeconds": 6,
    }
