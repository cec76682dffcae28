"""The parts of a configuration, whatever it was read from."""

import base64
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ctrlpy.rest.errors import ConfigError

_HOST = re.compile(rb"[\w:.%-]+")
_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
_MAX_HOST = 1024
_MAX_URL = 4096

# A path is read again from time to time, so that it can rotate.
Pem = bytes | Path
Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Endpoint:
    """Where the server is and how to recognise it."""

    server: str
    ca: Pem | None = None
    insecure: bool = False
    tls_server_name: str | None = None
    proxy: str | None = None
    proxy_headers: Pairs = ()
    disable_compression: bool = False

    @property
    def wants_gzip(self) -> bool:
        """On loopback, compression would only cost CPU time."""
        local = not self.proxy and _LOOPBACK.fullmatch(urlsplit(self.server).hostname or "")
        return not (local or self.disable_compression)


@dataclass(frozen=True, kw_only=True, repr=False)
class ExecPlugin:
    """A program that prints credentials."""

    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: Pairs = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    cluster_config: Any = None


@dataclass(frozen=True, kw_only=True, repr=False)
class AuthProvider:
    """A kubeconfig's `auth-provider`."""

    name: str
    config: dict[str, str] = field(hash=False)
    """Renewed tokens replace the old ones here, for every connection that shares the Config."""
    kubeconfig: Path
    user: str
    """The name of the entry in `kubeconfig`, to which renewed tokens are written back."""
    stored: dict[str, str] = field(default_factory=dict, compare=False)
    """The tokens last seen in the file, by which to tell that somebody else has renewed them."""


@dataclass(frozen=True, kw_only=True, repr=False)
class User:
    """Who we are."""

    authorization: str | None = None
    authorization_hook: Callable[[], Awaitable[str | None]] | None = None
    token_file: Path | None = None
    certificate: Pem | None = None
    key: Pem | None = None
    plugin: ExecPlugin | None = None
    provider: AuthProvider | None = None
    impersonation: Pairs = ()
    agent: str = ""
    """Added to the User-Agent, to tell apart clients that share these credentials."""


def server_url(server: str) -> str:
    """The URL that request paths are appended to."""
    check_url_length(server, "server")
    try:
        url = urlsplit(server if "://" in server else f"https://{server}")
        valid = url.scheme in ("http", "https") and is_host(url.hostname) and url.port != 0
    except ValueError:
        valid = False
    # The URL is not quoted, as a malformed one may hold a password.
    if not valid or " " in server or not server.isprintable():
        raise ConfigError("server must be a URL such as https://host:6443")
    if "@" in url.netloc or url.query or url.fragment:
        raise ConfigError("server must be a URL without user name, password, query or fragment")
    return url.geturl().rstrip("/")


def check_url_length(url: str, what: str) -> None:
    """Parsing a URL normalises its Unicode, which can take quadratic time."""
    if len(url) > _MAX_URL:
        raise ConfigError(f"{what} is over the limit of {_MAX_URL:,} characters")


def is_host(name: str | None) -> bool:
    """Whether this can be looked up and sent in a TLS handshake."""
    if not name or len(name) > _MAX_HOST:
        return False
    try:
        return bool(_HOST.fullmatch(name.encode("idna")))
    except UnicodeError:
        return False


def header_value(value: str, what: str) -> str:
    """The value, if HTTP can carry it."""
    if not value.isprintable():
        raise ConfigError(f"{what} holds a line break or another control character")
    return value


def bearer(token: str, what: str) -> str:
    """The Authorization header for a token."""
    return header_value(f"Bearer {token.strip()}", what)


def basic(username: str, password: str) -> str:
    """The Authorization header for a password."""
    return "Basic " + base64.b64encode(f"{username}:{password}".encode(errors="replace")).decode()


def read_file(path: Path, what: str) -> bytes:
    """The content of a file that a configuration names."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {what} {path}: {error.strerror}") from None


def read_pem(source: Pem | None, what: str) -> bytes | None:
    """The present content of a certificate or key."""
    return read_file(source, what) if isinstance(source, Path) else source
