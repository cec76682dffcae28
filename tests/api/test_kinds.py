import importlib
import json
import pkgutil
import subprocess
import sys

import pytest

import ctrlpy.api
from ctrlpy.api import core_v1
from ctrlpy.api.apiextensions_v1 import JSONSchemaProps
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Container, Secret, ServiceSpec
from ctrlpy.codegen.builtin import stable_paths
from ctrlpy.model import Resource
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
