"""The control plane's managed secrets, in the layout of Gardener's secrets manager.

They are immutable, so a change is a new Secret with a new name. Each is found by its labels. The
unused ones go last, so that a pass may be cut off at any point.
"""

import secrets
import string
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta

from ctrlpy import Client, ObjectMeta, RetryError
from ctrlpy.api.core_v1 import Secret
from ctrlpy.pki import Authority, Leaf, LeafSpec, PkiError, bundle

_OURS = {"managed-by": "secrets-manager", "manager-identity": "provider-local-controlplane"}
_CA = "ca-provider-local-controlplane"
_SERVER = "provider-local-dummy-server"
_CLIENT = "provider-local-dummy-client"
_AUTH = "provider-local-dummy-auth"
_ISSUED, _VALID_UNTIL = "issued-at-time", "valid-until-time"
_ROTATION = "last-rotation-initiation-time"
_TEN_YEARS = timedelta(days=3650)
_LEAST_MARGIN = timedelta(days=10)


def renewal_time(issued: datetime, valid_until: datetime) -> datetime:
    return min(issued + (valid_until - issued) * 0.8, valid_until - _LEAST_MARGIN)


async def ensure_secrets(
    client: Client,
    namespace: str,
    *,
    rotation_started: datetime | None,
    rotation_completing: bool,
    now: datetime | None = None,
) -> None:
    existing = await client.list(Secret, namespace=namespace, labels=_OURS)
    store = _Store(client, namespace, existing, now or datetime.now(UTC))

    rotation = str(int(rotation_started.timestamp())) if rotation_started else ""
    current = await store.authority(rotation)
    previous = None if rotation_completing else store.predecessor(rotation)
    await store.bundle([current, previous] if previous else [current])

    # Clients trust the new authority only once they have the bundle, so the server changes last.
    service = [_SERVER, namespace, "svc", "cluster.local"]
    names = [".".join(service[:parts]) for parts in range(1, len(service) + 1)]
    server = LeafSpec(common_name=_SERVER, usages=["server"], sans=names, lifetime=_TEN_YEARS)
    await store.leaf(_SERVER, server, previous or current)
    user = LeafSpec(
        common_name="extensions.gardener.cloud:provider-local:dummy-client",
        organizations=["extensions.gardener.cloud:provider-local:dummy"],
        usages=["client"],
        lifetime=_TEN_YEARS,
    )
    await store.leaf(_CLIENT, user, current)
    await store.password(_AUTH, timedelta(hours=1))

    for secret in existing:
        if secret.name not in store.in_use:
            await client.delete(secret)


async def delete_secrets(client: Client, namespace: str) -> None:
    for secret in await client.list(Secret, namespace=namespace, labels=_OURS):
        await client.delete(secret)


class _Store:
    def __init__(
        self, client: Client, namespace: str, existing: list[Secret], now: datetime
    ) -> None:
        self._client, self._namespace, self._now = client, namespace, now
        self._newest_first = sorted(existing, key=lambda each: _time(each, _ISSUED), reverse=True)
        self.in_use: set[str] = set()

    async def authority(self, rotation: str) -> Authority:
        if found := self._use(_CA, lambda each: _rotation(each) == rotation):
            return _authority(found)
        made = await Authority.generate(_CA, lifetime=_TEN_YEARS, now=self._now)
        data = {"ca.crt": made.cert_pem, "ca.key": made.key_pem}
        await self._create(_CA, data, _TEN_YEARS, {"persist": "true", _ROTATION: rotation})
        return made

    def predecessor(self, rotation: str) -> Authority | None:
        found = self._use(_CA, lambda each: _rotation(each) != rotation)
        return _authority(found) if found else None

    async def bundle(self, authorities: list[Authority]) -> None:
        data = {"bundle.crt": bundle(each.certificate for each in authorities)}
        if not self._use(f"{_CA}-bundle", lambda each: each.data == data):
            await self._create(f"{_CA}-bundle", data, None, {"bundle-for": _CA})

    async def leaf(self, name: str, spec: LeafSpec, issuer: Authority) -> None:
        def sound(secret: Secret) -> bool:
            try:
                leaf = Leaf.from_pem(secret.data["tls.crt"], secret.data["tls.key"])
            except (KeyError, PkiError):
                return False
            return self._fresh(secret) and leaf.certificate.is_issued_by(issuer.certificate)

        if not self._use(name, sound):
            made = await issuer.issue(spec, now=self._now)
            data = {"tls.crt": made.cert_pem, "tls.key": made.key_pem}
            await self._create(name, data, spec.lifetime, {})

    async def password(self, name: str, lifetime: timedelta) -> None:
        if not self._use(name, self._fresh):
            alphabet = string.ascii_letters + string.digits
            password = "".join(secrets.choice(alphabet) for _ in range(32))
            data = {"username": b"admin", "password": password.encode()}
            await self._create(name, data, lifetime, {})

    def _fresh(self, secret: Secret) -> bool:
        return self._now < renewal_time(_time(secret, _ISSUED), _time(secret, _VALID_UNTIL))

    def _use(self, name: str, fits: Callable[[Secret], bool]) -> Secret | None:
        for secret in self._newest_first:
            if secret.metadata.labels.get("name") == name and fits(secret):
                self.in_use.add(secret.name)
                return secret
        return None

    async def _create(
        self, name: str, data: dict[str, bytes], lifetime: timedelta | None, more: Mapping[str, str]
    ) -> None:
        labels = {**_OURS, **more, "name": name, _ISSUED: str(int(self._now.timestamp()))}
        if lifetime:
            labels[_VALID_UNTIL] = str(int((self._now + lifetime).timestamp()))
        unique = f"{name}-{secrets.token_hex(4)}"
        metadata = ObjectMeta(name=unique, namespace=self._namespace, labels=labels)
        await self._client.create(Secret(metadata=metadata, immutable=True, data=data))


def _rotation(secret: Secret) -> str:
    return secret.metadata.labels.get(_ROTATION, "")


def _time(secret: Secret, label: str) -> datetime:
    try:
        return datetime.fromtimestamp(int(secret.metadata.labels.get(label, "")), UTC)
    except (ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(0, UTC)


def _authority(secret: Secret) -> Authority:
    try:
        return Authority.from_pem(secret.data.get("ca.crt", b""), secret.data.get("ca.key", b""))
    except PkiError as error:
        raise RetryError(f"{secret}: {error}; restore it, or delete it to get a new CA") from None
