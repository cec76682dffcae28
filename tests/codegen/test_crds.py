import dataclasses
import enum
import json
import re
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, SecretStr, StringConstraints, create_model

from ctrlpy.api.core_v1 import ConfigMap, Container, PersistentVolumeClaim, PodTemplateSpec
from ctrlpy.codegen import CodegenError, crd_for, schemaless_crd_for
from ctrlpy.model import (
    Column,
    Condition,
    IntOrString,
    KeepUnknown,
    ListKeys,
    Model,
    NoSubresource,
    Quantity,
    Resource,
    Rule,
    Scalable,
    Schema,
    Unstructured,
)
from ctrlpy.sandbox import SandboxError
from tests.discovery import wait_for_crds

GROUP = "codegen.example.com"


class Tier(enum.StrEnum):
    GOLD = "gold"
    IRON = "iron"


class Port(Model):
    name: str
    protocol: str = "TCP"


@Rule("self.min <= self.max", message="min exceeds max")
class Range(Model):
    """A closed interval."""

    min: int
    max: int


class Partial(Model):
    inner: Port | None = None


class GadgetSpec(Model):
    replicas: Annotated[int, Field(ge=0, lt=10), Column("Replicas")] = 1
    """How many to run."""
    ratio: float | None = Field(default=None, gt=0, description="A share.")
    host_ip: Annotated[str | None, Field(alias="hostIP", pattern=r"^\d+\.")] = None
    words: Annotated[
        list[Annotated[str, StringConstraints(max_length=3)]], Field(max_length=2)
    ] = []
    tier: Annotated[Tier, Column("Tier", priority=1)] = Tier.IRON
    mode: Literal["fast", "safe"] | None = None
    workers: Annotated[int, Field(ge=1)] | Literal["auto"] | None = None
    target: IntOrString | None = None
    limits: dict[str, Quantity] = {}
    zones: set[str] = set()
    ports: Annotated[list[Port], ListKeys("name", "protocol")] = []
    sidecars: Annotated[list[Container], ListKeys("name")] = []
    range: Range | None = None
    frozen: Annotated[str | None, Rule("self == oldSelf", message="is immutable")] = None
    note: Annotated[str | None, Schema(max_length=4)] = None
    since: datetime | None = None
    id: uuid.UUID | None = None
    blob: bytes | None = None
    gaps: list[int | None] = []
    settings: dict[str, Any] = {}
    anything: Any = None
    partial: Annotated[Partial | None, KeepUnknown()] = None
    template: PodTemplateSpec | None = None
    claims: list[PersistentVolumeClaim] = []
    manifests: list[Unstructured] = []


class GadgetStatus(Model):
    replicas: int = 0
    conditions: list[Condition] = []


@Scalable()
@Rule("self.metadata.name != 'forbidden'", message="pick another name")
class Gadget(Resource, group=GROUP, version="v1", short_names=["gdg"], categories=["toolbox"]):
    """A thing with every feature."""

    spec: GadgetSpec
    status: GadgetStatus = GadgetStatus()


class OldGadget(Resource, group=GROUP, version="v1alpha1", kind="Gadget"):
    status: GadgetStatus = GadgetStatus()


class Foreign(Resource, group="codegen.k8s.io", version="v1"):
    status: GadgetStatus = GadgetStatus()


@KeepUnknown()
class Inline(Resource, group=GROUP, version="v1"):
    status: Annotated[GadgetStatus, NoSubresource()] = GadgetStatus()


@pytest.fixture(scope="module")
def server(sandbox):
    crds = [crd_for(Gadget, OldGadget), crd_for(Inline), schemaless_crd_for(Foreign)]
    names = [f"crd/{crd.name}" for crd in crds]
    sandbox.kubectl("create", "-f", "-", input="".join(json.dumps(c.to_dict()) for c in crds))
    wait_for_crds(sandbox, *(crd.name for crd in crds))
    space = sandbox.create_namespace()

    def run(*args, obj=None):
        given = ("-f", "-", "-o", "json", "--validate=false") if obj else ()
        output = sandbox.kubectl(*args, "-n", space, *given, input=json.dumps(obj))
        return json.loads(output) if obj else output

    yield run
    sandbox.kubectl("delete", "--wait=false", *names)


