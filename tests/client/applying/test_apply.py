from typing import Any

import pytest

from ctrlpy import Model, OwnershipError, Resource, Unstructured, owners
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Secret
from tests.caching import cached_client
from tests.widgets import Gadget, GadgetStatus, install, named


def deployment(namespace, **container):
    container = {
        "name": "app",
        "image": "app:1",
        "args": ["--a"],
        "env": [{"name": "A", "value": "1"}, {"name": "EMPTY", "value": ""}],
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
        "resources": {"limits": {"cpu": "1000m", "memory": "1024Mi"}, "requests": {}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/s", "readOnly": False}],
        "envFrom": [],
        **container,
    }
    pod = {
        "containers": [container],
        "initContainers": [],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "nodeSelector": {"zone": "a"},
        "hostNetwork": False,
    }
    template = {"metadata": {"labels": {"app": "a"}, "creationTimestamp": None}, "spec": pod}
    return Deployment.from_dict(
        {
            "metadata": {
                "name": "d",
                "namespace": namespace,
                "labels": {},
                "finalizers": ["a.io/b"],
            },
            "spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template},
            "status": {"replicas": 7},
        }
    )


async def test_a_defaulted_and_normalised_object_costs_one_get_once_applied(
    recorder, client, namespace
):
    stored = await client.apply(deployment(namespace))
    assert stored.spec.template.spec.containers[0].resources.limits["cpu"] == "1"
    others = client.with_field_manager("someone-else")
    await others.patch(stored, {"spec": {"replicas": 5}, "metadata": {"labels": {"theirs": "1"}}})
    await others.patch(stored, {"status": {"replicas": 1}}, subresource="status")
    recorder.mark()
    assert (await client.apply(deployment(namespace))).spec.replicas == 5
    assert [r.verb for r in recorder.requests(namespace=namespace)] == ["get"]


APP = "/spec/template/spec/containers/0"


@pytest.mark.parametrize(
    "drift",
    [
        {"op": "replace", "path": f"{APP}/image", "value": "app:2"},
        {"op": "add", "path": f"{APP}/args/-", "value": "--b"},
        {"op": "remove", "path": f"{APP}/args"},
        {"op": "remove", "path": f"{APP}/env/0"},
        {"op": "remove", "path": f"{APP}/env/0/value"},
        {"op": "remove", "path": f"{APP}/ports/0"},
        {"op": "replace", "path": f"{APP}/resources/limits/cpu", "value": "2"},
        {"op": "remove", "path": f"{APP}/resources/limits"},
        {"op": "add", "path": f"{APP}/envFrom", "value": [{"secretRef": {"name": "s"}}]},
        {"op": "add", "path": f"{APP}/volumeMounts/0/readOnly", "value": True},
        {"op": "add", "path": "/spec/template/spec/nodeSelector/more", "value": "b"},
        {"op": "remove", "path": "/metadata/finalizers"},
    ],
    ids=lambda drift: f"{drift['op']} {drift['path'].removeprefix(APP)}",
)
async def test_drift_is_repaired_with_one_write(drift, recorder, client, namespace):
    stored = await client.apply(deployment(namespace))
    await client.with_field_manager("someone-else").patch(stored, [drift], strategy="json")
    recorder.mark()
    await client.apply(deployment(namespace))
    repaired = await client.apply(deployment(namespace))
    assert (repaired.spec, repaired.metadata.finalizers) == (stored.spec, ["a.io/b"])
    assert recorder.writes(namespace=namespace) == [("patch", "deployments")]


async def test_a_field_that_is_no_longer_wanted_is_removed(client, namespace):
    await client.apply(deployment(namespace, workingDir="/w"))
    applied = await client.apply(deployment(namespace))
    assert applied.spec.template.spec.containers[0].working_dir is None


class Loose(Resource, group="apply.example.com", version="v1"):
    spec: dict[str, Any] = {}


@pytest.mark.parametrize("drift", [{"a": {"b": 2}}, {"a": {"b": None}}, {"a": 1}, {"l": []}, None])
async def test_drift_is_seen_in_fields_without_a_schema(drift, recorder, client, namespace):
    await install(client, Loose)
    wanted = named(Loose, "l", namespace, spec={"a": {"b": 0}, "l": [{"x": 1}], "e": {}})
    stored = await client.apply(wanted)
    await client.with_field_manager("someone-else").patch(stored, {"spec": drift})
    recorder.mark()
    await client.apply(wanted)
    assert (await client.apply(wanted)).spec == wanted.spec
    assert len(recorder.writes(namespace=namespace)) == 1


async def test_a_secret_is_compared_directly_and_carries_no_digest(recorder, client, namespace):
    def secret(**text):
        return named(Secret, "s", namespace, string_data=text, data={"raw": b"\xff"})

    stored = await client.apply(secret(a="1", b="2", empty=""))
    assert stored.metadata.annotations == {}
    recorder.mark()
    await client.apply(secret(a="1", b="2", empty=""))
    assert recorder.writes(namespace=namespace) == []
    await client.with_field_manager("someone-else").patch(stored, {"stringData": {"a": "drift"}})
    assert (await client.apply(secret(a="1", b="2"))).data == {"a": b"1", "b": b"2", "raw": b"\xff"}
    assert (await client.apply(secret(a="1"))).data == {"a": b"1", "raw": b"\xff"}
    assert (await client.apply(secret(a="3"))).data == {"a": b"3", "raw": b"\xff"}


async def test_status_can_be_applied(recorder, client, namespace):
    await install(client, Gadget)
    await client.create(named(Gadget, "g", namespace))
    recorder.mark()
    for status in ({"note": "a", "observedGeneration": 1}, {"note": "a"}, {"note": "a"}):
        gadget = named(Gadget, "g", namespace, status=GadgetStatus.from_dict(status))
        assert (await client.apply(gadget, subresource="status")).status.to_dict() == status
    assert recorder.writes(namespace=namespace) == [("patch", "gadgets/status")] * 2


async def test_two_field_managers_share_an_object_in_peace(recorder, client, namespace):
    appliers = {name: client.with_field_manager(name) for name in ("one", "two/with:odd name")}
    for _ in range(2):
        for name, applier in appliers.items():
            stored = await applier.apply(named(ConfigMap, "c", namespace, data={name[:3]: "v"}))
    assert stored.data == {"one": "v", "two": "v"}
    assert len(recorder.writes(namespace=namespace)) == 2


async def test_only_what_the_owner_controls_is_touched(client, namespace):
    owner, rival = [await client.create(named(ConfigMap, name, namespace)) for name in "ab"]
    await client.create(named(Secret, "orphan", namespace))
    await client.apply(named(Secret, "taken"), owner=rival)
    with pytest.raises(OwnershipError, match="adopt=True"):
        await client.apply(named(Secret, "orphan"), owner=owner)
    with pytest.raises(OwnershipError, match="controlled by ConfigMap b"):
        await client.apply(named(Secret, "taken"), owner=owner, adopt=True)
    for elsewhere in (named(Secret, "s", "default"), named(Namespace, "n")):
        with pytest.raises(OwnershipError):
            await client.apply(elsewhere, owner=owner)
    adopted = await client.apply(named(Secret, "orphan"), owner=owner, adopt=True)
    assert owners.is_controlled_by(adopted, owner)


async def test_a_stale_cache_steals_nothing_and_loses_nothing(client, namespace, operate, proxy):
    owner = await client.create(named(ConfigMap, "owner", namespace))
    cached = await cached_client(operate, proxy, Secret)
    ours = await cached.apply(named(Secret, "ours"), owner=owner)
    proxy.hold_events()
    theirs = await client.create(named(Secret, "theirs", namespace))
    with pytest.raises(OwnershipError):
        await cached.apply(named(Secret, "theirs", data={"k": b"v"}), owner=owner)
    assert await client.get(Secret, "theirs", namespace) == theirs
    await client.delete(ours)
    again = await cached.apply(named(Secret, "ours", data={"k": b"v"}), owner=owner)
    assert again.metadata.uid != ours.metadata.uid


async def test_an_unstructured_object_of_a_cluster_scoped_kind_needs_no_namespace(
    client, namespace
):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": None}
    wanted = Unstructured.from_dict(role | {"metadata": {"name": namespace, "namespace": "x"}})
    first = await client.apply(wanted)
    assert first.namespace == ""
    assert await client.apply(wanted) == first


async def test_any_text_that_create_stores_is_applied_unchanged(client, namespace):
    await install(client, Gadget)
    characters = [*range(0x100), *range(0x2000, 0x2070), 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF, 0x1F600]
    text = "".join(f" {chr(each)} " for each in characters) + '\n--- # \\u0041 "a":'
    data = {"text": text, text: "as a key", "k" * 1024: "long", "<<": "merge", "~": "null"}
    created = await client.create(named(Gadget, "created", namespace, spec={"data": data}))
    applied = await client.apply(named(Gadget, "applied", namespace, spec={"data": data}))
    assert applied.spec.data == created.spec.data == data


class Member(Model):
    name: str
    fault: str | None = None


class RosterStatus(Model):
    hosts: list[str] = []
    members: list[Member] = []


class Roster(Resource, group="edge.example.com", version="v1"):
    status: RosterStatus = RosterStatus()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"hosts": ["a", "b"]}, {"hosts": ["a"]}),
        ({"hosts": ["a", "b"]}, {"hosts": ["b", "a"]}),
        ({"hosts": ["a"]}, {"hosts": ["a", "a"]}),
        ({"hosts": ["a"]}, {"hosts": []}),
        ({"members": [{"name": "a", "fault": "down"}]}, {"members": [{"name": "a"}]}),
    ],
)
async def test_an_applied_status_list_can_shrink_and_change_order(
    first, second, recorder, client, namespace
):
    await install(client, Roster)
    await client.create(named(Roster, "r", namespace))
    recorder.mark()
    for status in (first, second, second):
        roster = named(Roster, "r", namespace, status=RosterStatus.from_dict(status))
        await client.apply(roster, subresource="status")
    assert (await client.get(Roster, "r", namespace)).status.to_dict() == second
    assert len(recorder.writes(namespace=namespace)) == 2
