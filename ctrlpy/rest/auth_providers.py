"""Tokens from a kubeconfig's `auth-provider`, which kubernetes-asyncio fetches.

Its `KubeConfigLoader` is not used, since that checks no certificate of an OIDC issuer and cannot
be told that the server has rejected a token.
"""

import asyncio
import base64
import json
import math
import os
import tempfile
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus
from weakref import WeakValueDictionary

import aiohttp

from ctrlpy.manifests import dump_yaml
from ctrlpy.manifests.client_config import parse_client_config
from ctrlpy.rest.errors import ConfigError
from ctrlpy.rest.settings import AuthProvider, bearer, read_file
from ctrlpy.rest.tls import client_context
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_TOKEN_FIELDS = {"oidc": "id-token", "gcp": "access-token"}
_STORED_FIELDS = ("id-token", "refresh-token")
_locks: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


async def provider_token(
    provider: AuthProvider, *, rejected: str | None, timeout: float
) -> tuple[str, float]:
    """A token that is neither about to expire nor the `rejected` one, and when it expires."""
    try:
        if not _is_usable(provider, rejected):
            async with asyncio.timeout(timeout), _lock():
                await _renew(provider, rejected)
    except TimeoutError:
        problem = f"got no token within {timeout:g} s"
    except ConfigError as error:
        problem = str(error)
    else:
        return provider.config[_TOKEN_FIELDS[provider.name]], _expiry(provider)
    raise ConfigError(f"auth-provider {provider.name}: {problem}")


def _lock() -> asyncio.Lock:
    """Connections take turns, as an issuer may end a session whose refresh token comes twice."""
    return _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


def _is_usable(provider: AuthProvider, rejected: str | None) -> bool:
    token = provider.config.get(_TOKEN_FIELDS[provider.name])
    return bool(token) and token != rejected and _expiry(provider) > time.time() + 10


def _expiry(provider: AuthProvider) -> float:
    """A token that does not say when it expires is used until the server rejects it."""
    with suppress(LookupError, ValueError, TypeError, OverflowError, RecursionError):
        if provider.name == "gcp":
            return datetime.fromisoformat(provider.config["expiry"]).timestamp()
        claims = provider.config["id-token"].split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    return math.inf


async def _renew(provider: AuthProvider, rejected: str | None) -> None:
    if provider.name == "gcp":
        if not _is_usable(provider, rejected):
            provider.config.update(await _ask_gcloud(provider.config))
        return
    # kubectl may have renewed the tokens since we read them, and so used up our refresh token.
    with suppress(ConfigError, ValueError):
        stored = _tokens(_stored_config(_read(provider), provider))
        if stored != provider.stored:
            provider.stored.clear()
            provider.stored.update(stored)
            provider.config.update(stored)
    if _is_usable(provider, rejected):
        return
    provider.config.update(await _ask_issuer(provider))
    try:
        _store(provider)
    except (ConfigError, OSError, ValueError) as error:
        log.warning(
            "Cannot save the renewed OIDC tokens, so the next start may have to sign in again",
            kubeconfig=str(provider.kubeconfig),
            error=getattr(error, "strerror", None) or str(error),
        )


async def _ask_gcloud(config: Any) -> dict[str, str]:
    from kubernetes_asyncio.config.google_auth import google_auth_credentials

    if "cmd-path" not in config or "cmd-args" not in config:
        raise ConfigError("a new token needs cmd-path and cmd-args; use gke-gcloud-auth-plugin")
    try:
        issued = await google_auth_credentials(config)
    except OSError as error:
        raise ConfigError(f"cannot run {config['cmd-path']}: {error.strerror}") from None
    except Exception:
        issued = None
    if issued is None or not issued.token or not isinstance(issued.token, str):
        raise ConfigError(f"{config['cmd-path']} printed no token; sign in with gcloud again")
    return {"access-token": issued.token, "expiry": str(issued.expiry)}


