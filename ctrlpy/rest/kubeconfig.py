"""Reading and merging kubeconfig files as kubectl does."""

import base64
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from ctrlpy.manifests.client_config import parse_client_config
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.rest.errors import ConfigError
from ctrlpy.rest.proxies import choose_proxy
from ctrlpy.rest.settings import (
    AuthProvider,
    Endpoint,
    ExecPlugin,
    Pairs,
    Pem,
    User,
    basic,
    bearer,
    header_value,
    is_host,
    server_url,
)

_T = TypeVar("_T")
_EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_LOCAL_FIELDS = (
    *("exec", "auth-provider"),
    *("tokenFile", "client-certificate", "client-key", "certificate-authority"),
)
_MAX_UNTRUSTED_BYTES = 1 << 20
_MAX_HEADERS = 1 << 20
# Without a space after its colon, `token:abc` is one key, which must not be quoted in full.
_VALUE_IN_FIELD = re.compile(r"(unsupported field `[\w-]{0,40}+)[^`].*", re.DOTALL)


class _Section(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    extensions: list[dict[str, Any]] = []


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Cluster(_Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False


class _Variable(msgspec.Struct):
    name: str
    value: str = ""


class _Exec(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: str | None = None


class _AuthProvider(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    config: dict[str, str] = {}


class _User(_Section):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: _Exec | None = None
    auth_provider: _AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    contexts: list[dict[str, Any]] = []
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []


@dataclass(frozen=True, repr=False)
class Document:
    """One kubeconfig. Without a `path` it is untrusted, and may name nothing on this machine."""

    origin: str
    path: Path | None
    content: _File

    @property
    def is_empty(self) -> bool:
        return self.content == _File()


def parse(data: bytes | str, *, path: Path | None) -> Document:
    """Read a kubeconfig from the file at `path`, or else from an untrusted source."""
    origin = f"kubeconfig {path}" if path else "kubeconfig"
    if path is None and len(data) > _MAX_UNTRUSTED_BYTES:
        raise ConfigError(f"{origin} is larger than 1 MiB")
    try:
        content = parse_client_config(data, source=origin, untrusted=path is None)
    except ManifestError as error:
        where = f" at line {error.line}" if error.line else ""
        problem = error.problem.removeprefix("invalid YAML: ")
        raise ConfigError(f"{origin} is not valid YAML{where}: {problem}") from None
    return Document(origin, path and path.absolute(), _convert(content, _File, origin))


def select(documents: list[Document], context: str | None) -> tuple[Endpoint, User, str]:
    """The cluster, user and namespace of a context. The first document to define a name wins."""
    name = context or next(filter(None, (d.content.current_context for d in documents)), None)
    if not name:
        origins = ", ".join(document.origin for document in documents)
        if all(document.path is None and document.is_empty for document in documents):
            raise ConfigError(f"{origins} is empty")
        advice = (
            "name a context with --context" if documents[0].path else "set it to the one to use"
        )
        raise ConfigError(f"{origins}: no current-context is set; {advice}")
    chosen, _, _ = _find(documents, "context", name, _Context)
    entry, path, where = _find(documents, "cluster", chosen.cluster, _Cluster)
    try:
        cluster, user = _cluster(entry, path and path.parent), User()
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    if chosen.user:
        user_entry, path, where = _find(documents, "user", chosen.user, _User)
        try:
            user = _user(chosen.user, user_entry, path, entry)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
    return cluster, user, chosen.namespace or "default"


def _convert(content: object, shape: type[_T], where: str) -> _T:
    try:
        return msgspec.convert({} if content is None else content, shape)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "unsupported field")
        problem = _VALUE_IN_FIELD.sub(r"\1...`", problem)
        raise ConfigError(f"{where}: {problem}") from None


def _find(
    documents: list[Document], section: str, name: str, shape: type[_T]
) -> tuple[_T, Path | None, str]:
    known = []
    for document in documents:
        entries = getattr(document.content, f"{section}s")
        known += [entry["name"] for entry in entries if isinstance(entry.get("name"), str)]
        found = [entry.get(section) for entry in entries if entry.get("name") == name]
        where = f"{document.origin}: {section} {name!r}"
        if len(found) > 1:
            raise ConfigError(f"{where} is defined more than once")
        if found:
            if document.path is None and isinstance(found[0], Mapping):
                _refuse_local_fields(found[0], where)
            return _convert(found[0], shape, where), document.path, where
    origins = ", ".join(document.origin for document in documents)
    raise ConfigError(f"{origins}: no {section} is named {name!r}; there are {sorted(set(known))}")


def _refuse_local_fields(entry: Mapping[str, Any], where: str) -> None:
    if used := [field for field in _LOCAL_FIELDS if entry.get(field) not in (None, "")]:
        raise ConfigError(
            f"{where}: {', '.join(used)} refused, as a kubeconfig given as data may neither run "
            "programs nor read files; embed a token or the *-data fields instead"
        )


def _path(folder: Path | None, name: str) -> Path:
    assert folder is not None, "an untrusted kubeconfig's file references are refused earlier"
    return folder / name


def _pem(field: str, file: str, data: str, folder: Path | None) -> Pem | None:
    if file and data:
        raise ConfigError(f"{field} and {field}-data are both set; keep one")
    if file:
        return _path(folder, file)
    try:
        return base64.b64decode("".join(data.split()), validate=True) or None
    except ValueError:
        raise ConfigError(f"{field}-data is not base64") from None


def _cluster(entry: _Cluster, folder: Path | None) -> Endpoint:
    ca = _pem(
        "certificate-authority",
        entry.certificate_authority,
        entry.certificate_authority_data,
        folder,
    )
    if ca and entry.insecure_skip_tls_verify:
        raise ConfigError("certificate-authority and insecure-skip-tls-verify exclude each other")
    if entry.tls_server_name and not is_host(entry.tls_server_name):
        raise ConfigError("tls-server-name must be a host name")
    server = server_url(entry.server)
    return Endpoint(
        server=server,
        ca=ca,
        insecure=entry.insecure_skip_tls_verify,
        tls_server_name=entry.tls_server_name or None,
        proxy=choose_proxy(server, entry.proxy_url, os.environ),
        disable_compression=entry.disable_compression,
    )


def _user(name: str, entry: _User, path: Path | None, cluster: _Cluster) -> User:
    folder = path and path.parent
    if entry.auth_provider and entry.exec:
        raise ConfigError("auth-provider and exec are both set; keep one")
    has_password = bool(entry.username or entry.password)
    if has_password and (entry.token or entry.token_file):
        raise ConfigError("a token and a username or password are both set; keep one")
    certificate = _pem(
        "client-certificate", entry.client_certificate, entry.client_certificate_data, folder
    )
    key = _pem("client-key", entry.client_key, entry.client_key_data, folder)
    if certificate and not key:
        raise ConfigError("client-certificate needs client-key or client-key-data")
    authorization = bearer(entry.token, "token") if entry.token else None
    if has_password:
        authorization = basic(entry.username, entry.password)
    plugin = _plugin(entry.exec, folder, cluster) if entry.exec else None
    provider = _provider(entry.auth_provider, name, path) if entry.auth_provider else None
    return User(
        authorization=authorization,
        token_file=_path(folder, entry.token_file) if entry.token_file else None,
        certificate=certificate,
        key=key if certificate else None,
        # As in kubectl, any other credential takes the plugin's place.
        plugin=None if authorization or entry.token_file or certificate else plugin,
        # A provider gives way only to what takes the same header.
        provider=None if authorization or entry.token_file else provider,
        impersonation=_impersonation(entry),
    )


def _provider(entry: _AuthProvider, user: str, path: Path | None) -> AuthProvider:
    assert path is not None, "an untrusted kubeconfig's auth-provider is refused earlier"
    if entry.name not in ("oidc", "gcp"):
        raise ConfigError(
            f"auth-provider {entry.name!r} is not supported, only oidc and gcp are; "
            "use the provider's exec plugin (for azure, kubelogin)"
        )
    for field in ("idp-issuer-url", "client-id") if entry.name == "oidc" else ():
        if not entry.config.get(field):
            raise ConfigError(f"auth-provider 'oidc' needs {field} in its config")
    return AuthProvider(name=entry.name, config=entry.config, kubeconfig=path, user=user)


def _plugin(entry: _Exec, folder: Path | None, cluster: _Cluster) -> ExecPlugin:
    if entry.api_version not in _EXEC_VERSIONS:
        raise ConfigError(
            f"exec apiVersion {entry.api_version!r} is not supported; use {_EXEC_VERSIONS[0]}"
        )
    if entry.interactive_mode not in (None, "", "Never", "IfAvailable"):
        raise ConfigError(
            f"exec interactiveMode {entry.interactive_mode!r} is not supported, as an operator "
            "has no terminal; use Never or IfAvailable"
        )
    configs = (e.get("extension") for e in cluster.extensions if e.get("name") == _EXEC_EXTENSION)
    return ExecPlugin(
        api_version=entry.api_version,
        command=str(_path(folder, entry.command)) if os.sep in entry.command else entry.command,
        args=tuple(entry.args or ()),
        env=tuple((variable.name, variable.value) for variable in entry.env or ()),
        install_hint=entry.install_hint or "",
        provide_cluster_info=bool(entry.provide_cluster_info),
        cluster_config=next(configs, None),
    )


def _impersonation(entry: _User) -> Pairs:
    def headers() -> Iterable[tuple[str, str]]:
        if entry.as_user:
            yield "Impersonate-User", entry.as_user
        if entry.as_uid:
            yield "Impersonate-Uid", entry.as_uid
        for group in entry.as_groups:
            yield "Impersonate-Group", group
        for key, values in entry.as_user_extra.items():
            name = f"Impersonate-Extra-{quote(key, safe='', errors='replace')}"
            for value in values:
                yield name, value

    if sum(len(name) + len(value) for name, value in headers()) > _MAX_HEADERS:
        raise ConfigError("the as* fields make headers over the API server's limit of 1 MiB")
    pairs = tuple((name, header_value(value, "an as* field")) for name, value in headers())
    if pairs and not entry.as_user:
        raise ConfigError("as-uid, as-groups and as-user-extra need a user name in `as`")
    return pairs