def gadget(name="a", **spec):
    head = {"apiVersion": f"{GROUP}/v1", "kind": "Gadget", "metadata": {"name": name}}
    return head | {"spec": spec}


def version_of(kind):
    return crd_for(kind)["spec"]["versions"][0]


def properties(kind, *path):
    schema = version_of(kind)["schema"]["openAPIV3Schema"]
    for step in path:
        schema = schema["properties"][step]
    return schema["properties"]


def kind_with(annotation, default=...):
    class Thing(Resource, group=GROUP, version="v1"):
        spec: create_model("Spec", __base__=Model, some_field=(annotation, default))

    return Thing


def test_the_server_keeps_every_kind_of_field_and_the_model_reads_it_back(server):
    spec = {
        "replicas": 0,
        "ratio": 0.5,
        "hostIP": "10.0.0.1",
        "words": ["a"],
        "tier": "gold",
        "mode": "safe",
        "workers": "auto",
        "target": "50%",
        "limits": {"a": "1Gi", "b": 2},
        "zones": ["z"],
        "since": "2020-01-02T03:04:05Z",
        "blob": "//4=",
        "gaps": [1, None],
        "id": "0b0e7a52-7d3c-4c58-9d5e-0c2a0f6f4b11",
        "settings": {"deep": {"er": [1]}},
        "anything": [1, "two"],
        "partial": {"other": 1, "inner": {"name": "n", "protocol": "UDP", "other": 2}},
        "template": {
            "metadata": {"labels": {"a": "b"}},
            "spec": {"containers": [{"name": "c", "resources": {"limits": {"cpu": "100m"}}}]},
        },
        "claims": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}],
        "manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "b"}}],
    }
    stored = server("create", "--dry-run=server", obj=gadget(**spec))
    assert stored["spec"] == spec
    assert Gadget.from_dict(stored).to_dict() == stored


def test_the_server_fills_in_defaults_and_prunes_unknown_fields(server):
    stored = server("create", "--dry-run=server", obj=gadget(ports=[{"name": "a"}], other=1))
    ports = [{"name": "a", "protocol": "TCP"}]
    assert stored["spec"] == {"replicas": 1, "tier": "iron", "ports": ports}
    assert "status" not in stored


def test_the_server_refuses_what_breaks_a_constraint(server):
    faults = {
        "replicas": 10,
        "ratio": 0,
        "hostIP": "x",
        "words": ["long"],
        "tier": "tin",
        "mode": "slow",
        "workers": "many",
        "target": True,
        "limits": {"cpu": "lots"},
        "zones": ["a", "a"],
        "note": "too long",
        "since": "today",
        "id": "x",
        "blob": "!",
        "ports": [{"name": "a"}, {"name": "a", "protocol": "TCP"}],
        "sidecars": [{"image": "nameless"}],
        "manifests": [{"data": {}}],
    }
    with pytest.raises(SandboxError) as refusal:
        server("create", "--dry-run=server", obj=gadget(**faults))
    assert [field for field in faults if f"spec.{field}" not in str(refusal.value)] == []


def test_rules_hold_on_kinds_classes_and_fields(server):
    with pytest.raises(SandboxError) as refusal:
        server("create", obj=gadget("forbidden", range={"min": 2, "max": 1}))
    assert "pick another name" in str(refusal.value)
    assert "min exceeds max" in str(refusal.value)
    server("create", obj=gadget("rules", frozen="a"))
    with pytest.raises(SandboxError, match="is immutable"):
        server("patch", "gadget", "rules", "--type=merge", "-p", '{"spec":{"frozen":"b"}}')


def test_scale_columns_short_names_and_categories_work_with_kubectl(server):
    server("create", obj=gadget("scaled"))
    server("scale", "gdg", "scaled", "--replicas=4")
    header, row = server(
        "get", "toolbox", "--field-selector=metadata.name=scaled", "-o", "wide"
    ).splitlines()
    assert header.split() == ["NAME", "REPLICAS", "TIER", "READY", "AGE"]
    assert row.split()[:-1] == ["scaled", "4", "iron"]


