"""BackupBuckets and BackupEntries."""

import stat

import pytest

from controllers.providerlocal.backup.bucket import BackupBucketReconciler
from controllers.providerlocal.backup.entry import BackupEntryReconciler
from controllers.providerlocal.backup.folder import BackupFolder
from controllers.providerlocal.kinds import (
    BackupBucket,
    BackupEntry,
)
from ctrlpy.api.core_v1 import Secret
from tests.controllers.providerlocal.garden import (
    annotate,
    gone,
    perform,
    reaches,
)
from tests.controllers.providerlocal.parts.objects import (
    DEFAULTS,
    create,
    credentials,
    fresh,
)


@pytest.fixture
async def backups(client, operate, tmp_path):
    """The backup folder, which does not exist yet, with both controllers running."""
    folder = BackupFolder(tmp_path / "dev" / "buckets")
    parts = BackupBucketReconciler(DEFAULTS, folder), BackupEntryReconciler(DEFAULTS, folder)
    await operate(*parts, namespaces=[], least_privilege=True)
    yield folder.path
    for kind in (BackupEntry, BackupBucket):
        for obj in await client.list(kind):
            await client.delete(obj)
            await gone(client, obj)


async def backup(client, kind, name, shoot, secret="backup", **spec):
    reference = {"name": secret, "namespace": shoot}
    return await create(
        client, kind, name, type="local", region="local", secretRef=reference, **spec
    )


async def test_a_bucket_and_an_entry_come_and_go(client, backups, shoot):
    secret = await credentials(client, shoot)
    bucket = await backup(client, BackupBucket, "one", shoot)
    entry = await backup(client, BackupEntry, f"{shoot}--1234", shoot, bucketName="one")
    bucket = await reaches(client, bucket, "Create")
    await reaches(client, entry, "Create")
    assert stat.S_IMODE((backups / "one").stat().st_mode) == 0o775
    generated = await client.get(Secret, "generated-bucket-one", "garden")
    assert bucket.status.generated_secret_ref.to_dict() == generated.key._asdict()
    assert (await client.get(Secret, "etcd-backup", shoot)).data == {
        "token": b"backup",
        "bucketName": b"one",
        "hostPath": b"/etc/gardener/local-backupbuckets",
    }
    assert sorted((await fresh(client, secret)).metadata.finalizers) == [
        "extensions.gardener.cloud/backupbucket",
        "extensions.gardener.cloud/backupentry",
    ]
    (backups / "one" / entry.name / "v2").mkdir(parents=True)
    (backups / "one" / "other").mkdir()

    await client.delete(entry)
    await gone(client, entry)
    assert [path.name for path in (backups / "one").iterdir()] == ["other"]
    assert await client.find(Secret, "etcd-backup", shoot) is None
    await client.delete(bucket)
    await gone(client, bucket)
    assert list(backups.iterdir()) == []
    assert await client.find(Secret, *generated.key) is None
    assert not (await fresh(client, secret)).metadata.finalizers


async def test_a_bucket_name_cannot_lead_out_of_the_backup_folder(client, backups, shoot):
    await credentials(client, shoot)
    backups.mkdir(parents=True)
    sibling = backups.parent / f"{shoot}--1234"
    sibling.mkdir()
    entry = await backup(client, BackupEntry, sibling.name, shoot, bucketName="..")
    entry = await reaches(client, entry, "Create", "Error")
    assert "spec.bucketName" in entry.status.last_error.description
    await client.delete(entry)
    await gone(client, entry)
    assert sibling.is_dir()


async def test_migration_keeps_all_backups(client, backups, shoot):
    secret = await credentials(client, shoot)
    bucket = await reaches(client, await backup(client, BackupBucket, "one", shoot), "Create")
    for request in ("migrate", "restore"):
        (backups / "one").rmdir()
        await annotate(client, bucket, request)
        assert (await reaches(client, bucket, "Reconcile")).metadata.finalizers
        assert (backups / "one").is_dir()

    entry = await backup(client, BackupEntry, f"source-{shoot}--1234", shoot, bucketName="one")
    await reaches(client, entry, "Create")
    (backups / "one" / entry.name).mkdir()
    assert not (await perform(client, entry, "migrate")).metadata.finalizers
    assert (await fresh(client, secret)).metadata.finalizers == bucket.metadata.finalizers
    assert (backups / "one" / entry.name).is_dir()
    assert await client.delete(await client.get(Secret, "source-etcd-backup", shoot))
    await perform(client, entry, "restore")
    assert await client.find(Secret, "source-etcd-backup", shoot)
    assert len((await fresh(client, secret)).metadata.finalizers) == 2


async def test_a_shared_secret_is_released_by_its_last_user(client, backups, shoot):
    shared, other = await credentials(client, shoot), await credentials(client, shoot, "other")
    old = await backup(client, BackupEntry, f"{shoot}--old", shoot, bucketName="one")
    await reaches(client, old, "Create")
    new = await backup(client, BackupEntry, f"{shoot}--new", shoot, bucketName="one")
    homeless = await backup(client, BackupEntry, "shoot--gone--1", shoot, bucketName="one")
    for entry in (new, homeless):
        await reaches(client, entry, "Create")

    for entry in (old, homeless):
        await client.delete(entry)
        await gone(client, entry)
        assert (await fresh(client, shared)).metadata.finalizers
        assert await client.find(Secret, "etcd-backup", shoot), "it is the new shoot's"

    await client.patch(new, {"spec": {"secretRef": {"name": "other"}}})
    await perform(client, new, "reconcile")
    assert not (await fresh(client, shared)).metadata.finalizers
    assert (await fresh(client, other)).metadata.finalizers


async def test_the_held_secret_is_on_record_before_the_operation_has_succeeded(
    client, backups, shoot, recorder
):
    await credentials(client, shoot)
    bucket = await reaches(client, await backup(client, BackupBucket, shoot, shoot), "Create")
    assert bucket.metadata.annotations["provider-local.ctrlpy/held-secret"] == f"{shoot}/backup"
    writes = [resource for _, resource in recorder.writes() if "backupbuckets" in resource]
    assert writes[-1] == "backupbuckets/status"


async def test_a_missing_secret_is_an_error_but_blocks_no_cleanup(client, backups, shoot):
    for kind, name, spec in [
        (BackupEntry, f"{shoot}--1", {"bucketName": "one"}),
        (BackupBucket, "one", {}),
    ]:
        data = backups / "one" / name if spec else backups / name
        data.mkdir(parents=True, exist_ok=True)
        obj = await backup(client, kind, name, shoot, "absent", **spec)
        obj = await reaches(client, obj, "Create", "Error")
        assert f"Secret {shoot}/absent" in obj.status.last_error.description
        await client.delete(obj)
        await gone(client, obj)
        assert not data.exists()
