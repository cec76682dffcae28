"""The extension contract and the small controllers, each with only the rights that it declares."""

import hashlib
import stat
from datetime import UTC, datetime, timedelta

import pytest

from controllers.providerlocal import ProviderLocalOptions, managedresources
from controllers.providerlocal.addons import SeedAddOnReconciler, ShootAddOnReconciler
from controllers.providerlocal.backup.bucket import BackupBucketReconciler
from controllers.providerlocal.backup.entry import BackupEntryReconciler
from controllers.providerlocal.backup.folder import BackupFolder
from controllers.providerlocal.contract import Waiting
from controllers.providerlocal.dns import hosts
from controllers.providerlocal.dns.ingress import IngressReconciler
from controllers.providerlocal.dns.record import DNSRecordReconciler
from controllers.providerlocal.kinds import (
    BackupBucket,
    BackupEntry,
    DNSRecord,
    Extension,
    Infrastructure,
    OperatingSystemConfig,
)
from controllers.providerlocal.loadbalancers import PINNED_PORTS, ServiceReconciler
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.names import COREDNS_NAMESPACE, EXTENSION
from controllers.providerlocal.networkpolicies import (
    InfrastructureReconciler,
    NetworkPolicyReconciler,
)
from controllers.providerlocal.operations import ANNOTATION
from controllers.providerlocal.osconfig import OperatingSystemConfigReconciler
from controllers.providerlocal.resourcemanager import ResourceManagerStandIn
from ctrlpy import ObjectMeta, conditions, manifests, owners
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Secret, Service
from ctrlpy.api.networking_v1 import Ingress, NetworkPolicy
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.garden import (
    annotate,
    create_shoot,
    gone,
    perform,
    reaches,
    set_cluster,
)

DEFAULTS = ProviderLocalOptions()
MACHINE_POLICIES = {"allow-to-machine-pods", "allow-machine-pods"}
SEED_POLICIES = {"allow-to-provider-local-coredns", "allow-to-istio-ingress-gateway"}


@pytest.fixture
def run(operate, shoot):
    async def start(*parts, namespaces=(shoot,)):
        return await operate(*parts, namespaces=list(namespaces), least_privilege=True)

    return start


async def create(client, kind, name, namespace="", *, metadata=(), **spec):
    metadata = {"name": name, "namespace": namespace, **dict(metadata)}
    return await client.create(kind.from_dict({"metadata": metadata, "spec": spec}))


async def infrastructure(client, shoot, name="infra", type="local", **more):
    regional = {"region": "local", "secretRef": {"name": "cloudprovider", "namespace": shoot}}
    return await create(client, Infrastructure, name, shoot, type=type, **regional, **more)


async def fresh(client, obj):
    return await client.get(type(obj), obj.name, obj.namespace)


async def policies(client, shoot):
    return {policy.name: policy for policy in await client.list(NetworkPolicy, namespace=shoot)}


def writes(sandbox, shoot):
    return [each for each in sandbox.requests() if each.is_write and each.namespace == shoot]


# The contract, shown on Infrastructures


