"""The present credentials of a connection, and their renewal.

At most one renewal runs at a time, in a task of its own: every caller shares its outcome, and a
caller that is cancelled does not take it from the others.
"""

import asyncio
import math
import ssl
import time
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from ctrlpy.rest.auth_providers import provider_token
from ctrlpy.rest.errors import ConfigError, Unauthorized
from ctrlpy.rest.exec_plugin import Issued, run_plugin
from ctrlpy.rest.settings import Endpoint, Pairs, User, bearer, header_value, read_file, read_pem
from ctrlpy.rest.timers import Timers
from ctrlpy.rest.tls import client_context
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)


@dataclass(frozen=True, repr=False)
class Identity:
    """What a request needs to prove who sent it. Equal if nothing rotated."""

    headers: Pairs
    tls: ssl.SSLContext


class Credentials:
    """Keeps a connection's token and TLS context up to date."""

    def __init__(self, cluster: Endpoint, user: User, timers: Timers) -> None:
        self._cluster = cluster
        self._timers = timers
        agent = f"{_user_agent()} {user.agent}".rstrip()
        self._fixed_headers = (("User-Agent", agent), *user.impersonation)
        if cluster.server.startswith("http:"):
            if user.authorization or user.token_file or user.certificate or _has_issuer(user):
                log.warning("Credentials are not sent over plain HTTP", server=cluster.server)
            user = User()
        self._user = user
        self._identity: Identity | None = None
        self._tls_inputs: tuple[bytes | None, ...] = ()
        self._issued: Issued | None = None
        self._issued_until = 0.0
        self._rejected_token: str | None = None
        self._reread_at = 0.0
        self._renewal: asyncio.Task[Identity | str] | None = None

    def open(self) -> None:
        """Read the files, so that a mistake in them is a ConfigError at the start."""
        self._identity = self._build(self._authorization_from_files())
        if not (_has_issuer(self._user) or self._user.authorization_hook):
            self._reread_at = time.monotonic() + self._timers.credentials

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def current(self, action: str) -> Identity:
        """Credentials that are not known to be out of date."""
        if self._identity and time.monotonic() < self._reread_at and not self._issue_is_due():
            return self._identity
        return await self._renewed(action)

    async def replace(self, failed: Identity, action: str, *, rejected: bool) -> bool:
        """Renew after a 401 (`rejected`) or a failed handshake. True if something changed."""
        if self._identity == failed:
            self._reread_at = 0
            if rejected:
                self._rejected_token = self._issued.token if self._issued else None
                self._issued_until = 0
        return await self.current(action) != failed

    def _issue_is_due(self) -> bool:
        # Expiry is by the wall clock, which also runs while the machine sleeps.
        return _has_issuer(self._user) and time.time() >= self._issued_until

    async def _renewed(self, action: str) -> Identity:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(), name="ctrlpy credentials")
        renewal = self._renewal
        await asyncio.wait([renewal])
        outcome = "the connection was closed" if renewal.cancelled() else renewal.result()
        if isinstance(outcome, str):
            raise Unauthorized(f"{action}: no credentials: {outcome}", reason="Unauthorized")
        return outcome

    async def _renew(self) -> Identity | str:
        try:
            authorization = await self._authorization_from_code()
        except ConfigError as error:
            return str(error)
        try:
            self._identity = self._build(authorization or self._authorization_from_files())
        except ConfigError as error:
            if self._identity is None or _has_issuer(self._user) or self._user.authorization_hook:
                self._issued_until = 0
                return str(error)
            # Files are briefly missing or mismatched in the middle of a rotation.
            log.warning("Keeping the previous credentials", error=str(error))
        self._reread_at = time.monotonic() + self._timers.credentials
        return self._identity

    async def _authorization_from_code(self) -> str | None:
        if hook := self._user.authorization_hook:
            try:
                async with asyncio.timeout(self._timers.exec_plugin):
                    authorization = await hook()
            except Exception as error:
                # Its message may quote a token endpoint's answer.
                raise ConfigError(f"the refresh hook raised {type(error).__name__}") from None
            return authorization and header_value(authorization, "the Configuration's token")
        timeout = self._timers.exec_plugin
        if self._user.plugin and self._issue_is_due():
            issued = await run_plugin(self._user.plugin, self._cluster, timeout)
            expires = issued.expiration_timestamp
            self._keep(issued, expires.timestamp() if expires else math.inf)
        if self._user.provider and self._issue_is_due():
            # A server that is starting rejects good tokens, so one is set aside only once.
            rejected, self._rejected_token = self._rejected_token, None
            token, expiry = await provider_token(
                self._user.provider, rejected=rejected, timeout=timeout
            )
            self._keep(Issued(token=token), expiry)
        if self._issued and self._issued.token:
            issuer = "exec plugin" if self._user.plugin else "auth-provider"
            return bearer(self._issued.token, f"the {issuer}'s token")
        return None

    def _keep(self, issued: Issued, expiry: float) -> None:
        self._issued = issued
        # It is renewed a little early, so that it does not expire on the way.
        self._issued_until = expiry - min(10, max(0, expiry - time.time()) / 10)

    def _authorization_from_files(self) -> str | None:
        path = self._user.token_file
        if path is None:
            return self._user.authorization
        try:
            token = read_file(path, "the token file").decode(errors="replace")
            if not token.strip():
                raise ConfigError(f"the token file {path} is empty")
        except ConfigError:
            if self._user.authorization:
                return self._user.authorization
            raise
        return bearer(token, f"the token file {path}")

    def _build(self, authorization: str | None) -> Identity:
        ca = read_pem(self._cluster.ca, "the certificate authority")
        certificate = read_pem(self._user.certificate, "the client certificate")
        key = read_pem(self._user.key, "the client key")
        if self._issued and self._issued.client_certificate_data and self._issued.client_key_data:
            certificate = self._issued.client_certificate_data.encode()
            key = self._issued.client_key_data.encode()
        # Connections are pooled by context, so a new context also means new connections.
        if self._identity and (ca, certificate, key) == self._tls_inputs:
            tls = self._identity.tls
        else:
            insecure = self._cluster.insecure
            tls = client_context(ca=ca, certificate=certificate, key=key, insecure=insecure)
            self._tls_inputs = (ca, certificate, key)
        proof = (("Authorization", authorization),) if authorization else ()
        return Identity(self._fixed_headers + proof, tls)


def _has_issuer(user: User) -> bool:
    """Whether the credentials come from a plugin or an auth provider, and so expire."""
    return user.plugin is not None or user.provider is not None


def _user_agent() -> str:
    try:
        return f"ctrlpy/{version('ctrlpy')}"
    except PackageNotFoundError:
        return "ctrlpy/unknown"
