"""The optional objects of a deployment: for metrics, for the kinds' users and for cert-manager."""

from collections.abc import Iterator, Sequence

from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.installation import Installation
from ctrlpy.codegen.objects import new_object
from ctrlpy.codegen.pod import ports_of
from ctrlpy.codegen.scalars import Json
from ctrlpy.model import Unstructured

_RBAC = "rbac.authorization.k8s.io/v1"
_CERT_MANAGER = "cert-manager.io/v1"
_COMPONENT = {"app.kubernetes.io/component": "metrics"}
_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_READ = ["get", "list", "watch"]
_WRITE = ["create", "delete", "deletecollection", "patch", "update"]


def metrics_objects(installation: Installation) -> Iterator[Unstructured]:
    name, namespace = f"{installation.name}-metrics", installation.namespace
    secure = installation.spec.metrics_secure
    port = ports_of(installation.spec).get("metrics")
    if secure and port:
        rules = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
        yield new_object(_RBAC, "ClusterRole", f"{name}-reader", rules=rules)
    if not (installation.metrics_service or installation.service_monitor):
        return
    if not port:
        raise CodegenError(
            "a metrics Service needs metrics on a fixed port of every interface: "
            "generate with --metrics-bind-address :8080"
        )
    if len(name) > 63 or not name[0].isalpha():
        raise CodegenError(f"a Service cannot be named {name}: pass another --name")
    scheme = "https" if secure else "http"
    ports = [{"name": scheme, "port": port, "targetPort": "metrics"}]
    spec = {"selector": installation.labels, "ports": ports}
    service = new_object("v1", "Service", name, namespace, spec=spec)
    service.metadata.labels |= _COMPONENT
    yield service
    if installation.service_monitor:
        endpoint: Json = {"port": scheme, "path": "/metrics", "scheme": scheme}
        if secure:
            endpoint |= {"bearerTokenFile": _TOKEN, "tlsConfig": _metrics_trust(installation)}
        selector = {"matchLabels": installation.labels | _COMPONENT}
        monitor = {"selector": selector, "endpoints": [endpoint]}
        yield new_object(
            "monitoring.coreos.com/v1", "ServiceMonitor", name, namespace, spec=monitor
        )


def user_roles(installation: Installation, crds: Sequence[Unstructured]) -> Iterator[Unstructured]:
    """Roles for the people who use the operator's kinds. They are bound to nobody."""
    if not crds:
        raise CodegenError("editor and viewer roles need a kind, and the operator defines none")
    groups: dict[str, list[str]] = {}
    for crd in crds:
        groups.setdefault(crd["spec"]["group"], []).append(crd["spec"]["names"]["plural"])
    for role, verbs in (("editor", sorted(_READ + _WRITE)), ("viewer", _READ)):
        rules = [
            {"apiGroups": [group], "resources": resources, "verbs": granted}
            for group, plurals in sorted(groups.items())
            for resources, granted in (
                (plurals, verbs),
                ([f"{plural}/status" for plural in plurals], ["get"]),
            )
        ]
        yield new_object(_RBAC, "ClusterRole", f"{installation.name}-{role}", rules=rules)


def certificate_objects(installation: Installation) -> Iterator[Unstructured]:
    """cert-manager fills the Secrets that the Pod mounts. The leader registers the `ca.crt`."""
    spec, name, namespace = installation.spec, installation.name, installation.namespace
    wanted = {}
    if (webhooks := spec.webhooks) and webhooks.served:
        if webhooks.settings.mode == "url":
            raise CodegenError("cert-manager is for webhooks behind a Service, not --webhook-url")
        wanted[f"{name}-webhooks"] = webhooks.settings.server_secret, webhooks.settings.sans
    if spec.metrics_cert_dir:
        wanted[f"{name}-metrics"] = installation.metrics_secret, [_metrics_host(installation)]
    if not wanted:
        raise CodegenError("cert-manager is for webhooks or --metrics-secure, and there is neither")
    yield new_object(_CERT_MANAGER, "Issuer", name, namespace, spec={"selfSigned": {}})
    for certificate, (secret, hosts) in wanted.items():
        issuer = {"kind": "Issuer", "name": name}
        content = {"dnsNames": hosts, "issuerRef": issuer, "secretName": secret}
        yield new_object(_CERT_MANAGER, "Certificate", certificate, namespace, spec=content)


def _metrics_host(installation: Installation) -> str:
    return f"{installation.name}-metrics.{installation.namespace}.svc"


def _metrics_trust(installation: Installation) -> Json:
    if not installation.spec.metrics_cert_dir:
        # Each replica signs its own certificate, so there is no authority to check it with.
        return {"insecureSkipVerify": True}
    authority = {"secret": {"name": installation.metrics_secret, "key": "ca.crt"}}
    return {"ca": authority, "serverName": _metrics_host(installation)}
