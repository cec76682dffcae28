import copy
import enum
from datetime import UTC, datetime
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, model_validator

from ctrlpy.model import (
    DecodeError,
    MetadataOnly,
    MicroTime,
    Model,
    ObjectMeta,
    Resource,
    Unstructured,
)


class Colour(enum.Enum):
    RED = "red"


class Part(Model):
    part_name: str = ""
    tags: list[str] = []


class Spec(Model):
    size: int = 3
    on: bool | None = None
    cluster_ip: Annotated[str | None, Field(alias="clusterIP")] = None
    from_: str | None = None
    parts: list[Part] = []
    main_part: Part = Part()
    ports: list[int] = [80]
    blobs: dict[str, bytes] = {}
    seen: MicroTime | None = None
    colour: Colour | None = None
    anything: Any = None


class Thing(Resource, group="example.com", version="v1"):
    spec: Spec = Spec()


def thing(**spec):
    return {"apiVersion": "example.com/v1", "kind": "Thing", "spec": spec}


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)
parts = st.fixed_dictionaries(
    {},
    optional={
        "partName": st.none() | st.text(max_size=2),
        "tags": st.none() | st.lists(st.text(max_size=2), max_size=2),
        "unknown": json_values,
    },
)


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "size": st.sampled_from([None, 0, 3]),
            "on": st.none() | st.booleans(),
            "clusterIP": st.none() | st.just(""),
            "parts": st.none() | st.lists(parts, max_size=2),
            "mainPart": st.none() | parts,
            "ports": st.sampled_from([None, [], [80]]),
            "blobs": st.sampled_from([None, {}, {"a": "+/8="}, {"a": None, "b": ""}]),
            "seen": st.sampled_from([None, "2020-01-02T03:04:05.000000Z"]),
            "colour": st.just("red"),
            "anything": json_values,
            "unknown": json_values,
        },
    )
)
def test_a_round_trip_loses_nothing(spec):
    assert Thing.from_dict(thing(**spec)).to_dict() == thing(**spec)


def test_an_unknown_field_spelt_like_an_attribute_stays_unknown():
    data = thing(main_part={"partName": "x"}, cluster_ip="a")
    obj = Thing.from_dict(data)
    assert (obj.spec.cluster_ip, obj.spec.main_part.part_name) == (None, "")
    assert obj.to_dict() == data


def test_edits_in_place_of_defaults_are_written_and_not_shared():
    obj = Thing()
    obj.metadata.labels["a"] = "b"
    obj.spec.main_part.tags.append("x")
    obj.spec.ports.clear()
    assert obj.to_dict() == thing(mainPart={"tags": ["x"]}, ports=[]) | {
        "metadata": {"labels": {"a": "b"}}
    }
    assert Thing().to_dict() == {"apiVersion": "example.com/v1", "kind": "Thing"}


def test_a_null_list_reads_as_empty_and_gives_way_to_content():
    obj = Thing.from_dict(thing(parts=None))
    assert obj.spec.parts == []
    obj.spec.parts.append(Part(part_name="a"))
    assert obj.to_dict() == thing(parts=[{"partName": "a"}])


def test_none_leaves_a_field_out():
    assert Spec(on=None, from_="x").to_dict() == {"from": "x"}
    spec = Spec.from_dict({"on": True, "clusterIP": None})
    spec.on = None
    spec.cluster_ip = None
    assert spec.to_dict() == {"clusterIP": None}


def test_python_values_take_their_wire_form():
    spec = Spec(blobs={"a": b"\xfb\xff"}, seen=datetime(2020, 1, 2, tzinfo=UTC))
    assert spec.to_dict() == {"blobs": {"a": "+/8="}, "seen": "2020-01-02T00:00:00.000000Z"}
    assert Spec.from_dict(spec.to_dict()) == spec == copy.deepcopy(spec)


def test_text_in_a_field_of_bytes_is_never_taken_for_base64():
    spec = Spec(blobs={"given": "hunter22"})
    assert spec.blobs == {"given": b"hunter22"}
    spec.blobs["edited"] = "hunter22"
    assert spec.to_dict() == {"blobs": {"given": "aHVudGVyMjI=", "edited": "aHVudGVyMjI="}}


def test_a_misspelling_is_an_error():
    with pytest.raises(TypeError, match="no field 'lables'; did you mean 'labels'"):
        ObjectMeta(lables={})
    with pytest.raises(AttributeError, match="no field 'sise'"):
        Spec().sise = 1
    with pytest.raises(ValueError, match="sise"):
        Thing(spec={"sise": 1})


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"parts": [{"tags": "hunter2"}]}, r"spec\.parts\[0\]\.tags"),
        ({"blobs": {"a": 1}}, r"spec\.blobs\.a"),
        ({"parts": [None]}, r"spec\.parts\[0\]"),
        ({"parts": None, "size": "hunter2"}, r"spec\.size"),
    ],
)
def test_a_misfit_names_object_and_field_but_no_value(spec, field):
    with pytest.raises(DecodeError, match=f"ns/a does not fit Thing: {field}") as caught:
        Thing.from_dict(thing(**spec) | {"metadata": {"name": "a", "namespace": "ns"}})
    assert "hunter2" not in str(caught.value)


def test_another_kind_is_refused():
    with pytest.raises(DecodeError, match="is a Pod"):
        Thing.from_dict({"apiVersion": "v1", "kind": "Pod"})


def test_class_keywords_are_inherited():
    class Policy(Resource, group="a.io", version="v1", scope="Cluster"):
        pass

    class PolicyV2(Policy, version="v2"):
        pass

    assert PolicyV2.definition.gvk == ("a.io", "v2", "Policy")
    assert (PolicyV2.definition.plural, PolicyV2.definition.scope) == ("policies", "Cluster")
    assert PolicyV2().to_dict() == {"apiVersion": "a.io/v2", "kind": "Policy"}
    with pytest.raises(TypeError, match="needs keywords"):

        class Groupless(Resource, version="v1"):
            pass


def test_unstructured_holds_any_kind_and_prints_no_content():
    data = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"a": "eA=="}}
    obj = Unstructured.from_dict(data)
    assert repr(obj) == "<Secret s>"
    obj["data"]["b"] = ""
    obj["type"] = "Opaque"
    assert obj.to_dict() == data | {"data": {"a": "eA==", "b": ""}, "type": "Opaque"}
    assert data["data"] == {"a": "eA=="}
    assert Unstructured.of("v1", "Secret") is Unstructured.of("v1", "Secret")
    assert MetadataOnly.of(Thing).definition.gvk == Thing.definition.gvk
    with pytest.raises(DecodeError, match="has no kind"):
        Unstructured.from_dict({"apiVersion": "v1"})


def test_a_model_without_arguments_is_as_validation_would_make_it():
    class Plain(Model):
        size: int = 3
        names: list[str] = []
        inner: ObjectMeta = ObjectMeta()

    class Completed(Plain):
        @model_validator(mode="after")
        def complete(self):
            self.names.append("added")
            return self

    class Converted(Model):
        size: Annotated[int, Field(validate_default=True)] = "3"

    first, second = Plain(), Plain()
    assert not Plain.__pydantic_complete__
    assert first.__getstate__() == Plain.model_validate({}).__getstate__()
    assert first.names is not second.names
    assert first.inner.labels is not second.inner.labels
    assert (Completed().names, Converted().size) == (["added"], 3)
