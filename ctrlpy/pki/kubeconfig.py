"""Self-contained kubeconfigs that log in with a client certificate."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

from ctrlpy.pki.certificates import Leaf, read_bundle
from ctrlpy.pki.errors import PkiError

_MAX_SIZE = 2**20
_TEMPLATE = """\
apiVersion: v1
kind: Config
clusters:
- name: {cluster}
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: {user}
  user:
    client-certificate-data: {cert}
    client-key-data: {key}
contexts:
- name: {context}
  context:
    cluster: {cluster}
    user: {user}
current-context: {context}
"""


def server_url(host: str, port: int) -> str:
    """`https://host:port`, with an IPv6 address in brackets."""
    bracket = ":" in host and not host.startswith("[")
    url = f"https://[{host}]:{port}" if bracket else f"https://{host}:{port}"
    _check_server(url)
    if urlsplit(url).port != port or "@" in host:
        raise PkiError("the host must be a DNS name or an IP address, without scheme or path")
    return url


def _check_server(server: str) -> None:
    try:
        url = urlsplit(server)
        valid = url.scheme == "https" and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise PkiError("the kubeconfig's server must have the form https://host:port")


@dataclass(frozen=True, kw_only=True)
class Kubeconfig:
    """One cluster and one user, joined by the current context `<user>@<cluster>`."""

    cluster: str
    server: str
    ca_pem: bytes = field(repr=False)
    user: str
    client: Leaf

    def __post_init__(self) -> None:
        _check_server(self.server)
        read_bundle(self.ca_pem)

    def to_yaml(self) -> bytes:
        blobs = {"ca": self.ca_pem, "cert": self.client.cert_pem, "key": self.client.key_pem}
        values = {name: base64.b64encode(blob).decode() for name, blob in blobs.items()}
        values.update(cluster=self.cluster, server=self.server, user=self.user)
        values["context"] = f"{self.user}@{self.cluster}"
        quoted = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
        return _TEMPLATE.format_map(quoted).encode()

    @classmethod
    def from_yaml(cls, text: bytes | str) -> Self:
        """Reads the current context. It opens no file and runs no command that the text names."""
        import yaml

        if len(text) > _MAX_SIZE:
            raise PkiError("the kubeconfig is larger than the limit of 1 MiB")
        try:
            # This loader keeps every scalar a string, and is Python, so nesting cannot crash it.
            config = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError):
            raise PkiError("the kubeconfig is not valid YAML") from None
        context = _entry(config, "context", _text(config, "current-context"))
        cluster = _entry(config, "cluster", _text(context, "cluster"))
        user = _entry(config, "user", _text(context, "user"))
        cert, key = _data(user, "client-certificate-data"), _data(user, "client-key-data")
        return cls(
            cluster=context["cluster"],
            server=_text(cluster, "server"),
            ca_pem=_data(cluster, "certificate-authority-data"),
            user=context["user"],
            client=Leaf.from_pem(cert, key),
        )


def _entry(config: dict[str, Any], kind: str, name: str) -> Any:
    for entry in config.get(f"{kind}s", ()):
        if isinstance(entry, dict) and entry.get("name") == name:
            return entry.get(kind)
    raise PkiError(f"the kubeconfig lacks the {kind} that it refers to")


def _text(section: object, key: str) -> str:
    value = section.get(key) if isinstance(section, dict) else None
    if not value or not isinstance(value, str):
        raise PkiError(f"the kubeconfig has no {key}")
    return value


def _data(section: object, key: str) -> bytes:
    text = _text(section, key)
    try:
        return base64.b64decode(text)
    except ValueError:
        raise PkiError(f"the kubeconfig's {key} is not valid base64") from None
