"""Self-contained kubeconfigs that log in with a client certificate."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

from ctrlpy.pki.certificates import Leaf, read_bundle
from ctrlpy.pki.errors import PkiError

_MAX_SIZE = 2**20
_MAX_URL = 4096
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
{login}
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
    # Parsing a URL normalises its Unicode, which can take quadratic time.
    if len(server) > _MAX_URL:
        raise PkiError(f"the kubeconfig's server is over the limit of {_MAX_URL:,} characters")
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
    """The name of the cluster's entry."""
    server: str
    """The API server, as `https://host:port`."""
    ca_pem: bytes = field(repr=False)
    """The authorities by which the server's certificate is verified."""
    user: str
    """The name of the user's entry. The server goes by the subject of `client` instead."""
    client: Leaf
    """The certificate and key to log in with."""

    def __post_init__(self) -> None:
        _check_server(self.server)
        read_bundle(self.ca_pem)

    def to_yaml(self) -> bytes:
        """The text of the file, which holds the client's private key."""
        login = {
            "client-certificate-data": _base64(self.client.cert_pem),
            "client-key-data": _base64(self.client.key_pem),
        }
        return kubeconfig_text(
            cluster=self.cluster,
            server=self.server,
            ca_pem=self.ca_pem,
            user=self.user,
            login=login,
        )

    @classmethod
    def from_yaml(cls, text: bytes | str) -> Self:
        """Reads the current context. It opens no file and runs no command that the text names."""
        from ctrlpy.manifests.client_config import parse_client_config
        from ctrlpy.manifests.errors import ManifestError

        if len(text) > _MAX_SIZE:
            raise PkiError("the kubeconfig is larger than the limit of 1 MiB")
        try:
            config = parse_client_config(text, source="kubeconfig", untrusted=True)
        except ManifestError as error:
            where = f" at line {error.line}" if error.line else ""
            problem = error.problem.removeprefix("invalid YAML: ")
            raise PkiError(f"the kubeconfig is not valid YAML{where}: {problem}") from None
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


def kubeconfig_text(
    *, cluster: str, server: str, ca_pem: bytes, user: str, login: Mapping[str, str]
) -> bytes:
    """`login` has the keys and values of the user's entry."""
    values = {"cluster": cluster, "server": server, "ca": _base64(ca_pem), "user": user}
    values["context"] = f"{user}@{cluster}"
    quoted = {name: _quoted(value) for name, value in values.items()}
    entry = "\n".join(f"    {key}: {_quoted(value)}" for key, value in login.items())
    return _TEMPLATE.format(**quoted, login=entry).encode()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _base64(blob: bytes) -> str:
    return base64.b64encode(blob).decode()


def _entry(config: dict[str, Any], kind: str, name: str) -> Any:
    entries = config.get(f"{kind}s")
    for entry in entries if isinstance(entries, list) else ():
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
