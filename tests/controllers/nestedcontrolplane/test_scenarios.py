"""The controller with only its own rights, on the upstream CRDs and on the generated ones."""

import asyncio
import json
from datetime import timedelta

import pytest
from prometheus_client import REGISTRY

from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.nestedcontrolplane.clusters import Cluster, ClusterV1beta1
from controllers.nestedcontrolplane.kinds import (
    NestedAPIServer,
    NestedCluster,
    NestedControllerManager,
    NestedControlPlane,
    NestedEtcd,
)
from ctrlpy import ObjectMeta, conditions, owners, pki
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Pod, Secret, Service
from ctrlpy.sandbox.node import NodeStandIn
from ctrlpy.testing import eventually
from tests.controllers.flavours import FLAVOURS, flavoured_sandbox
from tests.controllers.nestedcontrolplane.booting import boot, kubectl
from tests.controllers.nestedcontrolplane.tenant import (
    AUTHORITIES,
    COMPONENTS,
    ENDPOINT,
    FINALIZER,
    PAUSED,
    SECRETS,
    aged_kubeconfig,
    install_crds,
    leaf_in,
    time_left,
    verify_leaves,
)
from tests.controllers.pods import LocalPods

UPSTREAM_CRDS = ("nested/crds", "cluster-api/crds")


@pytest.fixture(scope="module", params=FLAVOURS)
def sandbox(request):
    with flavoured_sandbox(request.param, *UPSTREAM_CRDS) as sandbox:
        asyncio.run(install_crds(sandbox))
        sandbox.start_controller_manager()
        yield sandbox


@pytest.fixture
def start(operate):
    return lambda: operate(NestedControlPlanePlugin(), least_privilege=True, install_crds=False)


@pytest.fixture
def sent(sandbox, namespace):
    """The operator's requests in the test's namespace, other than lists and watches."""
    return lambda: [
        (each.verb, each.resource, each.name)
        for each in sandbox.requests()
        if each.namespace == namespace
        and ":operator-" in each.user
        and each.verb not in ("list", "watch")
    ]


@pytest.fixture
async def running(tenant, start, operate):
    """The operator of a control plane that is ready."""
    await tenant.create()
    await tenant.add_infrastructure(await tenant.name_both())
    operator = await start()
    await operate(NodeStandIn())
    await tenant.reaches("Ready", "True")
    await eventually(tenant.is_provisioned)
    return operator


def failed_passes():
    labels = {"controller": "nestedcontrolplane"}
    return REGISTRY.get_sample_value("controller_runtime_reconcile_errors_total", labels) or 0


async def is_adopted(tenant, kind):
    return owners.is_controlled_by(await tenant.get(kind), await tenant.plane())


async def test_nothing_happens_until_a_cluster_is_the_owner(tenant, start, sent):
    cluster = await tenant.add_cluster(endpoint=None)
    plane = await tenant.add_plane(None)
    operator = await start()
    await operator.settle()
    assert sent() == []

    owners.add(plane, cluster)
    await tenant.client.update(plane)
    await tenant.reaches("CertificatesAvailable", "True")

    assert (await tenant.plane()).metadata.finalizers == [FINALIZER]
    secrets = await tenant.secrets()
    assert secrets.keys() == AUTHORITIES
    for secret in secrets.values():
        assert secret.type == "cluster.x-k8s.io/secret"
        assert secret.metadata.labels == {"cluster.x-k8s.io/cluster-name": "acme"}
        assert secret.data.keys() == {"tls.crt", "tls.key"}
        assert owners.is_controlled_by(secret, plane)
    assert len({secret.data["tls.key"] for secret in secrets.values()}) == 4
    signing = secrets["sa"].data
    assert signing["tls.crt"] == pki.KeyPair.from_pem(signing["tls.key"]).public_pem


async def test_the_kubeconfig_and_adoption_wait_for_the_endpoint(tenant, start):
    await tenant.create(endpoint={"host": "acme-apiserver"})
    await start()
    ready = await tenant.reaches("Ready", "False", "WaitingForControlPlaneEndpoint")
    assert ready.severity == "Info"
    assert (await tenant.secrets()).keys() == AUTHORITIES
    assert not any([await is_adopted(tenant, kind) for kind in COMPONENTS])

    await tenant.patch(Cluster, {"spec": {"controlPlaneEndpoint": ENDPOINT}})
    ready = await tenant.reaches("Ready", "False", "WaitingForComponents")

    assert ready.severity == "Info"
    assert not (await tenant.plane()).status.initialized
    assert all([await is_adopted(tenant, kind) for kind in COMPONENTS])
    kubeconfig = pki.Kubeconfig.from_yaml((await tenant.secret("kubeconfig")).data["value"])
    assert (kubeconfig.cluster, kubeconfig.user) == ("acme", "acme-admin")
    assert kubeconfig.server == "https://acme-apiserver:6443"


