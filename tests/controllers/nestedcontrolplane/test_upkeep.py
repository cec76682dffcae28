"""What happens to a control plane after it is made: renewal, edits, drift and bad input."""

from datetime import UTC, datetime, timedelta

import pytest

from controllers.nestedcontrolplane import NestedControlPlanePlugin, certificates
from controllers.nestedcontrolplane.clusters import Cluster
from controllers.nestedcontrolplane.kinds import (
    NestedAPIServer,
    NestedControllerManager,
    NestedControlPlane,
    NestedEtcd,
)
from controllers.nestedcontrolplane.names import Names
from ctrlpy import pki
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import Event, Secret
from ctrlpy.testing import eventually
from tests.controllers.nestedcontrolplane.tenant import (
    PAUSED,
    aged,
    aged_kubeconfig,
    leaf_in,
    time_left,
    verify_leaves,
)


@pytest.fixture
async def operator(operate):
    return await operate(NestedControlPlanePlugin(), least_privilege=True)


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


async def templates(tenant):
    found = await tenant.client.list(StatefulSet, namespace=tenant.namespace)
    return {each.name.removeprefix("acme-"): each.spec.template for each in found}


async def reported(tenant, kind, text, name=None):
    async def check():
        assert text in " ".join((await tenant.get(kind, name)).status.errors or ())

    await eventually(check)


async def test_timers_renew_the_kubeconfig_and_the_leaves_and_roll_the_pods(tenant, operator):
    ca, etcd_ca = await tenant.add_authority("ca"), await tenant.add_authority("etcd")
    await tenant.create(components=[NestedEtcd])
    before = (await eventually(lambda: tenant.get(StatefulSet, "acme-etcd"))).spec.template
    soon_due = timedelta(days=182.5, seconds=3)
    spec = certificates.etcd_leaves(Names("acme", tenant.namespace), 1)[0].spec
    leaf = await aged(etcd_ca, soon_due, spec)
    for suffix, data in {
        "etcd-client": {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem},
        "kubeconfig": {"value": await aged_kubeconfig(ca, soon_due)},
    }.items():
        secret = await tenant.secret(suffix)
        secret.data = data
        await tenant.client.update(secret)

    async def renewed():
        for suffix in ("etcd-client", "kubeconfig"):
            assert time_left(await tenant.secret(suffix)) > timedelta(days=364)

    await eventually(renewed)
    fresh = leaf_in(await tenant.secret("etcd-client")).certificate
    assert fresh.not_after - timedelta(days=365) >= leaf.certificate.not_after - spec.renew_before
    await operator.settle(quiet=0.1)
    assert (await templates(tenant))["etcd"].metadata.annotations != before.metadata.annotations


async def test_a_new_endpoint_or_authority_reaches_only_what_depends_on_it(tenant, operator):
    await tenant.create()
    await eventually(lambda: tenant.get(StatefulSet, "acme-apiserver"))
    await operator.settle(quiet=0.1)

    async def changes_from(edit):
        secrets, pods = await tenant.secrets(), await templates(tenant)
        await edit
        await operator.settle(quiet=0.2)
        now = await tenant.secrets()
        verify_leaves(now)
        return changed(secrets, now), changed(pods, await templates(tenant))

    endpoint = {"spec": {"controlPlaneEndpoint": {"host": "::1", "port": 443}}}
    assert await changes_from(tenant.patch(Cluster, endpoint)) == (
        {"kubeconfig", "apiserver-client"},
        {"apiserver", "controller-manager"},
    )
    assert b'"https://[::1]:443"' in (await tenant.secret("kubeconfig")).data["value"]
    assert "::1" in leaf_in(await tenant.secret("apiserver-client")).certificate.sans

    plane = await tenant.plane()
    await tenant.client.patch(plane, {"status": {"initialized": True}}, subresource="status")
    assert await changes_from(tenant.client.delete(await tenant.secret("ca"))) == (
        {"ca", "kubeconfig", "apiserver-client", "kubelet-client"},
        {"apiserver", "controller-manager"},
    )
    [event] = await eventually(lambda: tenant.client.list(Event, namespace=tenant.namespace))
    assert (event.type, event.reason) == ("Warning", "AuthorityRecreated")

    damage = tenant.patch(Secret, {"data": {"tls.key": None}}, "acme-proxy-client")
    assert await changes_from(damage) == ({"proxy-client"}, {"apiserver"})


async def test_etcd_keeps_its_size_while_its_members_cannot_be_reached(tenant, operator):
    await tenant.add_component(NestedEtcd, replicas=3)
    await tenant.create(components=())
    await eventually(lambda: tenant.get(StatefulSet, "acme-etcd"))

    await tenant.patch(NestedEtcd, {"spec": {"replicas": 1, "version": "3.5.21-0"}})
    await reported(tenant, NestedEtcd, "so none is added or removed")
    scale = tenant.patch(StatefulSet, {"spec": {"replicas": 5}}, "acme-etcd")
    for edit in (scale, tenant.client.delete(await tenant.get(StatefulSet, "acme-etcd"))):
        await edit
        await operator.settle(quiet=0.1)
        spec = (await tenant.get(StatefulSet, "acme-etcd")).spec
        assert spec.replicas == 3
        assert spec.template.spec.containers[0].image == "registry.k8s.io/etcd:3.5.21-0"

    await tenant.patch(NestedEtcd, {"spec": {"replicas": 3}})
    await operator.settle(quiet=0.1)
    status = (await tenant.get(NestedEtcd)).status
    assert [(each.hostname, each.port) for each in status.addresses] == [
        (f"acme-etcd-{index}.acme-etcd.{tenant.namespace}.svc", 2379) for index in range(3)
    ]


