"""Self-managed certificates, which replicas share through two Secrets.

A renewal has three steps, half an overlap apart: the new authority joins the bundle; once callers
have had that bundle, it issues the certificate; the old authority leaves the bundle. All progress
is kept in the Secrets and each write is conditional, so any replica can carry on after any other.
"""

import contextlib
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ctrlpy import pki
from ctrlpy.api.core_v1 import Secret
from ctrlpy.client import Client
from ctrlpy.model import ObjectMeta
from ctrlpy.rest import AlreadyExists, Conflict
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.webhook.certificates import ServingCertificate, Source
from ctrlpy.webhook.options import WebhookSettings

log = get_logger(__name__)

_TRUSTED_SINCE = "webhook.ctrlpy/trusted-since"
_ISSUED_AT = "issued-at-time"
_ATTEMPTS = 5


@dataclass(frozen=True)
class _State:
    """What is missing or damaged is None."""

    ca_secret: Secret
    server_secret: Secret
    authority: pki.Authority | None
    leaf: pki.Leaf | None

    @property
    def bundle(self) -> list[pki.Certificate]:
        own = [self.authority.certificate] if self.authority else []
        return list(dict.fromkeys(own + _certificates(self.ca_secret.data.get("bundle.crt"))))

    @property
    def trusted_since(self) -> float | None:
        return _number(self.ca_secret.metadata.annotations.get(_TRUSTED_SINCE))


class SharedSecrets(Source):
    """Keeps the certificate in Secrets that all replicas read and the leader renews."""

    def __init__(self, settings: WebhookSettings, client: Client, namespace: str) -> None:
        super().__init__(settings)
        self._client = client
        self._namespace = namespace

    async def load(self, serving: ServingCertificate | None) -> ServingCertificate:
        """Makes what is missing, since there may be no leader until webhooks are served."""
        for _ in range(_ATTEMPTS):
            state = await self._read()
            with contextlib.suppress(AlreadyExists, Conflict):
                if state.authority is None or not self._lasts(state.authority.certificate):
                    await self._new_authority(state, serving.bundle if serving else None)
                elif state.leaf is None or not self._usable(state.leaf.certificate, state):
                    # During an upgrade, other replicas may still be called by the earlier names.
                    earlier = state.leaf.certificate.sans if state.leaf else ()
                    await self._new_leaf(state, state.authority, earlier)
                else:
                    return self._to_serve(state, state.leaf, serving)
        raise pki.PkiError(
            f"the Secrets {self.settings.ca_secret} and {self.settings.server_secret} in "
            f"{self._namespace} keep changing: see whether something else writes them"
        )

    async def renew(self) -> None:
        state, margin = await self._read(), self.settings.lifetime / 3
        if state.authority and not state.authority.certificate.time_until_renewal(before=margin):
            with contextlib.suppress(Conflict):
                await self._new_authority(state, None)

    async def trusted(self, bundle: bytes | None) -> None:
        state, now = await self._read(), time.time()
        authority, leaf, secret = state.authority, state.leaf, state.ca_secret
        if authority is None or leaf is None or pki.bundle(state.bundle) != bundle:
            return
        half = self.settings.overlap.total_seconds() / 2
        issued = _number(state.server_secret.metadata.labels.get(_ISSUED_AT)) or 0
        with contextlib.suppress(Conflict):
            if (since := state.trusted_since) is None:
                secret.metadata.annotations[_TRUSTED_SINCE] = f"{now:.3f}"
                await self._client.update(secret)
            elif not leaf.certificate.is_issued_by(authority.certificate):
                if now >= since + min(half, (leaf.certificate.not_after.timestamp() - since) / 2):
                    await self._new_leaf(state, authority, ())
            # The label is rounded down to a second.
            elif len(state.bundle) > 1 and now >= max(issued + 1, since) + half:
                secret.data["bundle.crt"] = authority.certificate.pem
                await self._client.update(secret)

    def _to_serve(
        self, state: _State, leaf: pki.Leaf, serving: ServingCertificate | None
    ) -> ServingCertificate:
        bundle = pki.bundle(state.bundle)
        # A certificate that replaces a deleted one may come from an authority nobody knows yet.
        if serving and state.trusted_since is None and self._usable(serving.certificate, state):
            return replace(serving, bundle=bundle)
        return ServingCertificate.of(leaf, bundle)

    def _lasts(self, certificate: pki.Certificate) -> bool:
        return certificate.not_after.timestamp() > time.time() + 3 * self.interval

    def _usable(self, certificate: pki.Certificate, state: _State) -> bool:
        return (
            self._lasts(certificate)
            and certificate.sans >= set(self.settings.sans)
            and any(map(certificate.is_issued_by, state.bundle))
        )

    async def _read(self) -> _State:
        # In this order, the authority is never older than the certificate.
        server = await self._secret(self.settings.server_secret)
        ca = await self._secret(self.settings.ca_secret)
        authority = leaf = None
        with contextlib.suppress(pki.PkiError, KeyError):
            authority = pki.Authority.from_pem(ca.data["ca.crt"], ca.data["ca.key"])
        with contextlib.suppress(pki.PkiError, KeyError):
            leaf = pki.Leaf.from_pem(server.data["tls.crt"], server.data["tls.key"])
        return _State(ca, server, authority, leaf)

    async def _secret(self, name: str) -> Secret:
        found = await self._client.live.find(Secret, name, self._namespace)
        return found or Secret(metadata=ObjectMeta(name=name, namespace=self._namespace))

    async def _new_authority(self, state: _State, in_use: bytes | None) -> None:
        now = datetime.now(UTC)
        name = f"{self.settings.ca_secret[:48]}@{now.timestamp():.0f}"
        authority = await pki.Authority.generate(name, lifetime=self.settings.lifetime)
        issuer = state.server_secret.data.get("ca.crt")
        earlier = [*state.bundle, *_certificates(issuer), *_certificates(in_use)]
        bundle = [authority.certificate, *(each for each in earlier if each.not_after > now)]
        state.ca_secret.metadata.annotations.pop(_TRUSTED_SINCE, None)
        data = {"ca.crt": authority.cert_pem, "ca.key": authority.key_pem}
        data["bundle.crt"] = pki.bundle(bundle)
        await self._save(state.ca_secret, data, authority.certificate)

    async def _new_leaf(
        self, state: _State, authority: pki.Authority, more_sans: Collection[str]
    ) -> None:
        spec = pki.LeafSpec(
            common_name=self.settings.server_secret[:64],
            usages=["server"],
            sans=sorted({*self.settings.sans, *more_sans}),
            lifetime=authority.certificate.not_after - datetime.now(UTC),
        )
        leaf = await authority.issue(spec)
        data = {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem, "ca.crt": authority.cert_pem}
        await self._save(state.server_secret, data, leaf.certificate)

    async def _save(
        self, secret: Secret, data: Mapping[str, bytes], certificate: pki.Certificate
    ) -> None:
        secret.data |= data
        secret.metadata.labels |= {
            **self.settings.secret_labels,
            "name": secret.name[:63].rstrip("-."),
            _ISSUED_AT: str(int(time.time())),
            "valid-until-time": str(int(certificate.not_after.timestamp())),
        }
        await (self._client.update if secret.metadata.uid else self._client.create)(secret)
        until = certificate.not_after.isoformat()
        log.info("issued a webhook certificate", secret=str(secret.key), until=until)


def _certificates(pem: bytes | None) -> list[pki.Certificate]:
    try:
        return pki.read_bundle(pem or b"")
    except pki.PkiError:
        return []


def _number(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None
