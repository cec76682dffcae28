"""The NetworkPolicies of an Infrastructure, and those of its namespace."""

from controllers.providerlocal.names import EXTENSION
from controllers.providerlocal.networkpolicies import (
    InfrastructureReconciler,
    NetworkPolicyReconciler,
)
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.garden import (
    annotate,
    gone,
    perform,
    reaches,
    set_cluster,
)
from tests.controllers.providerlocal.parts.objects import (
    DEFAULTS,
    fresh,
    infrastructure,
)

MACHINE_POLICIES = {"allow-to-machine-pods", "allow-machine-pods"}
SEED_POLICIES = {"allow-to-provider-local-coredns", "allow-to-istio-ingress-gateway"}


async def policies(client, shoot):
    return {policy.name: policy for policy in await client.list(NetworkPolicy, namespace=shoot)}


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
