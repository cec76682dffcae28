"""A BackupBucket is a folder."""

import contextlib

from controllers.providerlocal.backup.credentials import BackupReconciler
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.extensions import SecretRef
from controllers.providerlocal.kinds import BackupBucket
from controllers.providerlocal.names import GARDEN_NAMESPACE
from ctrlpy import AlreadyExists, ObjectMeta
from ctrlpy.api.core_v1 import Secret


class BackupBucketReconciler(BackupReconciler[BackupBucket]):
    name = "backupbucket"
    finalizer = "extensions.gardener.cloud/backupbucket"
    kind = BackupBucket
    # A bucket belongs to the seed, so it stays when a shoot moves.
    reconcile_requests = ("reconcile", "migrate", "restore")

    async def on_reconcile(self, bucket: BackupBucket, _: Cluster) -> None:
        await self.hold_secret(bucket)
        await self.folder.create_bucket(bucket.name)
        if bucket.status.generated_secret_ref is None:
            secret = _generated_secret(bucket)
            with contextlib.suppress(AlreadyExists):
                await self.client.create(secret)
            reference = SecretRef(name=secret.name, namespace=secret.namespace)
            bucket.status.generated_secret_ref = reference

    async def on_delete(self, bucket: BackupBucket, _: Cluster) -> None:
        await self.folder.remove(bucket.name)
        await self.client.delete(_generated_secret(bucket))
        await self.release_secret(bucket)


def _generated_secret(bucket: BackupBucket) -> Secret:
    name = f"generated-bucket-{bucket.name}"
    return Secret(metadata=ObjectMeta(name=name, namespace=GARDEN_NAMESPACE))