async def test_an_infrastructure_is_created_reconciled_on_request_migrated_and_restored(
    client, run, shoot
):
    operator = await run(InfrastructureReconciler(DEFAULTS))
    foreign = await infrastructure(client, shoot, "foreign", type="gcp")
    local = await infrastructure(client, shoot, metadata={"finalizers": ["example.com/other"]})
    local = await reaches(client, local, "Create")
    both = ["example.com/other", "extensions.gardener.cloud/infrastructure"]
    assert local.metadata.finalizers == both
    assert (local.status.last_operation.progress, local.status.observed_generation) == (100, 1)
    found = await policies(client, shoot)
    assert found.keys() == MACHINE_POLICIES
    machines = found["allow-machine-pods"]
    assert [(e.manager, e.operation) for e in machines.metadata.managed_fields] == [
        (EXTENSION, "Apply")
    ]
    assert [peer.pod_selector.match_labels["app"] for peer in machines.spec.ingress[0].from_] == [
        "machine",
        "vpn-seed-server",
    ]
    assert [
        (
            peer.pod_selector.match_labels,
            peer.namespace_selector and peer.namespace_selector.match_labels,
        )
        for peer in machines.spec.egress[0].to
    ] == [
        ({"app": "machine"}, None),
        ({"app": "nginx-ingress", "component": "controller"}, {"role": "garden"}),
        ({"app": "registry"}, {"app": "registry"}),
    ]

    edited = await client.patch(local, {"spec": {"region": "elsewhere"}})
    await operator.settle(quiet=0.05)
    assert await fresh(client, local) == edited
    assert (await perform(client, local, "reconcile")).status.observed_generation == 2

    migrated = await perform(client, local, "migrate")
    assert migrated.metadata.finalizers == ["example.com/other"]
    assert not await policies(client, shoot)
    await annotate(client, local, "reconcile")
    assert (await reaches(client, local, "Migrate")).status == migrated.status
    assert not await policies(client, shoot)

    assert (await perform(client, local, "restore")).metadata.finalizers == both
    assert (await policies(client, shoot)).keys() == MACHINE_POLICIES
    assert await fresh(client, foreign) == foreign


async def test_a_failed_shoot_suppresses_everything_until_it_recovers(client, run, shoot):
    operator = await run(InfrastructureReconciler(DEFAULTS))
    old = await reaches(client, await infrastructure(client, shoot, "old"), "Create")
    await set_cluster(client, shoot, shoot={"status": {"lastOperation": {"state": "Failed"}}})
    await operator.settle(quiet=0.05)
    new = await infrastructure(client, shoot, "new")
    await client.delete(old)
    await operator.settle(quiet=0.05)
    assert await fresh(client, new) == new
    assert (await fresh(client, old)).status == old.status

    await set_cluster(client, shoot)
    await reaches(client, new, "Create")
    await gone(client, old)


async def test_an_object_waits_for_its_cluster_and_for_its_state(client, run):
    shoot = await create_shoot(client, cluster=False)
    early = await infrastructure(client, shoot, "early")
    held = {"annotations": {ANNOTATION: "wait-for-state"}}
    stateless = await infrastructure(client, shoot, "stateless", metadata=held)
    operator = await run(InfrastructureReconciler(DEFAULTS), namespaces=[shoot])
    await operator.settle(quiet=0.05)
    assert await fresh(client, early) == early

    await set_cluster(client, shoot)
    await reaches(client, early, "Create")
    await operator.settle(quiet=0.05)
    assert await fresh(client, stateless) == stateless
    await perform(client, stateless, "restore")


async def test_ignoring_the_annotation_follows_the_spec_and_still_migrates(client, run, shoot):
    await run(InfrastructureReconciler(ProviderLocalOptions(ignore_operation_annotation=True)))
    local = await reaches(client, await infrastructure(client, shoot), "Create")
    await client.patch(local, {"spec": {"region": "elsewhere"}})
    assert (await reaches(client, local, "Reconcile")).status.observed_generation == 2
    await perform(client, local, "migrate")


class Scripted(InfrastructureReconciler):
    """Its reconcile step is whatever the test puts in `step`."""

    def __init__(self, step):
        super().__init__(DEFAULTS)
        self.step, self.calls = step, 0

    async def on_reconcile(self, obj, cluster):
        self.calls += 1
        await self.step()

    async def called_again(self):
        wanted = self.calls + 3
        await eventually(lambda: self.calls >= wanted)


def raising(error):
    async def step():
        if error:
            raise error

    return step


async def test_waits_and_retries_write_nothing_and_outlive_a_restart(sandbox, client, run, shoot):
    scripted = Scripted(raising(None))
    operator = await run(scripted)
    local = await reaches(client, await infrastructure(client, shoot), "Create")
    for error, state, description in [
        (Waiting("the tide", poll=0.01), "Processing", "Waiting for the tide"),
        (OSError("no disk"), "Error", "Reconcile failed: no disk"),
    ]:
        scripted.step = raising(error)
        await annotate(client, local, "reconcile")
        await scripted.called_again()
        now = await reaches(client, local, "Reconcile", state)
        assert now.status.last_operation.description == description
        assert ANNOTATION not in now.metadata.annotations
        before = len(writes(sandbox, shoot))
        await scripted.called_again()
        assert len(writes(sandbox, shoot)) == before
    assert now.status.last_error.description == description
    assert now.status.last_operation.progress == 50

    await operator.stop()
    await run(Scripted(raising(None)))
    assert (await reaches(client, local, "Reconcile")).status.last_error is None


