import pytest

from controllers.clusterset import ClusterSetOptions
from controllers.clusterset.clusters import Cluster, ClusterV1beta1
from ctrlpy import Unstructured, manifests
from ctrlpy.api.core_v1 import Event
from ctrlpy.codegen import schemaless_crd_for
from ctrlpy.testing import eventually
from tests.controllers.clusterset.world import PROD
from tests.upstream import upstream
from tests.widgets import install, uninstall

VERSION = "v1beta1"
STRICT = ClusterSetOptions(strict=True)


def operator_writes(sandbox, mark):
    return [r for r in sandbox.requests()[mark:] if r.is_write and "serviceaccount" in r.user]


async def test_ready_labelled_clusters_match_and_the_first_is_picked(world):
    await world.start()
    for name in "ba":
        await world.cluster(name)
    await world.cluster("u", ready=False)
    await world.cluster("n", labels={})
    status = await world.shows(await world.set(), "ab", "a")
    reference = world.ref("a", apiVersion="lib.projectsveltos.io/v1beta1")
    assert status["selectedClusterRefs"] == [reference]


@pytest.mark.parametrize("failure", ["unready", "unlabelled", "deleting"])
async def test_a_failed_pick_is_replaced_and_does_not_come_back(world, failure):
    a = await world.cluster("a", finalizers=["example.com/hold"])
    await world.cluster("b")
    await world.start()
    set_ = await world.set()
    await world.shows(set_, "ab", "a")
    if failure == "unready":
        await world.report(a, ready=False)
    elif failure == "unlabelled":
        await world.client.patch(a, {"metadata": {"labels": None}})
    else:
        await world.client.delete(a)
    await world.shows(set_, "b", "b")
    await world.client.delete(await world.client.patch(a, {"metadata": {"finalizers": None}}))
    await world.cluster("a")
    await world.shows(set_, "ab", "b")


async def test_a_cluster_whose_connection_is_down_matches_but_is_not_picked(world):
    a, _ = await world.cluster("a"), await world.cluster("b")
    await world.start()
    set_ = await world.set()
    await world.shows(set_, "ab", "a")
    await world.report(a, connectionStatus="Down")
    await world.shows(set_, "ab", "b")


async def test_shrinking_keeps_the_first_picks_in_one_write(world, sandbox):
    for name in "abc":
        await world.cluster(name)
    set_ = await world.set(limit=3)
    operator = await world.start()
    await world.shows(set_, "abc", "abc")
    for limit, picks in ((2, "ab"), (0, ""), (1, "a"), (-1, "")):
        await operator.settle(quiet=0.1)
        mark = len(sandbox.requests())
        await world.client.patch(set_, {"spec": {"maxReplicas": limit}})
        await world.shows(set_, "abc", picks)
        await operator.settle(quiet=0.1)
        assert len(operator_writes(sandbox, mark)) == 1


async def test_a_strict_reference_counts_once_its_cluster_is_ready(world):
    await world.cluster("b")
    others = [world.ref("b", kind="Secret"), world.ref("b", apiVersion="a.io/v1"), {"name": "b"}]
    set_ = await world.set(selector={}, refs=[world.ref("a"), *others], limit=5)
    await (await world.start(STRICT)).settle()
    await world.shows(set_, "", "")
    await world.cluster("a", labels={})
    await world.shows(set_, "a", "a")


async def test_a_cluster_matched_twice_is_listed_once_if_strict(world):
    await world.cluster("a")
    await world.start(STRICT)
    older_version = world.ref("a", apiVersion="lib.projectsveltos.io/v1alpha1", uid="other")
    await world.shows(await world.set(refs=[older_version, world.ref("a")], limit=2), "a", "a")


async def test_a_paused_cluster_stays_picked(world):
    a, _ = await world.cluster("a"), await world.cluster("b")
    set_ = await world.set()
    operator = await world.start()
    await world.shows(set_, "ab", "a")
    await world.client.patch(a, {"spec": {"paused": True}})
    await world.cluster("c")
    await operator.settle()
    await world.shows(set_, "abc", "a")


INITIALIZED = {
    "type": "ControlPlaneInitialized",
    "status": "True",
    "reason": "Initialized",
    "message": "up",
    "lastTransitionTime": "2025-01-01T00:00:00Z",
}


