"""Built-in types inside a custom kind."""

import pytest
from pydantic import create_model

from ctrlpy import Invalid, Model, Resource, Unstructured
from ctrlpy.api import apps_v1, autoscaling_v2, batch_v1, core_v1, networking_v1, policy_v1
from ctrlpy.api.core_v1 import Container, PodSpec
from ctrlpy.applyset import wait_until_served
from ctrlpy.codegen import crd_for
from ctrlpy.testing import eventually
from tests.codegen.cronjob import CronJob

KEYS = "x-kubernetes-list-map-keys"
POD = "spec.jobTemplate.spec.template.spec"


def at(schema, path):
    for step in path.split("."):
        schema = schema["items"] if step == "*" else schema["properties"][step]
    return schema


def schema_of(kind):
    return crd_for(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def kind_with(group="embedded.example.com", **fields):
    class Task(Resource, group=group, version="v1"):
        spec: create_model("Spec", __base__=Model, size=(int | None, None), **fields)

    return Task


def test_a_cronjob_has_the_required_fields_keys_and_formats_of_kubernetes():
    schema = schema_of(CronJob)
    facts = [
        ("spec.jobTemplate.spec", "required", ["template"]),
        ("spec.jobTemplate.spec.parallelism", "format", "int32"),
        ("spec.jobTemplate.spec.activeDeadlineSeconds", "format", "int64"),
        ("spec.jobTemplate.spec.selector", "x-kubernetes-map-type", "atomic"),
        ("spec.jobTemplate.spec.selector.matchExpressions.*", "required", ["key", "operator"]),
        (POD, "required", ["containers"]),
        (f"{POD}.containers", KEYS, ["name"]),
        (f"{POD}.containers.*", "required", ["name"]),
        (f"{POD}.containers.*.args", "x-kubernetes-list-type", "atomic"),
        (f"{POD}.containers.*.volumeMounts", KEYS, ["mountPath"]),
        (f"{POD}.containers.*.ports", KEYS, ["containerPort", "protocol"]),
        (f"{POD}.containers.*.ports.*", "required", ["containerPort"]),
        (f"{POD}.containers.*.ports.*.protocol", "default", "TCP"),
        (f"{POD}.containers.*.restartPolicyRules.*.exitCodes.values.*", "format", "int32"),
        (f"{POD}.imagePullSecrets.*", "required", None),
        (f"{POD}.imagePullSecrets.*.name", "default", ""),
        (f"{POD}.nodeSelector", "x-kubernetes-map-type", "atomic"),
        (f"{POD}.restartPolicy", "default", None),
        (f"{POD}.containers.*.image", "default", None),
        ("status.active.*", "x-kubernetes-map-type", "atomic"),
        ("status.conditions", KEYS, ["type"]),
    ]
    assert [(path, word, at(schema, path).get(word)) for path, word, _ in facts] == facts


def test_the_models_stay_lenient():
    data = {"containers": [{"ports": [{}]}]}
    assert PodSpec.from_dict(data).to_dict() == data
    assert PodSpec(containers=[Container()]).to_dict() == {"containers": [{}]}


def test_a_subclass_inherits_the_schema_of_the_fields_that_it_does_not_declare_again():
    class Overlay(PodSpec):
        containers: list[Container] = []

    pod = at(schema_of(kind_with(pod=(Overlay, ...))), "spec.pod")
    assert "required" not in pod
    assert (at(pod, "containers").get(KEYS), at(pod, "volumes")[KEYS]) == (None, ["name"])


def test_a_list_of_built_in_conditions_is_not_keyed_unasked():
    schema = schema_of(kind_with(conditions=(list[batch_v1.JobCondition], [])))
    assert KEYS not in at(schema, "spec.conditions")


async def test_the_server_accepts_crds_that_embed_the_usual_kinds(client):
    kinds = [
        *(apps_v1.StatefulSet, autoscaling_v2.HorizontalPodAutoscaler, networking_v1.Ingress),
        *(core_v1.Service, core_v1.Node, core_v1.PodStatus, policy_v1.PodDisruptionBudget),
    ]
    crd = crd_for(kind_with(**{f"field{n}": (kind | None, None) for n, kind in enumerate(kinds)}))
    assert (await client.create(crd, dry_run=True)).name == crd.name


async def test_a_default_that_leaves_out_required_fields_still_makes_a_crd(client, namespace):
    kind = kind_with(
        f"{namespace}.example.com",
        bare=(PodSpec, PodSpec(restart_policy="Never")),
        nameless=(PodSpec, PodSpec(containers=[Container(image="a")])),
    )
    await wait_until_served(client, crd := await client.create(crd_for(kind)))
    task = kind.from_dict({"metadata": {"name": "a", "namespace": namespace}, "spec": {}})
    assert (await client.apply(task, dry_run=True)).spec.to_dict() == {
        "bare": {"restartPolicy": "Never"},
        "nameless": {"containers": [{"image": "a"}]},
    }
    await client.delete(crd)


def as_first_released(schema):
    """The first release said nothing of a built-in type but its fields and their types."""
    kept = ("type", "anyOf", "pattern", "x-kubernetes-int-or-string")
    plain = {word: schema[word] for word in kept if word in schema}
    for word in schema.keys() & {"items", "additionalProperties"}:
        plain[word] = as_first_released(schema[word])
    if "properties" in schema:
        plain["properties"] = {n: as_first_released(s) for n, s in schema["properties"].items()}
    return plain


MAIN = {"name": "main", "image": "a"}
STORED_PODS = {
    "valid": {"containers": [MAIN]},
    "same-names": {"containers": [MAIN, MAIN | {"image": "b"}]},
    "same-variables": {
        "containers": [MAIN | {"env": [{"name": "A"}, {"name": "A", "value": "2"}]}]
    },
    "no-keys": {"containers": [{"ports": [{}]}]},
    "no-containers": {"nodeName": "a"},
    "no-volume-name": {"containers": [MAIN | {"volumeMounts": [{"mountPath": "/a"}]}]},
    "too-large": {"containers": [MAIN], "priority": 2**40},
}


async def test_old_objects_stay_usable_while_new_ones_are_checked_and_merged(client, namespace):
    kind = kind_with(f"{namespace}.example.com", pod=(PodSpec | None, None))
    untyped = Unstructured.of(kind.definition.gvk.api_version, "Task")

    def task(name, **spec):
        return untyped.from_dict({"metadata": {"name": name, "namespace": namespace}, "spec": spec})

    async def refuses_a_nameless_container():
        try:
            await client.apply(task("new", pod=STORED_PODS["no-keys"]), dry_run=True)
        except Invalid as refusal:
            assert "containers[0].name" in str(refusal)
            assert "ports[0].containerPort" in str(refusal)
            return True
        return False

    old = crd_for(kind)
    old["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": as_first_released(schema_of(kind))}
    await wait_until_served(client, await client.apply(old))
    for name, pod in STORED_PODS.items():
        stored = task(name, pod=pod)
        stored.metadata.finalizers = ["example.com/hold"]
        await client.with_field_manager("author").apply(stored)
    await client.apply(task("two-without-keys", pod={"containers": [{"image": "a"}, {}]}))
    crd = await client.apply(crd_for(kind))
    await eventually(refuses_a_nameless_container)

    for name in STORED_PODS:
        read = await client.get(kind, name, namespace)
        read.spec.size = 1
        await client.update(read)
        await client.patch(read, {"spec": {"size": 2}})
        applied = await client.with_field_manager("other").apply(task(name, size=3))
        assert applied["spec"] == {"size": 3, "pod": read.spec.pod.to_dict()}
        assert "author" in [entry.manager for entry in applied.metadata.managed_fields]
        await client.delete(read)
        await client.patch(read, {"metadata": {"finalizers": None}})
        assert await client.find(kind, name, namespace) is None

    # The server cannot tell two such items apart, so the first edit has to mend them.
    twins = await client.get(kind, "two-without-keys", namespace)
    with pytest.raises(Invalid, match=r"containers\[1\].name"):
        await client.patch(twins, {"spec": {"size": 1}})
    await client.patch(twins, {"spec": {"pod": {"containers": [MAIN]}}})

    await client.apply(task("shared", pod={"containers": [MAIN]}))
    sidecar = task("shared", pod={"containers": [{"name": "sidecar"}]})
    merged = await client.with_field_manager("injector").apply(sidecar)
    assert merged["spec"]["pod"]["containers"] == [MAIN, {"name": "sidecar"}]
    with pytest.raises(Invalid, match="containers: Required"):
        await client.apply(task("empty", pod={}))
    await client.delete(crd)