async def test_a_wait_that_outlasts_its_patience_is_an_error_and_goes_on(client, run, shoot):
    scripted = Scripted(raising(Waiting("the tide", poll=0.01, patience=0)))
    await run(scripted)
    local = await reaches(client, await infrastructure(client, shoot), "Create", "Error")
    await scripted.called_again()
    assert (await fresh(client, local)).status == local.status
    assert "still waiting for the tide" in local.status.last_error.description
    scripted.step = raising(None)
    await reaches(client, local, "Create")


async def test_a_request_made_during_an_operation_is_not_lost(client, run, shoot):
    local = await infrastructure(client, shoot, metadata={"annotations": {ANNOTATION: "restore"}})
    await run(Scripted(lambda: annotate(client, local, "migrate")))
    assert not (await reaches(client, local, "Migrate")).metadata.finalizers


# networkpolicy


async def test_seed_policies_follow_the_zones_and_go_with_the_infrastructure(client, run, shoot):
    operator = await run(
        NetworkPolicyReconciler(), InfrastructureReconciler(DEFAULTS), namespaces=()
    )
    local = await reaches(client, await infrastructure(client, shoot), "Create")

    async def gateways():
        policy = await client.get(NetworkPolicy, "allow-to-istio-ingress-gateway", shoot)
        assert [port.port for port in policy.spec.egress[0].ports] == [8132, 8443, 9443]
        return {
            peer.namespace_selector.match_labels["kubernetes.io/metadata.name"]: (
                peer.pod_selector.match_labels["istio"]
            )
            for peer in policy.spec.egress[0].to
        }

    assert await eventually(gateways) == {"istio-ingress": "ingressgateway"}
    await set_cluster(client, shoot, seed={"spec": {"provider": {"zones": ["0", "1"]}}})
    await operator.settle(quiet=0.05)
    assert await gateways() == {
        "istio-ingress": "ingressgateway",
        "istio-ingress--0": "ingressgateway--zone--0",
        "istio-ingress--1": "ingressgateway--zone--1",
    }
    found = await policies(client, shoot)
    assert found.keys() == MACHINE_POLICIES | SEED_POLICIES
    dns = found["allow-to-provider-local-coredns"].spec.egress[0].ports
    assert [(port.protocol, port.port) for port in dns] == [("TCP", 9053), ("UDP", 9053)]

    await client.delete(local)
    await gone(client, local)
    await operator.settle(quiet=0.05)
    assert not await policies(client, shoot)


# backupbucket and backupentry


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


async def credentials(client, shoot, name="backup"):
    metadata = ObjectMeta(name=name, namespace=shoot)
    return await client.create(Secret(metadata=metadata, data={"token": name.encode()}))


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


# dnsrecord and ingress

ORIGINAL_HOSTS = "127.0.0.1 localhost\n"


async def dns_record(client, namespace, name, domain, *values, record_type="A"):
    spec = {"name": domain, "recordType": record_type, "values": values, "secretRef": {}}
    metadata = {"name": name, "namespace": namespace}
    record = DNSRecord.from_dict({"metadata": metadata, "spec": {"type": "local", **spec}})
    return await client.create(record)


@pytest.fixture
def hosts_file(tmp_path):
    (tmp_path / "hosts").write_text(ORIGINAL_HOSTS)
    return tmp_path / "hosts"


def writing_to(hosts_file):
    return DNSRecordReconciler(ProviderLocalOptions(write_hosts_file=True, hosts_file=hosts_file))


def with_section(*lines):
    return ORIGINAL_HOSTS + "\n".join([hosts.BEGIN, *lines, hosts.END, ""])


