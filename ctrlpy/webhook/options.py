"""Where webhooks are served, how the API server finds them, and where certificates come from."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from ctrlpy.controller.declaration import SetupError
from ctrlpy.model import Resource
from ctrlpy.rest import Config
from ctrlpy.rest.settings import is_host
from ctrlpy.webhook.declaration import DNS_NAME

LOOPBACK = "127.0.0.1"
_OF_A_REAL_CLUSTER = {"mode", "url", "host", "port", "service_port", "cert_dir", "register"}


@dataclass(frozen=True, kw_only=True)
class WebhookOptions:
    """How webhooks are served and registered. None means the default."""

    mode: Literal["service", "url", "url-service"] | None = None
    """How the API server calls: through a Service, by `url`, or by the Service's DNS name.
    Default: "url" in a sandbox or if `url` is given, else "service"."""
    url: str | None = None
    """`host:port`, with or without `https://` and a path. Default in a sandbox: the listener."""
    host: str | None = None
    """Where to listen. Default: loopback in "url" mode and in a sandbox, else every interface."""
    port: int | None = None
    """Default: that of `url`, else a free one in a sandbox, else 9443."""
    namespace: str | None = None
    """That of the Service and the Secrets. Default: the Pod's. With none, and no `cert_dir`, the
    certificate lives only as long as the process, which suits one replica."""
    service: str | None = None
    """Default: `name`."""
    service_port: int | None = None
    """Default: `port`."""
    name: str | None = None
    """That of the configurations. Default: the plugin's, else the manager's first part's."""
    domain: str | None = None
    """Ends each webhook's name in the configuration. Default: `<name>.ctrlpy`."""
    labels: Mapping[str, str] | None = None
    """For the configurations."""
    owner: Resource | Literal["namespace"] | None = None
    """A cluster-scoped object, or `namespace`, with which the configurations are deleted."""
    register: bool | None = None
    """False leaves the configurations and CRDs to someone else. It needs `cert_dir`."""
    cert_dir: Path | None = None
    """Read tls.crt, tls.key and, if present, ca.crt from here, and make no certificates."""
    export_dir: Path | None = None
    """Keep a copy of tls.crt and tls.key here, for this user alone. Default: write no file."""
    ca_secret: str | None = None
    """Default: `<name>-webhook-ca`."""
    server_secret: str | None = None
    """Default: `<name>-webhook-server`."""
    secret_labels: Mapping[str, str] | None = None
    """For those two Secrets."""
    lifetime: timedelta | None = None
    """Of each authority and its certificate, renewed with a third left. Default: 30 days."""
    overlap: timedelta | None = None
    """How long the old and the new authority are both trusted. Default: 24 hours."""


def given(options: WebhookOptions) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class WebhookSettings:
    """`WebhookOptions` with the defaults filled in."""

    mode: str
    url: str | None
    host: str
    port: int
    namespace: str | None
    service: str
    service_port: int
    name: str
    domain: str
    labels: Mapping[str, str]
    owner: Resource | Literal["namespace"] | None = None
    register: bool = True
    cert_dir: Path | None = None
    export_dir: Path | None = None
    ca_secret: str
    server_secret: str
    secret_labels: Mapping[str, str]
    lifetime: timedelta = timedelta(days=30)
    overlap: timedelta

    @property
    def interval(self) -> float:
        """The seconds between looks at the Secrets, the files and the registration."""
        return min(60.0, self.overlap.total_seconds() / 20)

    @property
    def base_url(self) -> str:
        if self.mode == "url":
            host = LOOPBACK if self.host in ("", "0.0.0.0", "::") else self.host
            host = f"[{host}]" if ":" in host else host
            return _split(self.url or f"{host}:{self.port}").geturl().rstrip("/")
        return f"https://{self.service}.{self.namespace}:{self.service_port}"

    @property
    def sans(self) -> list[str]:
        if self.mode == "url":
            return [urlsplit(self.base_url).hostname or ""]
        qualified = f"{self.service}.{self.namespace}"
        return [self.service, qualified, f"{qualified}.svc"]

    def bound_to(self, port: int) -> "WebhookSettings":
        return dataclasses.replace(self, port=port, service_port=self.service_port or port)


def resolve(
    chosen: WebhookOptions, defaults: Mapping[str, Any], config: Config, *, in_sandbox: bool
) -> WebhookSettings:
    """`defaults` are the plugins', and include a name."""
    ignored = _OF_A_REAL_CLUSTER if in_sandbox else ()
    values = {key: value for key, value in defaults.items() if key not in ignored} | given(chosen)
    name, url = values["name"], values.setdefault("url", None)
    mode = values.setdefault("mode", "url" if url or in_sandbox else "service")
    url_port = _split(url).port if url and mode == "url" else None
    if url_port and chosen.port is None:
        values["port"] = url_port
    port = values.setdefault("port", 0 if in_sandbox else 9443)
    values["service_port"] = values.get("service_port") or port
    fallbacks: dict[str, Any] = {
        "host": LOOPBACK if in_sandbox or mode == "url" else "",
        "namespace": config.namespace if config.in_cluster else None,
        "service": name,
        "domain": f"{name}.ctrlpy",
        "labels": {},
        "ca_secret": f"{name}-webhook-ca",
        "server_secret": f"{name}-webhook-server",
        "secret_labels": {},
        "overlap": min(timedelta(hours=24), values.get("lifetime", WebhookSettings.lifetime) / 3),
    }
    settings = WebhookSettings(**(fallbacks | values))
    if fault := next(_faults(settings, in_sandbox=in_sandbox), None):
        raise SetupError(f"webhooks: {fault}")
    return settings


def _faults(settings: WebhookSettings, *, in_sandbox: bool) -> Iterator[str]:
    if settings.mode not in ("service", "url", "url-service"):
        yield f"the mode must be service, url or url-service, not {settings.mode!r}"
    if settings.mode == "url" and not (settings.url or in_sandbox):
        yield "the mode url needs --webhook-url, the address at which the API server finds us"
    if settings.mode != "url" and not settings.namespace:
        yield (
            "outside a cluster, give --webhook-url for the API server to call, or "
            "--webhook-namespace for a Service, or --sandbox"
        )
    if not (0 <= settings.port <= 65535 and 0 <= settings.service_port <= 65535):
        yield "a port must be from 0 to 65535"
    for field in ("name", "domain", "service", "namespace", "ca_secret", "server_secret"):
        if (value := getattr(settings, field)) is not None and not DNS_NAME.fullmatch(value):
            yield f"the {field} {value!r} must be lower-case letters, digits, '-' and '.'"
    if "." not in settings.domain:
        yield f"the domain needs a dot, as in example.com, not {settings.domain!r}"
    if settings.ca_secret == settings.server_secret:
        yield "ca_secret and server_secret must differ"
    if not timedelta(0) < settings.overlap <= settings.lifetime / 3:
        yield "the overlap must be above zero, and at most a third of the lifetime"
    if not (settings.register or settings.cert_dir):
        yield "whoever registers them must also provide the certificate: give --webhook-cert-dir"
    if settings.cert_dir and settings.export_dir:
        yield "certificates are either read from a folder or written to one, not both"
    if isinstance(owner := settings.owner, Resource) and owner.namespace:
        yield f"the owner must be cluster-scoped, and {owner} is not"


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        plain = not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme == "https" and is_host(parts.hostname) and parts.port != 0 and plain:
            return parts
    except ValueError:
        pass
    raise SetupError("webhooks: the URL must be like host:9443 or https://host:9443/prefix")
