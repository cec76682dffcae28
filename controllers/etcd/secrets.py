"""Reads the TLS Secrets, and keeps them from being deleted while an Etcd refers to them."""

from controllers.etcd import children
from controllers.etcd.models import FINALIZER, Etcd
from controllers.etcdmembers.gateway import Credentials, MemberError
from ctrlpy import Builder, Client, MetadataOnly, RetryError, finalizers
from ctrlpy.api.core_v1 import Pod, Secret

# No key is cached.
_Secret = MetadataOnly.of(Secret)


def watch(builder: Builder) -> None:
    builder.references(_Secret, _names)
    builder.index(_Secret, _held)
    builder.index(Etcd, _names)
    builder.needs(Secret, "get", "patch")


async def hold(client: Client, etcd: Etcd) -> None:
    for name in sorted(_names(etcd)):
        secret = await client.find(_Secret, name, etcd.namespace)
        if secret is None or not await finalizers.hold(client, secret, FINALIZER):
            state = "is being deleted" if secret else "does not exist"
            message = f"Secret {etcd.namespace}/{name} {state}; create it, or name another"
            raise RetryError(message)


async def free_unused(client: Client, namespace: str, *, leaving: Etcd | None = None) -> None:
    """`leaving` is an Etcd that is being deleted, and whose StatefulSet is gone."""
    for secret in await client.list(_Secret, namespace=namespace, index=(_held, True)):
        users = await client.list(Etcd, namespace=namespace, index=(_names, secret.name))
        # Two that are deleted together must not each leave it to the other.
        if leaving and secret.name in _names(leaving):
            users = [user for user in users if not user.deleting]
        if not users:
            await finalizers.release(client, secret, FINALIZER)


async def credentials(client: Client, etcd: Etcd, pod: Pod) -> Credentials | None:
    """A Pod is called with the Secrets that it has mounted, which the spec may no longer name."""
    ours = any(volume.name == children.CONFIG_VOLUME for volume in pod.spec.volumes)
    volumes = pod.spec.volumes if ours else children.secret_volumes(etcd)
    sources = {each.name.removeprefix("etcd-tls-"): each.secret for each in volumes if each.secret}
    if "ca" not in sources:
        return None

    async def read(folder: str, key: str) -> bytes:
        secret = await client.live.get(Secret, sources[folder].secret_name or "", etcd.namespace)
        if key not in secret.data:
            raise MemberError(f"{secret} has no {key}")
        return secret.data[key]

    pair = "client" if "client" in sources else "server"
    ca = await read("ca", sources["ca"].items[0].key)
    return Credentials(ca, await read(pair, "tls.crt"), await read(pair, "tls.key"))


def _names(etcd: Etcd) -> set[str]:
    return set(etcd.secrets.values())


def _held(secret: MetadataOnly) -> list[bool]:
    return [True] if finalizers.has(secret, FINALIZER) else []