async def test_two_appliers_each_keep_their_condition_and_ready_is_a_column(server, client):
    old = OldGadget.from_dict({"metadata": {"name": "shared"}}).to_dict()
    old["metadata"]["namespace"] = server("create", obj=old)["metadata"]["namespace"]
    for type_ in ("Ready", "Synced"):
        status = {"conditions": [{"type": type_, "status": "True"}]}
        applied = OldGadget.from_dict(old | {"status": status})
        stored = await client.with_field_manager(type_).apply(applied, subresource="status")
    assert [c.type for c in stored.status.conditions] == ["Ready", "Synced"]
    table = server("get", f"gadgets.v1alpha1.{GROUP}", "shared").split()
    assert table[:5] == ["NAME", "READY", "AGE", "shared", "True"]


def test_a_partial_model_without_the_subresource_keeps_all_that_is_created(server):
    content = {"spec": {"a": 1}, "status": {"replicas": 2, "other": 3}}
    obj = Inline.from_dict({"metadata": {"name": "a"}} | content).to_dict()
    assert content.items() <= server("create", "--dry-run=server", obj=obj).items()


def test_a_stand_in_works_in_a_protected_group_and_has_the_status_subresource(server):
    content = {"metadata": {"name": "a"}, "spec": {"a": [1]}, "status": {"other": 3}}
    stored = server("create", "--dry-run=server", obj=Foreign.from_dict(content).to_dict())
    assert stored["spec"] == {"a": [1]}
    assert "status" not in stored


def test_a_stand_in_has_no_subresource_without_a_status():
    assert "subresources" not in schemaless_crd_for(kind_with(Tree))["spec"]["versions"][0]


def test_the_first_version_is_stored():
    versions = crd_for(OldGadget, Gadget)["spec"]["versions"]
    assert [(v["name"], v["storage"]) for v in versions] == [("v1alpha1", True), ("v1", False)]


def test_descriptions_come_from_docstrings_and_fields_but_not_from_ctrlpy():
    spec = properties(Gadget, "spec")
    described = {name: s["description"] for name, s in spec.items() if "description" in s}
    assert described == {
        "replicas": "How many to run.",
        "ratio": "A share.",
        "range": "A closed interval.",
    }
    root = version_of(Gadget)["schema"]["openAPIV3Schema"]
    assert root["description"] == "A thing with every feature."
    assert "description" not in json.dumps(version_of(OldGadget))


def test_only_the_users_own_defaults_outside_status_are_emitted():
    version = version_of(Gadget)
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    # The keys of built-in lists have defaults too, which test_embedded.py checks.
    del spec["sidecars"], spec["template"], spec["claims"]
    defaults = re.findall(r'"default": ([^,}]+)', json.dumps(version))
    assert defaults == ["1", '"iron"', '"TCP"', '"TCP"']


@pytest.mark.parametrize(
    ("annotation", "default", "emitted"),
    [
        (bool, False, False),
        (list[str], Field(default_factory=lambda: ["a"]), ["a"]),
        (Port, Port(name="web"), {"name": "web"}),
        (datetime, Field(default_factory=lambda: datetime.now(UTC)), None),
        (Annotated[str, Field(min_length=1)], "", None),
    ],
)
def test_defaults_are_emitted_where_they_are_fixed_and_valid(annotation, default, emitted):
    assert properties(kind_with(annotation, default), "spec")["someField"].get("default") == emitted


def test_a_list_key_keeps_its_default_in_status():
    class Status(Model):
        ports: Annotated[list[Port], ListKeys("name", "protocol")] = []
        main: Port | None = None

    class Thing(Resource, group=GROUP, version="v1"):
        status: Status = Status()

    status = properties(Thing, "status")
    assert status["ports"]["items"]["properties"]["protocol"]["default"] == "TCP"
    assert "default" not in status["main"]["properties"]["protocol"]