async def test_api_servers_wait_for_etcd_before_they_get_a_renewed_certificate(tenant, operator):
    async def roll_out(name):
        workload = await tenant.get(StatefulSet, name)
        counts = dict.fromkeys(("replicas", "readyReplicas", "updatedReplicas"), 1)
        status = {"observedGeneration": workload.metadata.generation, **counts}
        await tenant.client.patch(workload, {"status": status}, subresource="status")

    await tenant.create(components=[NestedEtcd, NestedAPIServer])
    for name in ("acme-etcd", "acme-apiserver"):
        await eventually(lambda name=name: tenant.get(StatefulSet, name))
        await roll_out(name)
    # A failed probe must not let them restart together with etcd.
    servers = await tenant.get(StatefulSet, "acme-apiserver")
    await tenant.client.patch(servers, {"status": {"readyReplicas": 0}}, subresource="status")
    await operator.settle(quiet=0.1)
    before = await templates(tenant)

    await tenant.client.delete(await tenant.secret("etcd-client"))
    await reported(tenant, NestedAPIServer, "acme-etcd to be up to date")
    await operator.settle(quiet=0.1)
    assert changed(before, await templates(tenant)) == {"etcd"}
    await roll_out("acme-etcd")
    await operator.settle(quiet=0.1)
    assert changed(before, await templates(tenant)) == {"etcd", "apiserver"}


async def test_a_replacement_component_leaves_the_running_one_alone(tenant, operator):
    await tenant.create(components=[NestedEtcd])
    await eventually(lambda: tenant.get(StatefulSet, "acme-etcd"))
    before = await tenant.secrets()

    await tenant.add_component(NestedEtcd, name="next", replicas=3)
    await tenant.patch(NestedControlPlane, {"spec": {"etcd": {"name": "next"}}})

    await reported(tenant, NestedEtcd, "no longer names it")
    await reported(tenant, NestedEtcd, "acme-etcd exists and is not this component's", "next")
    assert await tenant.secrets() == before


async def test_bad_input_is_named_in_the_status_until_it_is_fixed(tenant, operator):
    long_ago = datetime.now(UTC) - timedelta(days=2)
    await tenant.add_authority("ca", lifetime=timedelta(days=1), now=long_ago)
    await tenant.add_component(NestedControllerManager, version="not a tag")
    await tenant.create(
        endpoint={"host": "https://acme", "port": 6443}, components=[NestedAPIServer]
    )
    found = await tenant.reaches("CertificatesAvailable", "False", "CertificatesGenerationFailed")
    assert "acme-ca has expired" in found.message

    await tenant.client.delete(await tenant.secret("ca"))
    found = await tenant.reaches("Ready", "False", "KubeconfigFailed")
    assert "spec.controlPlaneEndpoint of Cluster acme" in found.message

    await tenant.patch(Cluster, {"spec": {"controlPlaneEndpoint": {"host": "acme-apiserver"}}})
    await reported(tenant, NestedControllerManager, "spec.version must be an image tag")
    await reported(tenant, NestedAPIServer, "waiting for the addresses")

    await tenant.patch(NestedControllerManager, {"spec": {"version": None}})
    await eventually(lambda: tenant.get(StatefulSet, "acme-controller-manager"))


async def test_an_authority_whose_key_is_kept_elsewhere_needs_a_supplied_kubeconfig(
    tenant, operator
):
    authority = await pki.Authority.generate("offline", algorithm="ec")
    await tenant.add_secret("ca", {"tls.crt": authority.cert_pem})
    await tenant.create(components=())
    found = await tenant.reaches("Ready", "False", "KubeconfigFailed")
    assert "acme-ca has no tls.key" in found.message

    value = await aged_kubeconfig(authority, timedelta(days=1))
    await tenant.add_secret("kubeconfig", {"value": value})
    await tenant.reaches("Ready", "False", "WaitingForComponents")


async def test_a_paused_control_plane_is_not_finalized(tenant, operator):
    await tenant.create(endpoint=None, components=())
    await tenant.reaches("CertificatesAvailable", "True")
    await tenant.patch(NestedControlPlane, {"metadata": {"annotations": {PAUSED: "true"}}})
    await tenant.client.delete(await tenant.plane())
    await operator.settle()
    assert (await tenant.plane()).deleting

    await tenant.patch(NestedControlPlane, {"metadata": {"annotations": None}})
    await operator.settle(quiet=0.1)
    assert await tenant.client.find(NestedControlPlane, "plane", tenant.namespace) is None
