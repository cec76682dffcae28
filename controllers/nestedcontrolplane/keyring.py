"""A control plane's keys and certificates, kept in Secrets.

Three rules make a crash harmless. An authority is only ever created, so the server refuses a
second one. A leaf is signed only by an authority that was read back from its Secret. And a
certificate is written in one request with its key.
"""

import contextlib
from collections.abc import Iterator
from datetime import timedelta

from controllers.nestedcontrolplane.certificates import (
    ADMIN,
    AUTHORITIES,
    CERT,
    KEY,
    KUBECONFIG,
    SERVICE_ACCOUNT_KEYS,
    WantedLeaf,
)
from controllers.nestedcontrolplane.clusters import Endpoint
from controllers.nestedcontrolplane.kinds import NestedControlPlane
from controllers.nestedcontrolplane.names import Names
from ctrlpy import AlreadyExists, Client, Events, ObjectMeta, Result, RetryError, owners, pki
from ctrlpy.api.core_v1 import Secret

_TYPE = "cluster.x-k8s.io/secret"


class Waiting(Exception):
    """Something that is watched does not exist yet, so no retry is needed."""


class Keyring:
    """Lives for one pass."""

    def __init__(
        self, client: Client, events: Events, plane: NestedControlPlane, names: Names
    ) -> None:
        self._client = client
        self._events = events
        self._plane = plane
        self._names = names
        self._deadlines: list[timedelta] = []

    @property
    def next_renewal(self) -> Result | None:
        """When the first of the certificates ensured so far needs another look."""
        return Result(requeue_after=min(self._deadlines)) if self._deadlines else None

    async def read(self, suffix: str, key: str) -> bytes:
        return _value(await self._get(suffix), key)

    async def ensure_authorities(self) -> None:
        for suffix in (*AUTHORITIES, SERVICE_ACCOUNT_KEYS):
            secret = await self._find(suffix) or await self._create_authority(suffix)
            pem = _value(secret, CERT)
            if suffix in AUTHORITIES:
                with _about(str(secret)):
                    certificate = pki.read_bundle(pem)[0]
                if not (left := certificate.time_until_renewal(before=timedelta(0))):
                    raise RetryError(f"{secret} has expired; replace it, or delete it")
                self._deadlines.append(left)

    async def ensure_leaf(self, wanted: WantedLeaf) -> None:
        secret = await self._find(wanted.suffix)
        if self._is_foreign(secret):
            return
        stored = secret.data if secret else {}
        authority = await self._authority(wanted.issuer)
        leaf = await authority.ensure(
            wanted.spec, cert_pem=stored.get(CERT), key_pem=stored.get(KEY)
        )
        await self._store(wanted.suffix, secret, {CERT: leaf.cert_pem, KEY: leaf.key_pem})
        self._deadlines.append(wanted.spec.time_until_renewal(leaf))

    async def ensure_kubeconfig(self, endpoint: Endpoint) -> None:
        secret = await self._find("kubeconfig")
        if self._is_foreign(secret):
            return
        with _about(f"spec.controlPlaneEndpoint of Cluster {self._names.cluster}"):
            server = pki.server_url(endpoint.host, endpoint.port)
        authority = await self._authority("ca")
        admin = _admin_in(secret)
        if admin is None or authority.renewal_reason(admin, ADMIN):
            admin = await authority.issue(ADMIN)
        kubeconfig = pki.Kubeconfig(
            cluster=self._names.cluster,
            server=server,
            ca_pem=authority.cert_pem,
            user=self._names.of("admin"),
            client=admin,
        )
        await self._store("kubeconfig", secret, {KUBECONFIG: kubeconfig.to_yaml()})
        self._deadlines.append(ADMIN.time_until_renewal(admin))

    async def _find(self, suffix: str) -> Secret | None:
        return await self._client.find(Secret, self._names.of(suffix), self._names.namespace)

    async def _get(self, suffix: str) -> Secret:
        if secret := await self._find(suffix):
            return secret
        raise Waiting(f"waiting for Secret {self._names.of(suffix)}")

    def _is_foreign(self, secret: Secret | None) -> bool:
        return secret is not None and not owners.is_controlled_by(secret, self._plane)

    async def _authority(self, suffix: str) -> pki.Authority:
        secret = await self._get(suffix)
        cert_pem, key_pem = _value(secret, CERT), _value(secret, KEY)
        with _about(str(secret)):
            return pki.Authority.from_pem(cert_pem, key_pem)

    async def _create_authority(self, suffix: str) -> Secret:
        if suffix == SERVICE_ACCOUNT_KEYS:
            pair = await pki.KeyPair.generate()
            data = {CERT: pair.public_pem, KEY: pair.key_pem}
        else:
            authority = await pki.Authority.generate("kubernetes")
            data = {CERT: authority.cert_pem, KEY: authority.key_pem}
        try:
            secret = await self._create(suffix, data)
        except AlreadyExists:
            name = self._names.of(suffix)
            return await self._client.live.get(Secret, name, self._names.namespace)
        if self._plane.status.initialized:
            message = f"{secret} was missing and is new; what the old key signed is not trusted"
            self._events.warning(self._plane, "AuthorityRecreated", message)
        return secret

    async def _create(self, suffix: str, data: dict[str, bytes]) -> Secret:
        metadata = ObjectMeta(name=self._names.of(suffix), labels=self._names.labels)
        secret = Secret(metadata=metadata, type=_TYPE, data=data)
        return await self._client.create(secret, owner=self._plane)

    async def _store(self, suffix: str, secret: Secret | None, data: dict[str, bytes]) -> None:
        # Not `apply`: a Secret's type cannot change, and the upstream controller's is Opaque.
        if secret is None:
            await self._create(suffix, data)
            return
        before = secret.to_dict()
        secret.data |= data
        secret.metadata.labels |= self._names.labels
        if secret.to_dict() != before:
            await self._client.update(secret)


def _value(secret: Secret, key: str) -> bytes:
    if not (value := secret.data.get(key)):
        raise RetryError(f"{secret} has no {key}; add it, or delete the Secret to get a new one")
    return value


def _admin_in(secret: Secret | None) -> pki.Leaf | None:
    if secret is None:
        return None
    try:
        return pki.Kubeconfig.from_yaml(secret.data.get(KUBECONFIG, b"")).client
    except pki.PkiError:
        return None


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except pki.PkiError as error:
        raise RetryError(f"{subject}: {error}") from None