async def test_an_api_record_waits_for_coredns_and_leaves_no_trace(client, run, shoot, hosts_file):
    await client.apply(Namespace(metadata=ObjectMeta(name=COREDNS_NAMESPACE)))
    await run(writing_to(hosts_file), namespaces=[shoot, COREDNS_NAMESPACE])
    domain = "api.x.local.gardener.cloud"
    record = await dns_record(client, shoot, "api", domain, "127.0.0.2")
    record = await reaches(client, record, "Create", "Error")
    assert "coredns-custom" in record.status.last_error.description
    assert conditions.is_false(record, "Created")

    metadata = ObjectMeta(name="coredns-custom", namespace=COREDNS_NAMESPACE)
    config = await client.create(ConfigMap(metadata=metadata))
    assert conditions.is_true(await reaches(client, record, "Create"), "Created")
    rule = (
        r"rewrite stop name regex api\.x\.local\.gardener\.cloud "
        "istio-ingressgateway.istio-ingress.svc.cluster.local answer auto"
    )
    published = {f"{domain}.override": rule}, with_section(f"127.0.0.2 {domain}")

    async def state():
        return (await fresh(client, config)).data, hosts_file.read_text()

    assert await state() == published
    await perform(client, record, "migrate")
    assert await state() == ({}, ORIGINAL_HOSTS)
    await perform(client, record, "restore")
    assert await state() == published
    await client.delete(record)
    await gone(client, record)
    assert await state() == ({}, ORIGINAL_HOSTS)
    await client.delete(config)


async def test_a_half_published_record_is_still_cleaned_up(client, run, shoot, tmp_path):
    await client.apply(Namespace(metadata=ObjectMeta(name=COREDNS_NAMESPACE)))
    metadata = ObjectMeta(name="coredns-custom", namespace=COREDNS_NAMESPACE)
    config = await client.apply(ConfigMap(metadata=metadata))
    await run(writing_to(tmp_path / "absent" / "hosts"))
    record = await dns_record(client, shoot, "api", "api.y.local.gardener.cloud", "127.0.0.2")
    await reaches(client, record, "Create", "Error")
    assert (await fresh(client, config)).data
    await client.delete(record)
    await gone(client, record)
    assert not (await fresh(client, config)).data
    await client.delete(config)


async def test_records_share_a_name_and_need_no_cluster_in_garden(client, run, hosts_file):
    await run(writing_to(hosts_file), namespaces=["garden"])
    records = [
        await dns_record(client, "garden", "v4", "a.test", "127.0.0.2"),
        await dns_record(client, "garden", "v6", "a.test", "::1", record_type="AAAA"),
        await dns_record(client, "garden", "text", "b.test", "127.0.0.3", record_type="TXT"),
    ]
    for record in records:
        await reaches(client, record, "Create")
    assert hosts_file.read_text() == with_section("127.0.0.2 a.test", "::1 a.test")
    await client.delete(records[0])
    await gone(client, records[0])
    assert hosts_file.read_text() == with_section("::1 a.test")


async def test_an_ingress_has_one_current_record_for_each_host(client, run, shoot, hosts_file):
    silent = DNSRecordReconciler(ProviderLocalOptions(hosts_file=hosts_file))
    operator = await run(IngressReconciler(), silent)
    rules = [{"host": "a.test"}, {"host": "b.test"}, {"host": "a.test"}, {}]
    ingress = await create(client, Ingress, "web", shoot, rules=rules)

    async def settled_records(*points):
        if points:
            status = {"status": {"loadBalancer": {"ingress": points}}}
            await client.patch(ingress, status, subresource="status")
        await operator.settle(quiet=0.2)
        return {each.spec.name: each for each in await client.list(DNSRecord, namespace=shoot)}

    assert not await settled_records({"hostname": "lb.test"})
    records = await settled_records({"hostname": "lb.test"}, {"ip": "127.0.0.2"})
    assert sorted(record.spec.name for record in records.values()) == ["a.test", "b.test"]
    first = records["a.test"]
    assert first.name == f"web-{hashlib.sha256(b'a.test').hexdigest()[:8]}"
    assert owners.is_controlled_by(first, ingress)
    assert first.metadata.labels == {"origin": "provider-local", "for": "ingress"}
    assert first.metadata.annotations["confirmation.gardener.cloud/deletion"] == "true"
    assert (first.spec.record_type, first.spec.values) == ("A", ["127.0.0.2"])

    await reaches(client, first, "Create")
    await settled_records({"ip": "::1"})
    first = await reaches(client, first, "Reconcile")
    assert (first.spec.record_type, first.status.observed_generation) == ("AAAA", 2)

    await client.patch(ingress, {"spec": {"rules": rules[:1]}})
    await gone(client, records["b.test"])
    assert (await settled_records()).keys() == {"a.test"}
    assert hosts_file.read_text() == ORIGINAL_HOSTS, "writing it was not asked for"