async def test_what_is_rendered_boots_and_serves_kubectl(tenant, running, sandbox, tmp_path):
    status = (await tenant.plane()).status
    assert status.ready and status.initialized
    with LocalPods(tenant.client, sandbox.binaries, tmp_path, tenant.namespace) as pods:
        await boot(tenant, pods, tmp_path)
        kubeconfig = tmp_path / "kubeconfig"
        text = (await tenant.secret("kubeconfig")).data["value"].decode()
        kubeconfig.write_text(pods.rewrite(text))

        def nested(*args, host=ENDPOINT["host"]):
            return kubectl(sandbox, kubeconfig, f"--tls-server-name={host}", *args)

        assert await nested("get", "--raw=/readyz") == "ok"
        await nested("create", "namespace", "inside")
        account = ("get", "serviceaccount", "default", "--namespace=inside", "--output=name")
        assert await eventually(lambda: nested(*account), timeout=120) == "serviceaccount/default"
        with pytest.raises(AssertionError, match="certificate is valid for"):
            await nested("get", "--raw=/readyz", host="someone-else")
    assert "inside" not in sandbox.kubectl("get", "namespaces")


async def test_losing_the_api_server_ends_ready_but_not_initialized(tenant, running):
    async def set_pod_ready(status):
        pod = await tenant.get(Pod, "acme-apiserver-0")
        patch = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        await tenant.client.patch(pod, patch, strategy="strategic", subresource="status")

    await set_pod_ready("False")
    ready = await tenant.reaches("Ready", "False", "WaitingForComponents")

    assert (ready.severity, ready.message) == ("Warning", "NestedAPIServer api is not ready")
    status = (await tenant.plane()).status
    assert (status.ready, status.initialized) == (False, True)
    server = (await tenant.get(NestedAPIServer)).status
    assert (server.phase, server.healthy) == ("Unready", False)
    await running.settle(quiet=0.1)
    assert await tenant.is_provisioned()

    await set_pod_ready("True")
    await tenant.reaches("Ready", "True")


async def test_the_users_authority_signs_and_outlives_the_control_plane(tenant, start):
    authority = await tenant.add_authority("ca")
    supplied = await tenant.secret("ca")
    await tenant.create(components=())
    await start()
    kubeconfig = await eventually(lambda: tenant.secret("kubeconfig"))
    assert leaf_in(kubeconfig).certificate.is_issued_by(authority.certificate)

    await tenant.client.delete(await tenant.plane())

    async def only_it_is_left():
        assert await tenant.secrets() == {"ca": supplied}

    await eventually(only_it_is_left, timeout=90)


@pytest.mark.parametrize("ours", [True, False], ids=["ours", "a namesake's"])
async def test_a_kubeconfig_near_expiry_is_renewed_only_if_ours(tenant, start, ours):
    authority = await tenant.add_authority("ca")
    await tenant.create(components=())
    owner = await tenant.plane()
    if not ours:
        owner = await tenant.client.create(
            ConfigMap(metadata=ObjectMeta(name=owner.name, namespace=owner.namespace))
        )
    value = await aged_kubeconfig(authority, timedelta(days=100))
    before = await tenant.add_secret("kubeconfig", {"value": value}, owner=owner)

    await start()
    await tenant.reaches("Ready", "False", "WaitingForComponents")

    after = await tenant.secret("kubeconfig")
    if ours:
        assert time_left(after) > timedelta(days=364)
        assert (after.metadata.uid, after.type) == (before.metadata.uid, "Opaque")
    else:
        assert after == before


async def test_either_pause_stops_all_writes_until_it_is_lifted(tenant, running, sent):
    for kind, pause, resume in (
        (Cluster, {"spec": {"paused": True}}, {"spec": {"paused": False}}),
        (
            NestedControlPlane,
            {"metadata": {"annotations": {PAUSED: ""}}},
            {"metadata": {"annotations": {PAUSED: None}}},
        ),
    ):
        await tenant.patch(kind, pause)
        await running.settle(quiet=0.1)
        before = sent()
        for suffix in ("kubeconfig", "etcd-health-client"):
            await tenant.client.delete(await tenant.secret(suffix))
        await running.settle()
        assert sent() == before

        await tenant.patch(kind, resume)
        await eventually(lambda: tenant.secret("kubeconfig"))
        await eventually(lambda: tenant.secret("etcd-health-client"))
        verify_leaves(await tenant.secrets())


async def test_a_missing_component_is_adopted_when_it_arrives(tenant, start):
    await tenant.create(components=())
    operator = await start()
    ready = await tenant.reaches("Ready", "False", "WaitingForComponents")
    assert "NestedControllerManager controllers does not exist" in ready.message
    await operator.settle(quiet=0.1)

    await tenant.add_component(NestedControllerManager)

    await eventually(lambda: is_adopted(tenant, NestedControllerManager))
    await eventually(lambda: tenant.get(StatefulSet, "acme-controller-manager"))


