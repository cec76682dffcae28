"""What buckets and entries share: the folder, and a finalizer on the Secret that they refer to."""

from typing import TypeVar

import anyio

from controllers.providerlocal.backup.folder import BackupFolder
from controllers.providerlocal.contract import ExtensionReconciler
from controllers.providerlocal.kinds import BackupBucket, BackupEntry
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Builder, PatchHelper, Request, RetryError, TerminalError, finalizers
from ctrlpy.api.core_v1 import Secret

B = TypeVar("B", BackupBucket, BackupEntry)

_HELD = "provider-local.ctrlpy/held-secret"
"""Remembers the Secret, so that it is released even after `spec.secretRef` has changed."""


class BackupReconciler(ExtensionReconciler[B]):
    # The backups are in a folder of the host, and one lock guards the Secrets that objects share.
    shardable = False

    def __init__(self, options: ProviderLocalOptions, folder: BackupFolder) -> None:
        super().__init__(options)
        self.folder = folder
        # Or one user could release a Secret just as the next finds it held.
        self._holding = anyio.Lock()

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        builder.index(self.kind, _secrets_of)
        builder.needs(Secret, "apply", "delete", namespace="*")

    def needs_cluster(self, obj: B, /) -> bool:
        return False

    async def hold_secret(self, obj: B) -> Secret:
        key = _referenced(obj)
        if not (key.name and key.namespace):
            raise TerminalError("spec.secretRef needs a name and a namespace")
        async with self._holding:
            secret = await self.client.get(Secret, *key)
            if not (secret.deleting or await finalizers.hold(self.client, secret, self.finalizer)):
                raise RetryError(f"{secret} was deleted; create it again, or name another")
            for former in _secrets_of(obj) - {key}:
                await self._release(obj, former)
        obj.metadata.annotations[_HELD] = str(key)
        # The pass would save it only after `Succeeded`, which a restart does not take up again.
        await PatchHelper(self.client, obj).patch()
        return secret

    async def release_secret(self, obj: B) -> None:
        async with self._holding:
            for key in _secrets_of(obj):
                await self._release(obj, key)

    async def _release(self, obj: B, key: Request) -> None:
        users = await self.client.list(self.kind, index=(_secrets_of, key), skip_undecodable=True)
        if any(user.name != obj.name and self.is_in_force(user) for user in users):
            return
        if secret := await self.client.find(Secret, *key):
            await finalizers.release(self.client, secret, self.finalizer)


def _referenced(obj: BackupBucket | BackupEntry) -> Request:
    return Request(obj.spec.secret_ref.name, obj.spec.secret_ref.namespace)


def _secrets_of(obj: BackupBucket | BackupEntry) -> set[Request]:
    namespace, _, name = obj.metadata.annotations.get(_HELD, "").partition("/")
    return {key for key in (_referenced(obj), Request(name, namespace)) if all(key)}
