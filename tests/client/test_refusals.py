"""An answer that a repeat cannot change is raised at once, as what it is."""

import pytest

from ctrlpy import Client, Config, Forbidden, Invalid, Unavailable, Unstructured
from ctrlpy.api.core_v1 import ConfigMap, Pod, ServiceAccount
from ctrlpy.api.policy_v1 import Eviction, PodDisruptionBudget
from tests.widgets import named

CONTAINER = {"name": "c", "image": "i"}


def core(kind, namespace, **content):
    metadata = {"name": "x", "namespace": namespace}
    return Unstructured.from_dict(
        {"apiVersion": "v1", "kind": kind, "metadata": metadata} | content
    )


@pytest.fixture
async def pod(client, namespace):
    await client.apply(named(ServiceAccount, "default", namespace))
    return await client.create(core("Pod", namespace, spec={"containers": [CONTAINER]}))


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("Pod", {"spec": {"containers": [CONTAINER, CONTAINER]}}),
        ("Pod", {"spec": {"containers": [CONTAINER | {"resources": {"limits": {"cpu": "x"}}}]}}),
        ("ConfigMap", {"undeclared": 1}),
        ("Secret", {"data": {"key": "hunter2!"}}),
        ("Secret", {"data": {"key": ["hunter2"]}}),
    ],
)
async def test_a_malformed_apply_is_invalid(kind, content, client, namespace, recorder):
    with pytest.raises(Invalid) as raised:
        await client.apply(core(kind, namespace, **content))
    assert not raised.value.may_have_landed
    assert "hunter2" not in str(raised.value)
    assert len(recorder.writes(namespace=namespace)) == 1


async def test_a_malformed_patch_or_creation_is_invalid(pod, client):
    for spec in ({"containers": [{"image": "j"}]}, {"$patch": "odd"}, {"containers": ["a"]}):
        with pytest.raises(Invalid):
            await client.patch(pod, {"spec": spec}, strategy="strategic", if_unchanged=True)
    pod.metadata.name = "copy"
    with pytest.raises(Invalid, match="resourceVersion"):
        await client.create(pod)


async def test_an_eviction_that_a_budget_forbids_is_sent_once(pod, client, recorder):
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    await client.patch(pod, {"status": running}, subresource="status")
    budget = {"metadata": pod.key._asdict(), "spec": {"minAvailable": 1, "selector": {}}}
    await client.create(PodDisruptionBudget.from_dict(budget))
    recorder.mark()
    with pytest.raises(Unavailable, match="disruption budget") as raised:
        await client.subresource(pod, "eviction").create(Eviction())
    assert raised.value.code == 429
    assert len(recorder.writes(namespace=pod.namespace)) == 1
    assert await client.find(Pod, *pod.key)


@pytest.mark.parametrize("code", [404, 429, 500, 503])
async def test_a_webhooks_denial_is_final_whatever_its_code(code, namespace, proxy):
    denial = {"kind": "Status", "message": 'admission webhook "a.b.c" denied the request: no'}
    fault = proxy.respond(code, body=denial, method="PATCH")
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as client:
        with pytest.raises(Forbidden) as raised:
            await client.apply(named(ConfigMap, "c", namespace))
    assert (fault.hits, raised.value.code, raised.value.may_have_landed) == (1, code, False)
