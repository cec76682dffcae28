"""Finding out which cluster to talk to, and as whom."""

import inspect
import os
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ctrlpy.rest import kubeconfig as kubeconfigs
from ctrlpy.rest.errors import ConfigError
from ctrlpy.rest.proxies import choose_proxy
from ctrlpy.rest.settings import Endpoint, User, basic, read_file, server_url

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

_SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True, repr=False)
class Config:
    """A server and the credentials for it. Make one with `load` or a `from_` method."""

    _cluster: Endpoint
    _user: User
    _: KW_ONLY
    namespace: str = "default"
    """The namespace of the context or the service account, else `default`."""
    in_cluster: bool = False
    """Whether this is the service account of the Pod that the process runs in."""

    @property
    def server(self) -> str:
        """The server's URL."""
        return self._cluster.server

    def __repr__(self) -> str:
        return f"Config(server={self.server!r}, namespace={self.namespace!r})"

    @classmethod
    def load(cls, *, kubeconfig: str | Path | None = None, context: str | None = None) -> Self:
        """Use the first of: `kubeconfig`, `$KUBECONFIG`, the service account, `~/.kube/config`.

        Naming a `context` rules out the service account, and setting `$KUBECONFIG` rules out
        `~/.kube/config`, so that a mistake never leads to another cluster. Raises `ConfigError`
        if there is none, or if it cannot be used.
        """
        if kubeconfig:
            return cls._from_documents([_read(Path(kubeconfig).expanduser())], context)
        listed = [Path(p) for p in os.environ.get("KUBECONFIG", "").split(os.pathsep) if p]
        if documents := _read_those_present(listed):
            return cls._from_documents(documents, context)
        looked = [f"$KUBECONFIG ({os.pathsep.join(map(str, listed)) or 'not set'})"]
        if not context:
            folder = Path(os.environ.get("CTRLPY_SERVICE_ACCOUNT_DIR") or _SERVICE_ACCOUNT_DIR)
            host = os.environ.get("KUBERNETES_SERVICE_HOST")
            if host and os.path.exists(folder / "token"):
                return cls._from_service_account(host, folder.absolute())
            missing = f"{folder / 'token'} is missing" if host else "not in a Pod"
            looked.append(f"the service account ({missing})")
        if not listed:
            default = Path(os.path.expanduser("~/.kube/config"))
            if documents := _read_those_present([default]):
                return cls._from_documents(documents, context)
            looked.append(str(default))
        raise ConfigError(
            f"no cluster is configured; looked at {', '.join(looked)}. "
            "Pass --kubeconfig, or --sandbox to run against a local control plane"
        )

    @classmethod
    def from_kubeconfig(cls, data: bytes | str, *, context: str | None = None) -> Self:
        """Use the content of an untrusted kubeconfig, such as one from a Secret.

        It may neither run a plugin nor name a file, and gets none of this process's credentials.
        """
        return cls._from_documents([kubeconfigs.parse(data, path=None)], context)

    @classmethod
    def from_kubernetes_asyncio(cls, configuration: "Configuration") -> Self:
        """Use a kubernetes-asyncio `Configuration`, whose refresh hook goes on renewing tokens."""

        async def authorization() -> str | None:
            hook: Any = configuration.refresh_api_key_hook
            if hook is not None and inspect.isawaitable(refreshing := hook(configuration)):
                await refreshing
            for name in ("BearerToken", "authorization"):
                if key := configuration.api_key.get(name):
                    return f"{configuration.api_key_prefix.get(name) or ''} {key}".strip()
            if configuration.username:
                return basic(configuration.username, configuration.password or "")
            return None

        def path(name: str | None) -> Path | None:
            return Path(name).absolute() if name else None

        if getattr(configuration, "assert_hostname", None) is not None:
            raise ConfigError("Configuration.assert_hostname is not supported; use tls_server_name")
        server = server_url(configuration.host or "")
        environ = os.environ if getattr(configuration, "trust_env", True) else {}
        cluster = Endpoint(
            server=server,
            ca=path(configuration.ssl_ca_cert),
            insecure=not configuration.verify_ssl,
            tls_server_name=configuration.tls_server_name,
            proxy=choose_proxy(server, configuration.proxy, environ),
            proxy_headers=tuple((configuration.proxy_headers or {}).items()),
        )
        user = User(
            authorization_hook=authorization,
            certificate=path(configuration.cert_file),
            key=path(configuration.key_file or configuration.cert_file),
        )
        return cls(cluster, user)

    @classmethod
    def _from_documents(cls, documents: list[kubeconfigs.Document], context: str | None) -> Self:
        cluster, user, namespace = kubeconfigs.select(documents, context)
        return cls(cluster, user, namespace=namespace)

    @classmethod
    def _from_service_account(cls, host: str, folder: Path) -> Self:
        port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
        server = server_url(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        proxy = choose_proxy(server, None, os.environ)
        namespace = ""
        if (folder / "namespace").exists():
            namespace = read_file(folder / "namespace", "the namespace file").decode().strip()
        return cls(
            Endpoint(server=server, ca=folder / "ca.crt", proxy=proxy),
            User(token_file=folder / "token"),
            namespace=namespace or "default",
            in_cluster=True,
        )


def _read(path: Path) -> kubeconfigs.Document:
    return kubeconfigs.parse(read_file(path, "kubeconfig"), path=path)


def _read_those_present(paths: list[Path]) -> list[kubeconfigs.Document]:
    documents = (_read(path) for path in paths if os.path.exists(path))
    return [document for document in documents if not document.is_empty]


def with_server(config: Config, server: str) -> Config:
    """The same credentials for another address."""
    return replace(config, _cluster=replace(config._cluster, server=server_url(server)))


def with_user_agent(config: Config, agent: str) -> Config:
    """The same credentials, with `agent` at the end of the User-Agent header."""
    return replace(config, _user=replace(config._user, agent=agent))
