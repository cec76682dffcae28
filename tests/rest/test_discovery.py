import asyncio

import pytest

from ctrlpy import Client, Config, Resource
from ctrlpy.model import GroupVersionKind
from ctrlpy.rest import ApiResource, Discovery, KindNotServed, Unavailable
from ctrlpy.testing import eventually
from tests.rest.clusters import named, post

POD = GroupVersionKind("", "v1", "Pod")
NODE = GroupVersionKind("", "v1", "Node")


async def test_one_request_serves_all_callers_and_kinds_of_a_group_version(proxied, proxy):
    discovery = Discovery(proxied)
    pod, node, *_ = await asyncio.gather(*(discovery.resolve(gvk) for gvk in [POD, NODE] * 10))
    assert await discovery.resolve(POD) is pod
    assert [request.path for request in proxy.requests] == ["/api/v1"]
    assert pod.path("a", "b", "status") == "/api/v1/namespaces/a/pods/b/status"
    assert node.path("ignored", "b") == "/api/v1/nodes/b"
    assert {"status", "exec"} <= pod.subresources
    discovery.forget(POD)
    await discovery.resolve(POD)
    await discovery.resolve(POD, refresh=True)
    assert len(proxy.requests) == 3


async def test_a_kind_is_found_once_its_crd_is_installed(direct, namespace):
    discovery, gvk = Discovery(direct), GroupVersionKind(f"{namespace}.example.com", "v1", "Thing")
    with pytest.raises(KindNotServed, match=r"Thing.*install its CRD"):
        await discovery.resolve(gvk)
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": gvk.group,
        "scope": "Cluster",
        "names": {"kind": "Thing", "plural": "thingies"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    await post(direct, definitions, named(f"thingies.{gvk.group}", spec=spec))
    resource = await eventually(lambda: discovery.resolve(gvk))
    assert resource.path() == f"/apis/{gvk.group}/v1/thingies"


async def test_a_broken_aggregated_api_is_unavailable_and_harms_no_other(proxied, namespace):
    discovery, gvk = Discovery(proxied), GroupVersionKind(f"{namespace}.example.com", "v1", "Thing")
    spec = {
        "group": gvk.group,
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": namespace, "name": "absent"},
    }
    services = "/apis/apiregistration.k8s.io/v1/apiservices"
    await post(proxied, services, named(f"v1.{gvk.group}", spec=spec))
    try:

        async def is_unavailable():
            with pytest.raises(Unavailable, match=f"discover {gvk.group}/v1"):
                await discovery.resolve(gvk)
            return True

        await eventually(is_unavailable)
        deployment = await discovery.resolve(GroupVersionKind("apps", "v1", "Deployment"))
        assert deployment.plural == "deployments"
    finally:
        await proxied.request("DELETE", f"{services}/v1.{gvk.group}", action="clean up")


async def test_callers_share_a_failure_and_outlive_a_cancelled_one(proxied, proxy):
    discovery = Discovery(proxied)
    with proxy.respond(503):
        calls = (discovery.resolve(POD) for _ in range(10))
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(error, Unavailable) for error in errors)
    assert len(proxy.requests) == 5
    hang = proxy.hang(count=1)
    first, second = (asyncio.create_task(discovery.resolve(POD)) for _ in range(2))
    await eventually(lambda: hang.hits)
    first.cancel()
    assert (await second).plural == "pods"


@pytest.mark.parametrize("bad", ["", ".", "..", "a/b", "a%2Fb"])
def test_a_name_cannot_lead_to_another_path(bad):
    pods = ApiResource(POD, "pods", namespaced=True)
    for parts in [(bad,), ("a", bad), ("a", "b", bad)]:
        with pytest.raises(ValueError, match="not a valid"):
            pods.path(*parts)


def test_names_are_quoted_and_need_their_namespace():
    pods = ApiResource(POD, "pods", namespaced=True)
    assert pods.path("a", "x:y z?#\n") == "/api/v1/namespaces/a/pods/x:y%20z%3F%23%0A"
    with pytest.raises(ValueError, match="needs a namespace"):
        pods.path(None, "b")


@pytest.mark.parametrize("order", [1, -1])
async def test_of_two_resources_with_one_kind_the_stored_one_is_used(order, namespace, proxy):
    class Stored(Resource, group="twins.example.com", version="v1", kind="Twin"):
        pass

    class Processed(Stored, plural="processed"):
        pass

    resources = [
        {"name": "processed", "kind": "Twin", "namespaced": True, "verbs": ["create"]},
        {"name": "legacy", "kind": "Twin", "namespaced": True, "verbs": ["create", "list"]},
        {"name": "twins", "kind": "Twin", "namespaced": True, "verbs": ["create", "list"]},
    ]
    proxy.respond(200, path="/apis/twins.example.com/v1/namespaces", body={"metadata": {}})
    proxy.respond(200, path="/apis/twins.example.com/v1", body={"resources": resources[::order]})
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as client:
        await client.list(Stored, namespace=namespace)
        await client.create(Stored(metadata={"name": "a", "namespace": namespace}))
        await client.create(Processed(metadata={"name": "a", "namespace": namespace}))
    assert [each.path.rpartition("/")[2] for each in proxy.requests[1:]] == [
        "twins",
        "twins",
        "processed",
    ]
