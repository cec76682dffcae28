import copy
import importlib
import json
import pkgutil
import subprocess
import sys
from datetime import datetime, timedelta
from typing import get_args, get_origin

import pytest

import ctrlpy.api
from ctrlpy.api import core_v1
from ctrlpy.api.apiextensions_v1 import JSONSchemaProps
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.authorization_v1 import SubjectAccessReview
from ctrlpy.api.core_v1 import Container, Event, Secret, ServiceSpec
from ctrlpy.api.policy_v1 import PodDisruptionBudget
from ctrlpy.codegen.builtin import stable_paths
from ctrlpy.model import Resource, Unstructured
from tests.upstream import upstream

MODULES = [m.name for m in pkgutil.iter_modules(ctrlpy.api.__path__) if m.name[0] != "_"]
FIXTURES = [
    *("apps.v1.Deployment", "apps.v1.StatefulSet", "core.v1.ConfigMap", "core.v1.Namespace"),
    *("core.v1.Pod", "core.v1.Secret", "core.v1.ServiceAccount"),
]


def models(name):
    module = importlib.import_module(f"ctrlpy.api.{name}")
    return [getattr(module, member) for member in module.__all__]


def unknown_fields(value):
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in unknown_fields(item)]
    if not hasattr(value, "model_extra"):
        return []
    return [*value.model_extra, *unknown_fields(vars(value))]


@pytest.mark.parametrize("fixture", FIXTURES)
def test_kubernetes_own_fixture_round_trips_with_every_field_known(fixture):
    data = json.loads(upstream("kubernetes-api", f"{fixture}.json").read_text())
    group, version, kind = fixture.split(".")
    obj = getattr(importlib.import_module(f"ctrlpy.api.{group}_{version}"), kind).from_dict(data)
    assert json.dumps(obj.to_dict(), sort_keys=True) == json.dumps(data, sort_keys=True)
    assert unknown_fields(obj) == []


@pytest.mark.parametrize("module", MODULES)
def test_every_model_can_be_built_empty_and_then_writes_nothing(module):
    for model in models(module):
        assert model().to_dict().keys() <= {"apiVersion", "kind"}


def nulls_that_go_can_write(annotation):
    yield None
    if get_origin(annotation) in (list, dict):
        item = get_args(annotation)[-1]
        if (get_origin(item) or item) in (list, dict, bytes, datetime):
            yield [None] if get_origin(annotation) is list else {"key": None}


@pytest.mark.parametrize("module", MODULES)
def test_every_null_that_go_can_write_is_written_back(module):
    for model in models(module):
        model.model_rebuild()
        for name, field in model.model_fields.items():
            if issubclass(model, Resource) and name in ("api_version", "kind"):
                continue
            for value in nulls_that_go_can_write(field.annotation):
                obj = model.from_dict({field.alias: value})
                assert obj.to_dict()[field.alias] == value
                assert copy.deepcopy(obj) == obj


async def test_the_servers_nulls_in_maps_and_its_odd_times_are_read(client, namespace):
    async def answer(kind, **fields):
        head = kind().to_dict() | {"metadata": {"name": "a", "namespace": namespace}}
        sent = Unstructured.from_dict(head | fields)
        data = (await client.create(sent)).to_dict()
        assert kind.from_dict(data).to_dict() == data
        return kind.from_dict(data), data

    asked = {"user": "u", "extra": {"k": None}, "nonResourceAttributes": {"path": "/"}}
    review, data = await answer(SubjectAccessReview, metadata={}, spec=asked)
    assert (review.spec.extra, data["spec"]["extra"]) == ({"k": []}, {"k": None})
    review.spec.extra["k"].append("v")
    assert review.to_dict()["spec"]["extra"] == {"k": ["v"]}

    early = "0000-01-01T00:00:00Z"
    event, data = await answer(Event, involvedObject={"namespace": namespace}, firstTimestamp=early)
    assert (event.first_timestamp.year, data["firstTimestamp"]) == (1, early)
    event.first_timestamp += timedelta(days=1)
    assert event.to_dict()["firstTimestamp"] == "0001-01-02T00:00:00Z"

    budget, _ = await answer(PodDisruptionBudget, spec={})
    disrupted = [{"op": "add", "path": "/status/disruptedPods", "value": {"p": None}}]
    budget = await client.patch(budget, disrupted, strategy="json", subresource="status")
    assert budget.to_dict()["status"]["disruptedPods"] == {"p": None}


def test_the_kinds_have_the_plural_and_scope_that_the_server_gives_them(sandbox):
    kinds = [m for name in MODULES for m in models(name) if issubclass(m, Resource)]
    ours = {(d.gvk.api_version, d.gvk.kind): d for d in (kind.definition for kind in kinds)}
    checked = 0
    for path in stable_paths(sandbox):
        served = json.loads(sandbox.kubectl("get", "--raw", path))
        for resource in served["resources"]:
            # A newer server has further kinds, and subresources have no plural of their own.
            definition = ours.get((served["groupVersion"], resource["kind"]))
            if definition and "/" not in resource["name"]:
                assert definition.plural == resource["name"]
                assert (definition.scope == "Namespaced") == resource["namespaced"]
                checked += 1
    assert checked > 55


def test_nested_structs_can_be_edited_without_creating_them():
    deployment = Deployment()
    deployment.spec.template.spec.containers.append(Container(name="app"))
    assert deployment.to_dict()["spec"] == {"template": {"spec": {"containers": [{"name": "app"}]}}}
    assert Deployment().spec.template.spec.containers == []


def test_acronyms_keywords_and_bytes_have_their_wire_form():
    assert ServiceSpec(cluster_ips=["None"]).to_dict() == {"clusterIPs": ["None"]}
    assert JSONSchemaProps(not_=JSONSchemaProps(ref="x")).to_dict() == {"not": {"$ref": "x"}}
    assert Secret.from_dict({"data": {"empty": None}}).data == {"empty": b""}
    assert Secret(data={"key": b"\xff\xfe"}).to_dict()["data"] == {"key": "//4="}


def test_importing_one_core_kind_loads_no_other():
    program = (
        "import sys; from ctrlpy.model import Model; before = set(sys.modules);"
        "from ctrlpy.api.core_v1 import ServiceAccount;"
        "print(*(m for m in set(sys.modules) - before if m.startswith('ctrlpy.api.core_v1.')));"
        "print('ctrlpy.api.core_v1._pod_spec' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "ctrlpy.api.core_v1._service_account" in output
    assert len(output) <= 4
    assert output[-1] == "False"


def test_a_lazy_module_lists_its_names_and_refuses_others():
    assert {"Pod", "ConfigMap"} <= set(dir(core_v1))
    with pytest.raises(AttributeError, match="no attribute 'Pods'"):
        _ = core_v1.Pods