class Tree(Model):
    children: list["Tree"] = []


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        (Tree, "children: Tree contains itself"),
        (Port | Range, "cannot express this union"),
        (str | list[str], "cannot express this union"),
        (Literal["a", True], "same type"),
        (dict[int, str], "keys of a map must be strings"),
        (tuple[int, str], "tuple of fixed length"),
        (Point, "cannot express Point"),
        (SecretStr, "cannot express SecretStr"),
        (set[tuple[int, ...]], "set must hold"),
        (Annotated[list[str], ListKeys("name")], "needs a list of models"),
        (Annotated[list[Port], ListKeys("nmae")], "no field 'nmae'"),
        (Annotated[int, Scalable()], "belongs on the kind's class"),
        (Annotated[int, NoSubresource()], "belongs on the kind's status"),
        (Annotated[Port, KeepUnknown], "with the parentheses"),
    ],
)
def test_what_kubernetes_cannot_express_is_an_error_naming_the_field(annotation, problem):
    with pytest.raises(CodegenError, match=rf"^Thing\.spec\.some_field.*{problem}"):
        crd_for(kind_with(annotation))


class NeedsStatus(Resource, group=GROUP, version="v1"):
    status: GadgetStatus


@Scalable()
class NoReplicas(Resource, group=GROUP, version="v1"):
    spec: Port


class Dangling(Resource, group=GROUP, version="v1"):
    spec: "Missing"  # noqa: F821


@pytest.mark.parametrize(
    ("versions", "problem"),
    [
        ((), "at least one"),
        ((Port,), "Port is not a Resource"),
        ((ConfigMap,), "needs a dot"),
        ((Gadget, Inline), "Inline has the kind 'Inline'"),
        ((Gadget, Gadget), "are both"),
        ((NeedsStatus,), "give it a default"),
        ((NoReplicas,), r"Scalable names \.spec\.replicas"),
        ((Dangling,), "refers to Missing"),
    ],
)
def test_classes_that_make_no_crd_are_refused(versions, problem):
    with pytest.raises(CodegenError, match=problem):
        crd_for(*versions)


def test_a_misspelt_schema_keyword_is_refused():
    with pytest.raises(TypeError, match="no keyword 'maxLength'"):
        Schema(maxLength=1)


def test_columns_of_fields_add_to_the_usual_ones_and_those_of_the_kind_replace_them():
    class Status(Model):
        conditions: list[Condition] = []

    class Plain(Resource, group="example.com", version="v1"):
        size: Annotated[int, Column("Size")] = 0

    class Conditioned(Plain, kind="Conditioned"):
        status: Status = Status()

    @Column("Name", path=".metadata.name")
    class Chosen(Conditioned, kind="Chosen"):
        pass

    def columns(kind):
        (version,) = crd_for(kind)["spec"]["versions"]
        return [column["name"] for column in version["additionalPrinterColumns"]]

    assert columns(Plain) == ["Size", "Age"]
    assert columns(Conditioned) == ["Size", "Ready", "Age"]
    assert sorted(columns(Chosen)) == ["Name", "Size"]


def test_the_crd_has_the_labels_and_annotations_of_all_versions():
    class V1(Resource, group="a.k8s.io", version="v1", kind="Peg", crd_labels={"old": "v1"}):
        pass

    class V2(V1, version="v2", crd_labels={"new": "v2"}, crd_annotations={"note": "hello"}):
        pass

    class V3(V2, version="v3"):
        pass

    class Other(V2, kind="Other", crd_annotations={"api-approved.kubernetes.io": "https://a.b"}):
        pass

    class Clashing(V1, version="v4", crd_labels={"old": "v4"}):
        pass

    both = crd_for(V3, V1).metadata
    assert both.labels == {"old": "v1", "new": "v2"}
    assert set(both.annotations) == {"note", "api-approved.kubernetes.io"}
    other = crd_for(Other).metadata
    assert (other.labels, other.annotations) == ({}, {"api-approved.kubernetes.io": "https://a.b"})
    assert len({V1.definition, V2.definition}) == 2
    with pytest.raises(CodegenError, match="Clashing gives the CRD's label old the value 'v4'"):
        crd_for(V1, Clashing)


@pytest.mark.parametrize("labels", [{"ready": True}, ["a=b"], "a=b"])
def test_crd_labels_are_strings(labels):
    with pytest.raises(TypeError, match="crd_labels of Peg must be a dict of strings"):

        class Peg(Resource, group=GROUP, version="v1", crd_labels=labels):
            pass