# service

GATEWAY = {"app": "istio-ingressgateway", "istio": "ingressgateway"}


async def service(client, namespace, name, labels, *ports, type="LoadBalancer"):
    await client.apply(Namespace(metadata=ObjectMeta(name=namespace)))
    ports = [{"port": 443 + at, **port} for at, port in enumerate(ports)]
    metadata = {"labels": labels}
    return await create(client, Service, name, namespace, metadata=metadata, type=type, ports=ports)


async def balanced(client, obj):
    async def check():
        found = await fresh(client, obj)
        ips = [point.ip for point in found.status.load_balancer.ingress]
        return ips and ({port.name: port.node_port for port in found.spec.ports}, ips)

    return await eventually(check)


async def test_gateways_take_their_ports_and_only_the_occupant_moves(client, run, shoot):
    # Node ports are all given, since the server's random choice could be a reserved one.
    ports = {"name": "a", "nodePort": 30443}, {"name": "b", "nodePort": 30445}
    occupant = await service(client, shoot, "occupant", {}, *ports, type="NodePort")
    options = ProviderLocalOptions(host_ip="127.0.0.2", zone_0_ip="127.0.0.10")
    operator = await run(ServiceReconciler(options), namespaces=())
    name, tcp = "istio-ingressgateway", {"name": "tcp", "nodePort": 32001}
    main = await service(client, "istio-ingress", name, GATEWAY, tcp)
    assert await balanced(client, main) == ({"tcp": 30443}, ["127.0.0.2"])
    moved, kept = (port.node_port for port in (await fresh(client, occupant)).spec.ports)
    assert moved not in [port for _, port in PINNED_PORTS.values()]
    assert kept == 30445

    zonal_labels = GATEWAY | {"istio": "ingressgateway--zone--0"}
    own_port = {"name": "status", "nodePort": 30444}
    zonal = await service(client, "istio-ingress--0", name, zonal_labels, own_port, tcp)
    ports, ips = await balanced(client, zonal)
    assert (ports["tcp"], ips) == (30444, ["127.0.0.10"])

    unknown = await service(client, shoot, "unknown", GATEWAY, tcp)
    assert await balanced(client, unknown) == ({"tcp": 32001}, ["127.0.0.2"])
    nginx = {"app": "nginx-ingress", "component": "controller"}
    internal = await service(
        client, "garden", "nginx-ingress-controller", nginx, {"name": "https"}, type="ClusterIP"
    )
    await operator.settle(quiet=0.05)
    assert await fresh(client, internal) == internal


# operatingsystemconfig


async def test_a_config_is_rendered_into_a_secret(client, run, shoot):
    await run(OperatingSystemConfigReconciler(DEFAULTS))
    token = {"secretRef": {"name": "backup", "dataKey": "token"}, "transmitUnencoded": True}
    config = await create(
        client,
        OperatingSystemConfig,
        "node",
        shoot,
        metadata={"finalizers": ["example.com/other"]},
        type="local",
        purpose="provision",
        reloadConfigFilePath="/var/lib/config",
        files=[{"path": "/etc/token", "content": token}],
        units=[{"name": "kubelet.service", "content": "[Unit]"}],
    )
    failed = await reaches(client, config, "Create", "Error")
    assert f"Secret {shoot}/backup" in failed.status.last_error.description
    await credentials(client, shoot)
    await annotate(client, config, "reconcile")
    config = await reaches(client, config, "Create")
    assert config.metadata.finalizers[1] == "extensions.gardener.cloud/operatingsystemconfigs"
    assert config.status.units == ["kubelet.service"]
    assert config.status.command == "/usr/bin/env bash /var/lib/config"
    result = await client.get(Secret, "osc-result-node", shoot)
    assert config.status.cloud_config.secret_ref.to_dict() == result.key._asdict()
    assert owners.is_controlled_by(result, config)
    assert b"\nbackup\n" in result.data["cloud_config"]

    assert not (await perform(client, config, "migrate")).metadata.finalizers
    restored = {"status": {"cloudConfig": {"secretRef": {"name": "earlier"}}}}
    await client.patch(config, restored, subresource="status")
    await perform(client, config, "restore")
    assert (await client.get(Secret, "earlier", shoot)).data == result.data
    await client.delete(config)
    await gone(client, config)


