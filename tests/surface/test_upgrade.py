"""Today's code takes over a cluster as a release left it. `checks/stored.py` captures those."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

from checks.stored import AS_JSON, dump, dump_of_new, operating, restore
from ctrlpy import Unstructured
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import eventually

RELEASES = Path(__file__).with_name("releases")
OPERATION = "gardener.cloud/operation"
# A replica has a Lease while it runs, and each operation on a ControlPlane issues this password.
SHORT_LIVED = "-leader-election-member-", "/provider-local-dummy-auth-"
SIMULATED = ("sandbox-resource-manager", "Update")
RESOURCE_MANAGER = "resources.gardener.cloud/gardener-resource-manager"
MACHINE_MANAGER = "machine-controller-manager"
ROLLED = re.compile(rf"/(pods|replicasets|endpoints|endpointslices)/[^/]+/{MACHINE_MANAGER}\b")
# The only objects that today's code may add are the CRDs of kinds that a release did not have.
NEW_KINDS = ("/customresourcedefinitions/nestedclusters.infrastructure.cluster.x-k8s.io",)
EXTENSIONS = {
    *("BackupBucket", "BackupEntry", "ControlPlane", "DNSRecord", "Extension"),
    *("Infrastructure", "OperatingSystemConfig", "Worker"),
}
RECONCILED = {
    *("Widget", "ClusterSet", "Set", "Etcd", "NestedControlPlane", "AntreaInstall", "Ingress"),
    *EXTENSIONS,
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it listens on a Service's address")


@pytest.fixture
def sandbox():
    with Sandbox(api_server_args=AS_JSON) as running:
        if not running.binaries.etcd.with_name("etcdctl").exists():
            pytest.skip("KUBEBUILDER_ASSETS holds no etcdctl")
        yield running


def capture_for(sandbox, release):
    """The newest that is no downgrade, after which Kubernetes would roll every StatefulSet."""
    minor = int(json.loads(sandbox.kubectl("get", "--raw", "/version"))["minor"])
    captures = (RELEASES / f"1.{each}" / release for each in range(minor, 0, -1))
    return next(each for each in captures if each.exists())


def lasting(objects):
    """All that must stay: everything but statuses, the times of writes and who holds a Lease."""
    kept = {}
    for key, obj in objects.items():
        metadata = dict(obj["metadata"])
        entries = metadata.pop("managedFields", ())
        managers = {(each["manager"], each["operation"]) for each in entries}
        if key.endswith("-heartbeat"):
            # Its digest covers the time of the beat.
            metadata["annotations"] = metadata["annotations"].keys()
        if SIMULATED in managers:
            # A sandbox's stand-in now sets the finalizers that Gardener's resource manager sets.
            managers.remove(SIMULATED)
            held = [each for each in metadata.pop("finalizers", ()) if RESOURCE_MANAGER not in each]
            metadata |= {"finalizers": held} if held else {}
        passing = {"status", "spec"} if obj["kind"] == "Lease" else {"status"}
        content = {name: value for name, value in obj.items() if name not in passing}
        if obj["kind"] == "CustomResourceDefinition":
            # A schema may grow. test_stored.py holds what it must keep.
            kept[key] = metadata["uid"]
        elif not any(part in key for part in SHORT_LIVED):
            kept[key] = content | {"metadata": metadata, "managers": managers}
    return kept


def expect_corrections(before, after):
    """Edit `before` into what today's code must make of it. These are the only changes allowed."""
    for key, obj in before.items():
        metadata = obj["metadata"] if isinstance(obj, dict) else {}
        if metadata.get("name") == "gardener-extension-heartbeat":
            obj["managers"] = obj["managers"] | {("gardener-extension-provider-local", "Update")}
        if metadata.get("name") != MACHINE_MANAGER or obj["kind"] not in ("Deployment", "Service"):
            continue
        digest = "applied.ctrlpy/gardener-extension-provider-local"
        metadata["annotations"][digest] = after[key]["metadata"]["annotations"][digest]
        if obj["kind"] == "Service":
            scrape = "networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports"
            metadata["annotations"][scrape] = '[{"port":10258,"protocol":"TCP"}]'
        else:
            obj["spec"]["template"]["spec"]["containers"][0]["name"] = f"local-{MACHINE_MANAGER}"
            metadata["annotations"]["deployment.kubernetes.io/revision"] = "2"
            metadata["generation"] = after[key]["metadata"]["generation"]
    # The renamed container makes that Deployment roll.
    for objects in (before, after):
        for key in [key for key in objects if ROLLED.search(key)]:
            del objects[key]


def with_dependents(objects, owners):
    uids = {obj["metadata"]["uid"] for obj in owners.values()}
    found = owners | {
        key: obj
        for key, obj in objects.items()
        if any(each["uid"] in uids for each in obj["metadata"].get("ownerReferences", ()))
    }
    return found if found == owners else with_dependents(objects, found)


@pytest.mark.parametrize("release", sorted({each.name for each in RELEASES.glob("*/*")}))
async def test_what_a_release_stored_is_taken_over_as_it_is_and_can_be_deleted(
    release, sandbox, client, tmp_path
):
    of_any_cluster = await dump_of_new(sandbox, client)
    stored = restore(sandbox, capture_for(sandbox, release))
    roots = {key: obj for key, obj in stored.items() if obj["kind"] in RECONCILED}
    assert {obj["kind"] for obj in roots.values()} == RECONCILED

    async def now():
        found = await asyncio.to_thread(dump, sandbox)
        return {key: obj for key, obj in found.items() if key not in of_any_cluster}

    async with operating(sandbox, client, tmp_path) as operator:
        # Gardener's extensions do their work only when they are asked to.
        for obj in (each for each in roots.values() if each["kind"] in EXTENSIONS):
            request = {"metadata": {"annotations": {OPERATION: "reconcile"}}}
            await client.patch(Unstructured.from_dict(obj), request)
        await operator.settle(quiet=2)
        assert [state for state in operator.manager.report() if state.failing] == []

        found = await now()
        before, after = lasting(stored), lasting(found)
        expect_corrections(before, after)
        added = {key for key in after if key.endswith(NEW_KINDS)}
        assert sorted(after.keys() ^ (before.keys() | added)) == []
        changed = [key for key in before if after[key] != before[key]]
        assert {key: after[key] for key in changed} == {key: before[key] for key in changed}
        for key, obj in stored.items():
            if obj["kind"] == "Lease":
                assert found[key]["spec"]["holderIdentity"], key
                assert found[key]["spec"]["renewTime"] != obj["spec"]["renewTime"], key
            elif obj["kind"] in EXTENSIONS:
                assert found[key]["status"]["lastOperation"]["state"] == "Succeeded", key

        for obj in roots.values():
            await client.delete(Unstructured.from_dict(obj))
        doomed = with_dependents(stored, roots)

        async def all_is_gone():
            left = await now()
            assert sorted(doomed.keys() & left.keys()) == []
            held = [key for key, obj in left.items() if obj["metadata"].get("finalizers")]
            assert [key for key in held if "/secrets/" in key] == []

        await eventually(all_is_gone, timeout=90, interval=0.5)
