"""DNSRecords, and the Ingresses that make them."""

import hashlib

import pytest

from controllers.providerlocal import ProviderLocalOptions
from controllers.providerlocal.dns import hosts
from controllers.providerlocal.dns.ingress import IngressReconciler
from controllers.providerlocal.dns.record import DNSRecordReconciler
from controllers.providerlocal.kinds import (
    DNSRecord,
)
from controllers.providerlocal.names import COREDNS_NAMESPACE
from ctrlpy import ObjectMeta, conditions, owners
from ctrlpy.api.core_v1 import ConfigMap, Namespace
from ctrlpy.api.networking_v1 import Ingress
from tests.controllers.providerlocal.garden import (
    gone,
    perform,
    reaches,
)
from tests.controllers.providerlocal.parts.objects import (
    create,
    fresh,
)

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