@pytest.mark.parametrize(
    ("model", "flag"),
    [
        (Cluster, {"initialization": {"controlPlaneInitialized": True}}),
        (ClusterV1beta1, {"controlPlaneReady": True}),
    ],
)
async def test_cluster_api_is_followed_as_it_comes_and_goes(world, flavour, model, flag):
    gvk, client = model.definition.gvk, world.client
    crd = schemaless_crd_for(model)
    if flavour == "upstream":
        (crd,) = manifests.load(upstream("cluster-api/crds"))
        if model is ClusterV1beta1:
            (only,) = (each for each in crd["spec"]["versions"] if each["name"] == gvk.version)
            crd["spec"]["versions"] = [only | {"storage": True}]

    async def capi_cluster(name, status, annotations):
        metadata = {"name": name, "namespace": world.namespace, "labels": PROD}
        data = {"metadata": metadata | {"annotations": annotations}, "spec": {"paused": False}}
        cluster = await client.create(Unstructured.of(gvk.api_version, "Cluster").from_dict(data))
        await world.report(cluster, **status)

    await world.cluster("a")
    set_ = await world.set(limit=2)
    options = ClusterSetOptions(capi_onboard_annotation="onboard")
    operator = await world.start(options)
    await world.shows(set_, "a", "a")
    await install(client, crd=crd)
    try:
        await capi_cluster("x", flag, {"onboard": ""})
        await world.shows(set_, "xa", "ax")
        await capi_cluster("u", {"phase": "Provisioning"}, {"onboard": ""})
        await capi_cluster("v", flag, {})
        await capi_cluster("w", {"conditions": [INITIALIZED]}, {"onboard": ""})
        status = await world.shows(set_, "wxa", "ax")
        assert status["matchingClusterRefs"][0]["apiVersion"] == gvk.api_version
        await operator.stop()
        await (await world.start(options)).settle()
        await world.shows(set_, "wxa", "ax")
    finally:
        await uninstall(client, crd)
    await world.shows(set_, "a", "a")


async def test_references_are_listed_as_they_are_and_a_missing_one_holds_the_picks(world):
    a = await world.cluster("a", ready=False)
    refs = [world.ref(name, apiVersion="lib.projectsveltos.io/v1alpha1", uid="1") for name in "ab"]
    set_ = await world.set("Set", selector={}, refs=refs[:1])
    await world.start()
    status = await world.shows(set_, "a", "a")
    assert status["matchingClusterRefs"] == status["selectedClusterRefs"] == refs[:1]

    await world.client.patch(set_, {"spec": {"clusterRefs": refs, "maxReplicas": 2}})
    (event,) = await eventually(lambda: world.client.list(Event, namespace=world.namespace))
    assert event.reason == "ClusterNotFound"
    assert f"{world.namespace}/b" in event.message
    await world.shows(set_, "ab", "a")
    await world.cluster("b", ready=False)
    await world.shows(set_, "ab", "ab")
    await world.report(a, connectionStatus="Down")
    await world.shows(set_, "ab", "b")


async def test_a_set_sees_only_its_own_namespace(world, sandbox):
    elsewhere = sandbox.create_namespace()
    await world.cluster("a")
    await world.cluster("b", namespace=elsewhere)
    await world.cluster("c", labels={})
    refs = [world.ref(name, namespace=elsewhere) for name in "bc"]
    set_, everywhere = await world.set("Set", refs=refs, limit=5), await world.set(limit=0)
    await world.start(STRICT, namespaces=[world.namespace, elsewhere])
    status = await world.shows(set_, "ac", "ac")
    assert {ref["namespace"] for ref in status["matchingClusterRefs"]} == {world.namespace}
    assert (await world.client.get(type(set_), *set_.key))["spec"] == set_["spec"]
    await world.shows(everywhere, "ab" if world.namespace < elsewhere else "ba", "")


async def test_a_restart_or_an_unrelated_change_writes_nothing(world, sandbox):
    a = await world.cluster("a")
    set_ = await world.set()
    operator = await world.start()
    await world.shows(set_, "a", "a")
    await operator.stop()
    mark = len(sandbox.requests())
    operator = await world.start()
    await operator.settle()
    await world.report(a, version="v1.34.0")
    await operator.settle()
    assert operator_writes(sandbox, mark) == []


async def test_an_invalid_selector_keeps_the_status_and_warns(world):
    await world.cluster("a")
    set_ = await world.set("Set")
    await world.start()
    await world.shows(set_, "a", "a")
    invalid = {"matchExpressions": [{"key": "env", "operator": "Near"}]}
    await world.client.patch(set_, {"spec": {"clusterSelector": invalid}})
    (event,) = await eventually(lambda: world.client.list(Event, namespace=world.namespace))
    assert (event.type, event.reason) == ("Warning", "InvalidSelector")
    await world.cluster("b")
    await world.shows(set_, "a", "a")
    await world.client.patch(set_, {"spec": {"clusterSelector": {"matchExpressions": None}}})
    await world.shows(set_, "ab", "a")
