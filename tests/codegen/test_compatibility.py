from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, create_model

from ctrlpy import IntOrString, KeepUnknown, ListKeys, Model, Resource, Rule, Schema
from ctrlpy.codegen import crd_for
from ctrlpy.codegen.compatibility import breaking_changes
from tests.codegen.cronjob import CronJob


class Port(Model):
    name: str
    number: int


class Named(Model):
    name: str


def kind(version="v1", scope="Namespaced", **fields):
    fields = {name: f if isinstance(f, tuple) else (f, None) for name, f in fields.items()}

    class Thing(Resource, group="example.com", version=version, scope=scope):
        spec: create_model("Spec", __base__=Model, other=(str, ...), **fields)

    return Thing


def changes(old, new):
    before, after = (crd_for(kind(**{} if each is None else {"a": each})) for each in (old, new))
    return breaking_changes(before, after)


def bounded(base, **limits):
    return Annotated[base, Field(**limits)]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (int, None, " is removed"),
        (int, str, " changes from integer to string"),
        (float, int, " changes from number to integer"),
        (IntOrString, int, " changes from int-or-string to integer"),
        (Any, str, " changes from any to string"),
        (list[Port], list[Named], "[*].number is removed"),
        (dict[str, int], dict[str, str], "[*] changes from integer to string"),
        (dict[str, Any], dict[str, str], "[*] changes from any to string"),
        (Annotated[Port, KeepUnknown()], Port, " no longer keeps undeclared fields"),
        (None, (int, ...), " becomes required"),
        (int, (int, ...), " becomes required"),
        (list[int | None], list[int], "[*] can no longer be null"),
        (Literal["x", "y"], Literal["x"], ' no longer allows "y"'),
        (str, Literal["x"], ' is limited to "x"'),
        (int, bounded(int, ge=0), " has a narrower minimum: 0, was none"),
        (bounded(int, le=9), bounded(int, lt=9), " has a narrower maximum: 9 (exclusive), was 9"),
        (
            bounded(float, ge=1),
            bounded(float, gt=1),
            " has a narrower minimum: 1 (exclusive), was 1",
        ),
        (str, bounded(str, max_length=3), " has a narrower maxLength: 3, was none"),
        (list[int], bounded(list[int], min_length=1), " has a narrower minItems: 1, was none"),
        (str, bounded(str, pattern="^a"), " must now match ^a"),
        (int, Annotated[int, Schema(format="int32")], " must now have the format int32"),
        (int, bounded(int, multiple_of=2), " must now be a multiple of 2"),
        (list[str], set[str], " can no longer hold duplicates"),
        (list[Port], Annotated[list[Port], ListKeys("name")], " must now be unique by name"),
        (int, Annotated[int, Rule("self > 0")], " has the new rule self > 0"),
        (Port, Annotated[Port, Schema(one_of=[{"required": ["name"]}])], " has a new oneOf"),
    ],
)
def test_a_breaking_change_is_named(old, new, change):
    assert changes(old, new) == [f"v1: spec.a{change}"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (None, int),
        (None, Port),
        (None, (int, 3)),
        ((int, ...), int),
        ((int, 1), (int, 2)),
        (int, float),
        (int, IntOrString),
        (Port, Any),
        (Port, dict[str, Any]),
        (Port, Annotated[Named, KeepUnknown()]),
        (Literal["x"], Literal["x", "y"]),
        (Literal["x"], str),
        (bounded(int, ge=1, le=5), bounded(int, ge=0, le=6)),
        (bounded(int, ge=1, le=5), bounded(int, gt=0, lt=6)),
        (str, bounded(str, min_length=0, description="new")),
        (bounded(int, multiple_of=4), bounded(int, multiple_of=2)),
        (Annotated[int, Schema(format="int32")], int),
        (set[str], list[str]),
        (
            Annotated[list[Port], ListKeys("name")],
            Annotated[list[Port], ListKeys("name", "number")],
        ),
        (int, Annotated[int, Rule("self == oldSelf")]),
    ],
)
def test_a_harmless_change_passes(old, new):
    assert changes(old, new) == []


def test_a_large_crd_agrees_with_itself():
    assert breaking_changes(crd_for(CronJob), crd_for(CronJob)) == []


def test_a_changed_scope_is_named():
    found = breaking_changes(crd_for(kind()), crd_for(kind(scope="Cluster")))
    assert found == ["the scope changes from Namespaced to Cluster"]


def test_only_a_version_that_may_be_stored_cannot_be_dropped():
    v1, v2 = kind(), kind("v2")
    dropped = ["v1 is dropped, but objects may be stored in it; migrate them first"]
    assert breaking_changes(crd_for(v1), crd_for(v1, v2)) == []
    assert breaking_changes(crd_for(v1, v2), crd_for(v2)) == dropped
    old = crd_for(v2, v1)
    assert breaking_changes(old, crd_for(v2)) == []
    old["status"] = {"storedVersions": ["v1", "v2"]}
    assert breaking_changes(old, crd_for(v2)) == dropped


def test_storing_a_version_that_lacks_a_field_needs_a_webhook():
    v1, v2 = kind(a=int), kind("v2")
    [change] = breaking_changes(crd_for(v1), new := crd_for(v2, v1))
    assert change == "v1 becomes v2 without a conversion webhook: spec.a is removed"
    new["spec"]["conversion"] = {"strategy": "Webhook"}
    assert breaking_changes(crd_for(v1), new) == []
