import importlib.util
import json
import subprocess
import sys

import pytest

from ctrlpy.codegen import CodegenError, crd_for
from ctrlpy.codegen.models import models_for
from ctrlpy.manifests import load
from ctrlpy.model import Resource, Unstructured
from tests.upstream import upstream

STRING = {"type": "string"}


def obj(**properties):
    return {"type": "object", "properties": properties}


def crd(spec, *, kind="Thing", group="example.com", versions=("v1",), **content):
    served = {"served": True, "schema": {"openAPIV3Schema": obj(spec=spec)}} | content
    return Unstructured.from_dict(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"things.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": "things"},
                "versions": [{"name": version} | served for version in versions],
            },
        }
    )


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    names = []

    def run(crds):
        names.append(f"generated_models_{len(names)}")
        path = tmp_path_factory.mktemp("models") / f"{names[-1]}.py"
        path.write_text(models_for(crds), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(names[-1], path)
        module = sys.modules[names[-1]] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    yield run
    for name in names:
        sys.modules.pop(name, None)


def kinds(module):
    return [cls for name in module.__all__ if issubclass(cls := getattr(module, name), Resource)]


AWKWARD = obj(
    **dict.fromkeys(
        ("class", "list", "str", "copy", "modelConfig", "self", "_x", "1", "é"), STRING
    ),
    **dict.fromkeys(("a-b", "a_b", "aB", "a.b", 'x"): import os #'), STRING),
    after={"type": "array", "items": STRING | {"nullable": True}},
    model=obj(any={"x-kubernetes-preserve-unknown-fields": True}),
    none=obj(on={"type": "boolean", "default": True}),
    quoted=STRING | {"default": '"""\\\n', "description": '"""\nraise SystemExit\n""" \\'},
    size={"x-kubernetes-int-or-string": True, "default": 1},
    when={"type": "string", "format": "date-time", "default": "2020-01-01T00:00:00Z"},
    child={
        "type": "object",
        "x-kubernetes-embedded-resource": True,
        "x-kubernetes-preserve-unknown-fields": True,
    },
)


@pytest.fixture(scope="module")
def upstream_crds():
    paths = [*upstream().glob("*/crds*"), upstream("antrea", "manifests")]
    # One module holds one model of each version, so the current CRDs have a test of their own.
    found = [obj for path in sorted(paths) if path.name != "crds-current" for obj in load(path)]
    return [obj for obj in found if obj.kind == "CustomResourceDefinition"]


@pytest.fixture(scope="module")
def upstream_models(imported, upstream_crds):
    return imported([*upstream_crds, crd(AWKWARD)])


def test_generated_models_pass_strict_mypy_and_ruff(upstream_models, request):
    for command in (
        # With the project's own options, mypy finds ctrlpy and its dependencies in the cache.
        ["mypy", "--strict"],
        ["ruff", "format", "--diff", "--no-cache", "--config=pyproject.toml"],
        ["ruff", "check", "--no-cache", "--config=pyproject.toml"],
    ):
        result = subprocess.run(
            [sys.executable, "-m", *command, upstream_models.__file__],
            cwd=request.config.rootpath,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr


def test_upstream_samples_round_trip(upstream_models):
    by_gvk = {kind.definition.gvk: kind for kind in kinds(upstream_models)}
    files = sorted(upstream().glob("*/samples/**/*.yaml"))
    samples = [sample for path in files for sample in load(path) if sample.gvk in by_gvk]
    assert len(samples) >= 19
    for sample in samples:
        assert by_gvk[sample.gvk].from_dict(sample.to_dict()).to_dict() == sample.to_dict()


def test_current_upstream_samples_round_trip(imported):
    models = imported([obj for path in upstream().glob("*/crds-current") for obj in load(path)])
    by_gvk = {kind.definition.gvk: kind for kind in kinds(models)}
    samples = [obj for path in upstream().glob("*/samples-current") for obj in load(path)]
    assert samples
    for sample in samples:
        assert by_gvk[sample.gvk].from_dict(sample.to_dict()).to_dict() == sample.to_dict()


def test_the_server_accepts_crds_generated_back(upstream_models, sandbox):
    crds = [crd_for(kind).to_dict() for kind in kinds(upstream_models)]
    for generated in crds:
        # Other tests may have installed the original.
        generated["spec"]["group"] = f"again.{generated['spec']['group']}"
        generated["metadata"]["name"] = "{names[plural]}.{group}".format(**generated["spec"])
    documents = "".join(map(json.dumps, crds))
    created = sandbox.kubectl(
        "create", "--dry-run=server", "--validate=false", "-f-", input=documents
    )
    assert len(created.splitlines()) == len(crds) > 40


def meaning(schema, name=""):
    """A schema without its prose, and with one spelling for what has several."""
    if name == "metadata" and set(schema.get("properties", ["labels"])) & {"labels"}:
        return "object metadata"
    plain = {key: value for key, value in schema.items() if key != "description" and value != {}}
    if plain.get("x-kubernetes-list-type") == "atomic":
        del plain["x-kubernetes-list-type"]
    if plain.get("format") == "int64":
        del plain["format"]
    if plain.get("x-kubernetes-int-or-string"):
        plain.pop("anyOf", None)
        plain["pattern"] = "KMGTPE" in plain.get("pattern", "") or plain.get("pattern")
    fields = plain.get("properties", {})
    plain["required"] = {f for f in plain.get("required", ()) if "default" not in fields.get(f, {})}
    plain["properties"] = {field: meaning(inner, field) for field, inner in fields.items()}
    for keyword in ("items", "additionalProperties"):
        if isinstance(plain.get(keyword), dict):
            plain[keyword] = meaning(plain[keyword])
    return plain


def test_crds_generated_back_validate_as_the_originals_do(upstream_models, upstream_crds):
    def content(version):
        root = meaning(version["schema"]["openAPIV3Schema"])
        for field in ("apiVersion", "kind", "metadata"):
            root["properties"].pop(field, None)
        subresources = version.get("subresources") or {}
        if "status" in subresources:
            # A model has the subresource only through a field, so it gains one if need be.
            free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            root["properties"].setdefault("status", meaning(free))
        return root, subresources

    again = [
        (kind.definition.gvk, crd_for(kind)["spec"]["versions"][0])
        for kind in kinds(upstream_models)
    ]
    for original in upstream_crds:
        spec = original["spec"]
        for version in (version for version in spec["versions"] if version["served"]):
            gvk = (spec["group"], version["name"], spec["names"]["kind"])
            ours = [ours for key, ours in again if key == gvk]
            same = [v for v in ours if content(v) == content(version)] or ours
            assert content(same[0]) == content(version), gvk
            if columns := version.get("additionalPrinterColumns"):
                assert same[0]["additionalPrinterColumns"] == columns


def test_awkward_names_and_text_stay_data(imported):
    thing = imported([crd(AWKWARD)]).Thing
    spec = {name: name for name, schema in AWKWARD["properties"].items() if schema == STRING}
    read = thing.from_dict({"spec": spec})
    assert read.to_dict()["spec"] == spec
    assert not read.spec.model_extra
    assert read.spec.quoted == '"""\\\n'
    schema = crd_for(thing)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    quoted = schema["properties"]["spec"]["properties"]["quoted"]
    assert quoted == AWKWARD["properties"]["quoted"]


def test_clashing_kinds_get_their_group_and_version_in_the_name(imported):
    crds = [
        crd(STRING, group="a.example.com", versions=("v1", "v2beta1")),
        crd(STRING, group="b.example.com"),
        crd(STRING, group="b.example.com"),
        crd(STRING, kind="Resource"),
        crd(STRING, kind="Unserved", served=False),
    ]
    assert {kind.__name__: str(kind.definition.gvk) for kind in kinds(imported(crds))} == {
        "AThingV1": "Thing (a.example.com/v1)",
        "AThingV2beta1": "Thing (a.example.com/v2beta1)",
        "BThing": "Thing (b.example.com/v1)",
        "ExampleResource": "Resource (example.com/v1)",
    }
    assert models_for(crds) == models_for(reversed(crds))


def test_identical_shapes_share_a_class(imported):
    peers = {"type": "array", "items": obj(name=STRING)}
    module = imported([crd(obj(peers=peers, primary=obj(name=STRING), other=obj(id=STRING)))])
    assert module.__all__ == ["Other", "Peer", "Thing", "ThingSpec"]
    spec = module.Thing.from_dict({"spec": {"primary": {"name": "a"}}}).spec
    assert spec.primary == module.Peer(name="a")


def test_an_enum_value_added_later_can_still_be_read(imported):
    module = imported([crd(obj(phase=STRING | {"enum": ["Old"]}))])
    assert module.Thing.from_dict({"spec": {"phase": "New"}}).spec.phase == "New"


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (crd(obj(a={"$ref": "#/b"})), r"things.example.com: Thing.spec.a: .* cannot have '\$ref'"),
        (crd(obj(a={"type": "text"})), "Thing.spec.a: 'text' is not a type"),
        (crd(obj(a="string")), "things.example.com: a value has the wrong type"),
        (crd(STRING, schema={}), "things.example.com: it lacks 'openAPIV3Schema'"),
        (Unstructured(api_version="v1", kind="ConfigMap"), "found no CustomResourceDefinition"),
        (
            Unstructured(
                api_version="apiextensions.k8s.io/v1beta1", kind="CustomResourceDefinition"
            ),
            "convert it",
        ),
    ],
)
def test_a_malformed_crd_is_an_error_naming_it(bad, problem):
    with pytest.raises(CodegenError, match=problem):
        models_for([bad])
