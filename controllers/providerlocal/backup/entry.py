"""A BackupEntry tells a shoot's etcd where its backups go."""

from controllers.providerlocal.backup.credentials import BackupReconciler
from controllers.providerlocal.backup.folder import is_plain_name
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.kinds import BackupEntry
from ctrlpy import Builder, ObjectMeta, Request, TerminalError
from ctrlpy.api.core_v1 import Namespace, Secret

_SOURCE = "source-"
_CREATED_BY = "backup.gardener.cloud/created-by"


def etcd_secret_of(entry_name: str) -> Request:
    """Entries are named `[source-]<shoot namespace>--<uid>`."""
    namespace = entry_name.removeprefix(_SOURCE).rsplit("--", 1)[0]
    prefix = _SOURCE if entry_name.startswith(_SOURCE) else ""
    return Request(f"{prefix}etcd-backup", namespace)


class BackupEntryReconciler(BackupReconciler[BackupEntry]):
    name = "backupentry"
    finalizer = "extensions.gardener.cloud/backupentry"
    kind = BackupEntry

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        builder.needs(Namespace, "get")

    def cluster_name(self, entry: BackupEntry) -> str:
        return etcd_secret_of(entry.name).namespace

    async def on_reconcile(self, entry: BackupEntry, _: Cluster) -> None:
        bucket = entry.spec.bucket_name
        if not is_plain_name(bucket):
            raise TerminalError(f"spec.bucketName must name a BackupBucket, and {bucket!r} cannot")
        credentials = await self.hold_secret(entry)
        key = etcd_secret_of(entry.name)
        namespace = await self.client.find(Namespace, key.namespace)
        if namespace is None or namespace.deleting:
            return
        place = {"bucketName": bucket.encode(), "hostPath": self.options.backup_mount_path.encode()}
        metadata = ObjectMeta(
            name=key.name, namespace=key.namespace, annotations={_CREATED_BY: entry.name}
        )
        await self.client.apply(Secret(metadata=metadata, data=credentials.data | place))

    async def on_delete(self, entry: BackupEntry, _: Cluster) -> None:
        secret = await self.client.find(Secret, *etcd_secret_of(entry.name))
        # An entry outlives its shoot, and a new shoot of the same name may have the namespace now.
        if secret and secret.metadata.annotations.get(_CREATED_BY, entry.name) == entry.name:
            await self.client.delete(secret)
        await self.folder.remove(entry.spec.bucket_name, entry.name)
        await self.release_secret(entry)

    async def on_migrate(self, entry: BackupEntry, _: Cluster) -> None:
        await self.release_secret(entry)