async def _ask_issuer(provider: AuthProvider) -> dict[str, str]:
    from kubernetes_asyncio.config.openid import OpenIDRequestor

    config = provider.config
    if not config.get("refresh-token"):
        raise ConfigError("there is no valid id-token and no refresh-token; sign in again")
    tls = client_context(ca=_issuer_ca(provider), certificate=None, key=None, insecure=False)
    # It passes the context on to aiohttp under a deprecated name, which our users cannot mend.
    warnings.filterwarnings(
        "ignore", category=DeprecationWarning, module=r"kubernetes_asyncio\.config\.openid"
    )
    # OAuth wants the client's name and secret form-encoded inside the Authorization header.
    client = quote_plus(config["client-id"]), quote_plus(config.get("client-secret", ""))
    requestor = OpenIDRequestor(client[0], client[1], config["idp-issuer-url"], tls)
    try:
        answer = await requestor.refresh_token(config["refresh-token"])
    except Exception as error:
        raise ConfigError(_issuer_failure(error)) from None
    fields = answer if isinstance(answer, dict) else {}
    issued = {name: fields.get(name.replace("-", "_")) for name in _STORED_FIELDS}
    tokens = _tokens(issued)
    if "id-token" not in tokens:
        raise ConfigError("the issuer sent no id_token; sign in again with the scope openid")
    bearer(tokens["id-token"], "the issuer's id_token")
    return tokens


def _issuer_ca(provider: AuthProvider) -> bytes | None:
    if data := provider.config.get("idp-certificate-authority-data"):
        try:
            return base64.b64decode(data)
        except ValueError:
            raise ConfigError("idp-certificate-authority-data is not base64") from None
    if name := provider.config.get("idp-certificate-authority"):
        # Unlike the kubeconfig's other paths, kubectl starts this one at the working directory.
        return read_file(Path(name), "idp-certificate-authority")
    return None


def _issuer_failure(error: Exception) -> str:
    """What went wrong, in words of our own, since the error's may quote the issuer's answer."""
    cause = error.__context__
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "the issuer's certificate is not trusted; set idp-certificate-authority"
    if isinstance(error, aiohttp.ClientConnectionError):
        return f"cannot reach the issuer ({type(error).__name__}); check idp-issuer-url"
    if isinstance(cause, aiohttp.ClientResponseError) and cause.status >= 400:
        if cause.request_info.method == "GET":
            return f"the issuer answered HTTP {cause.status} to discovery; check idp-issuer-url"
        advice = "; sign in again" if cause.status in (400, 401, 403) else ""
        return f"the issuer answered HTTP {cause.status} to the refresh token{advice}"
    return f"the issuer's answer is not OpenID Connect ({type(error).__name__})"


def _tokens(config: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: token
        for name in _STORED_FIELDS
        if (token := config.get(name)) and isinstance(token, str)
    }


def _read(provider: AuthProvider) -> Any:
    path = provider.kubeconfig
    return parse_client_config(read_file(path, "kubeconfig"), source=str(path))


def _stored_config(content: Any, provider: AuthProvider) -> dict[str, Any]:
    """The provider's section in the file, unless that now names another issuer or client."""
    with suppress(LookupError, TypeError, AttributeError):
        for entry in content["users"]:
            if entry.get("name") == provider.user:
                config: dict[str, Any] = entry["user"]["auth-provider"]["config"]
                if all(
                    config[key] == provider.config[key] for key in ("idp-issuer-url", "client-id")
                ):
                    return config
    raise ConfigError(f"the user {provider.user!r} is no longer in the file as it was")


def _store(provider: AuthProvider) -> None:
    """Write the tokens back as kubectl does, since many issuers honour a refresh token once."""
    tokens = _tokens(provider.config)
    path = provider.kubeconfig.resolve()
    status = path.stat()
    if not status.st_mode & 0o200:
        raise ConfigError("the file is read-only")
    # kubectl takes the same lock for its own edits.
    lock = Path(f"{provider.kubeconfig}.lock")
    try:
        lock.touch(exist_ok=False)
    except FileExistsError:
        raise ConfigError(f"{lock} exists; remove it if no kubectl is running") from None
    try:
        content = _read(provider)
        _stored_config(content, provider).update(tokens)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with open(Path(folder, path.name), "wb") as draft:
                draft.write(dump_yaml(content).encode())
                draft.flush()
                os.fchown(draft.fileno(), status.st_uid, status.st_gid)
                os.fchmod(draft.fileno(), status.st_mode)
                os.fsync(draft.fileno())
            os.replace(draft.name, path)
    finally:
        lock.unlink()
    provider.stored.update(tokens)
