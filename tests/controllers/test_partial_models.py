"""An object that an upstream CRD accepts must not be refused by our model for a missing field."""

import functools

import pytest
import yaml

from ctrlpy.codegen import crd_for
from tests.surface.reference import plugins
from tests.upstream import upstream

STILL_DEMANDED = {"Etcd.spec"}
"""An Etcd without a spec names nothing to run, so it gets the Warning Event DecodeFailed."""


@functools.cache
def upstream_schemas():
    """The schemas of each group, version and kind, in old and current releases alike."""
    schemas = {}
    for path in sorted(upstream().glob("*/crds*/*.yaml")):
        for crd in filter(None, yaml.load_all(path.read_bytes(), yaml.CSafeLoader)):
            spec = crd["spec"]
            for version in spec["versions"]:
                key = spec["group"], version["name"], spec["names"]["kind"]
                schemas.setdefault(key, []).append(version["schema"]["openAPIV3Schema"])
    return schemas


def demands(ours, theirs, path):
    """The fields that `ours` requires, and that an object may lack under `theirs`."""
    known = theirs.get("properties", {})
    for name in ours.get("required", ()):
        if name not in theirs.get("required", ()) and "default" not in known.get(name, {}):
            yield f"{path}.{name}"
    keeps_unknown = theirs.get("x-kubernetes-preserve-unknown-fields")
    for name, inner in ours.get("properties", {}).items():
        if name in known or keeps_unknown:
            anything = {"x-kubernetes-preserve-unknown-fields": True}
            yield from demands(inner, known.get(name, anything), f"{path}.{name}")
    for keyword in ("items", "additionalProperties"):
        if isinstance(inner := ours.get(keyword), dict):
            other = theirs.get(keyword)
            yield from demands(inner, other if isinstance(other, dict) else theirs, f"{path}[]")


def models_of(plugin):
    for entry in (*plugin.defines, *plugin.uses):
        yield from entry if isinstance(entry, list | tuple) else [entry]


@pytest.mark.parametrize("plugin", plugins(), ids=lambda plugin: plugin.name)
def test_a_model_demands_no_field_that_an_upstream_crd_leaves_optional(plugin):
    found = set()
    for model in models_of(plugin):
        gvk = model.definition.gvk
        (ours,) = crd_for(model)["spec"]["versions"]
        for theirs in upstream_schemas()[gvk.group, gvk.version, gvk.kind]:
            found.update(demands(ours["schema"]["openAPIV3Schema"], theirs, gvk.kind))
    assert sorted(found - STILL_DEMANDED) == []