async def test_a_component_controlled_elsewhere_is_reported_and_left_alone(tenant, start):
    metadata = ObjectMeta(name="other", namespace=tenant.namespace)
    other = await tenant.client.create(NestedControlPlane(metadata=metadata))
    taken = await tenant.add_component(NestedEtcd, owner=other)
    await tenant.create(components=[NestedAPIServer, NestedControllerManager])
    operator = await start()

    ready = await tenant.reaches("Ready", "False", "ComponentOwnedElsewhere")
    await operator.settle()

    assert ready.severity == "Error"
    assert ready.message == "NestedEtcd store is controlled by NestedControlPlane other"
    assert await tenant.get(NestedEtcd) == taken
    assert await is_adopted(tenant, NestedAPIServer)
    assert await is_adopted(tenant, NestedControllerManager)


async def test_deletion_needs_no_cluster_and_takes_the_dependants_along(tenant, start):
    await tenant.create()
    await start()
    await eventually(lambda: tenant.get(StatefulSet, "acme-apiserver"))
    assert (await tenant.plane()).metadata.finalizers == [FINALIZER]

    await tenant.client.delete(await tenant.get(Cluster))

    async def all_is_gone():
        for kind in (Cluster, NestedControlPlane, *COMPONENTS, Secret, Service, StatefulSet):
            assert await tenant.client.list(kind, namespace=tenant.namespace) == []

    await eventually(all_is_gone, timeout=90, interval=0.2)


async def test_an_authority_without_a_certificate_is_reported_and_retried(tenant, start):
    broken = await tenant.add_secret("etcd", {"tls.key": b"hunter2"})
    await tenant.create(components=())
    await start()

    found = await tenant.reaches("CertificatesAvailable", "False", "CertificatesGenerationFailed")
    assert found.severity == "Warning"
    assert "acme-etcd has no tls.crt" in found.message
    assert conditions.get(await tenant.plane(), "Ready").reason == "CertificatesGenerationFailed"
    assert await tenant.secret("etcd") == broken
    failed = failed_passes()
    await eventually(lambda: failed_passes() >= failed + 2)

    await tenant.client.delete(broken)
    await tenant.reaches("CertificatesAvailable", "True")


async def test_a_converged_control_plane_costs_no_request(tenant, running, start, sent):
    await running.settle()
    assert (await tenant.secrets()).keys() == SECRETS
    before = sent()
    assert before

    for kind in (NestedControlPlane, NestedCluster, *COMPONENTS):
        await tenant.patch(kind, {"metadata": {"annotations": {"again": "please"}}})
    await running.settle()
    await running.stop()
    await (await start()).settle()

    assert sent() == before


@pytest.fixture
async def only_v1beta1(sandbox):
    def serve_v1beta2(served):
        crd = ("crd", "clusters.cluster.x-k8s.io")
        versions = sandbox.kubectl("get", *crd, "-o=jsonpath={.spec.versions[*].name}").split()
        path = f"/spec/versions/{versions.index('v1beta2')}/served"
        patch = json.dumps([{"op": "replace", "path": path, "value": served}])
        sandbox.kubectl("patch", *crd, "--type=json", f"--patch={patch}")

    serve_v1beta2(False)
    await eventually(
        lambda: "v1beta2" not in sandbox.kubectl("get", "--raw=/apis/cluster.x-k8s.io")
    )
    yield
    serve_v1beta2(True)
    await eventually(lambda: "v1beta2" in sandbox.kubectl("get", "--raw=/apis/cluster.x-k8s.io"))


async def test_the_cluster_is_read_as_v1beta1_where_that_is_all_there_is(
    only_v1beta1, tenant, start, operate, sent
):
    await tenant.create(version=ClusterV1beta1)
    await tenant.patch(ClusterV1beta1, {"spec": {"paused": True}}, "acme")
    await (await start()).settle()
    assert sent() == []

    await operate(NodeStandIn())
    await tenant.patch(ClusterV1beta1, {"spec": {"paused": False}}, "acme")
    await tenant.reaches("Ready", "True")


async def test_the_infrastructure_waits_for_its_cluster_and_the_control_plane(
    tenant, start, operate
):
    await tenant.create()
    cluster = await tenant.name_both()
    await tenant.add_infrastructure(cluster, controlPlaneEndpoint=ENDPOINT)
    operator = await start()
    await tenant.reaches("Ready", "False", "WaitingForComponents")
    await operator.settle(quiet=0.1)
    assert not await tenant.is_provisioned()

    managed_by = "cluster.x-k8s.io/managed-by"
    await tenant.patch(NestedCluster, {"metadata": {"annotations": {PAUSED: ""}}})
    await operate(NodeStandIn())
    await tenant.reaches("Ready", "True")
    for annotations in ({PAUSED: None, managed_by: "someone"}, {managed_by: None}):
        await operator.settle(quiet=0.1)
        assert not await tenant.is_provisioned()
        await tenant.patch(NestedCluster, {"metadata": {"annotations": annotations}})
    await eventually(tenant.is_provisioned)