# local-ext-seed and local-ext-shoot


async def deployed_account(client, name, shoot, tmp_path):
    resource = await client.get(ManagedResource, name, shoot)
    assert [ref.name for ref in resource.spec.secret_refs] == [f"managedresource-{name}"]
    (text,) = (await client.get(Secret, f"managedresource-{name}", shoot)).data.values()
    (tmp_path / "account.yaml").write_bytes(text)
    (account,) = manifests.load(tmp_path / "account.yaml")
    return resource, str(account)


async def test_the_seed_add_on_waits_for_health_and_for_removal(
    client, run, operate, shoot, tmp_path
):
    name = "local-ext-seed"
    await run(SeedAddOnReconciler(DEFAULTS))
    extension = await create(client, Extension, "add-on", shoot, type=name)

    async def waits_for(what):
        last = (await fresh(client, extension)).status.last_operation
        return last and last.description == f"Waiting for ManagedResource {shoot}/{name} {what}"

    await eventually(lambda: waits_for("to become healthy"))
    await operate(ResourceManagerStandIn(), namespaces=[shoot])
    await reaches(client, extension, "Create")
    resource, account = await deployed_account(client, name, shoot, tmp_path)
    assert (resource.spec.class_, account) == ("seed", f"ServiceAccount {shoot}/{name}")

    await perform(client, extension, "migrate")
    assert await client.find(ManagedResource, name, shoot) is None
    await perform(client, extension, "restore")
    await client.patch(resource, {"metadata": {"finalizers": ["example.com/manager"]}})
    await client.delete(extension)
    await eventually(lambda: waits_for("to be deleted"))
    await client.patch(resource, {"metadata": {"finalizers": None}})
    await gone(client, extension)
    assert await client.find(Secret, f"managedresource-{name}", shoot) is None


async def test_the_shoot_add_on_repeats_hourly_and_stays_on_migration(client, run, shoot, tmp_path):
    name = "local-ext-shoot"
    await run(ShootAddOnReconciler(DEFAULTS))
    extension = await create(client, Extension, "add-on", shoot, type=name)
    await reaches(client, extension, "Create")
    resource, account = await deployed_account(client, name, shoot, tmp_path)
    assert account == f"ServiceAccount kube-system/{name}"
    assert resource.spec.keep_objects is False
    assert resource.spec.inject_labels == managedresources.for_shoot().inject_labels

    await client.delete(resource)
    nearly_due = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=59, seconds=59)
    aged = {"status": {"lastOperation": {"lastUpdateTime": nearly_due.isoformat()}}}
    await client.patch(extension, aged, subresource="status")
    await reaches(client, extension, "Reconcile")

    await client.patch(resource, {"metadata": {"finalizers": ["example.com/manager"]}})
    await annotate(client, extension, "migrate")

    async def leaving():
        found = await fresh(client, resource)
        return found.deleting and found

    assert (await eventually(leaving)).spec.keep_objects is True
    await client.patch(resource, {"metadata": {"finalizers": None}})
    await reaches(client, extension, "Migrate")
    await perform(client, extension, "restore")
    assert (await fresh(client, resource)).spec.keep_objects is False
    await client.delete(extension)
    await gone(client, extension)
    assert await client.find(ManagedResource, name, shoot) is None
