import sys
import types
from typing import Annotated, Literal

import pytest
from pydantic import Field

from ctrlpy import DecodeError, Model
from ctrlpy.codegen import crd_for
from ctrlpy.webhook.declaration import _faults


class Bucket(Model):
    name: str


class S3(Model):
    type: Literal["s3"]
    s3: Bucket | None = None
    name: str = ""


class Local(Model):
    type: Literal["local"]


class Spec(Model):
    url: str
    port: int | str = 0
    tags: list[str] = []
    labels: dict[str, str] = {}
    rows: list[list[int]] = []
    stores: list[Annotated[S3 | Local, Field(discriminator="type")]] = []


class Holder(Model):
    spec: Spec


@pytest.mark.parametrize(
    ("spec", "paths"),
    [
        ({"url": None}, ["spec.url"]),
        ({"port": {"int": 1, "str": 2}}, ["spec.port"]),
        ({"tags": None, "labels": {"a": None}}, ["spec.labels.a"]),
        ({"tags": ["a", None], "rows": [None]}, ["spec.tags[1]"]),
        ({"stores": [{"type": "s3", "s3": {"name": None}}]}, ["spec.stores[0].s3.name"]),
        ({"stores": [{"type": "s3", "s3": {"name": "b"}, "name": 1}]}, ["spec.stores[0].name"]),
    ],
)
def test_an_error_names_the_real_path_and_no_harmless_null(spec, paths):
    with pytest.raises(DecodeError) as caught:
        Holder.from_dict({"spec": {"url": "u"} | spec})
    faults = str(caught.value).partition("Holder: ")[2].split("; ")
    assert [fault.partition(":")[0] for fault in faults] == paths


def test_a_null_list_in_a_list_keeps_its_place():
    data = {"url": "u", "rows": [[1], None, []]}
    spec = Spec.from_dict(data)
    assert (spec.rows, spec.to_dict()) == ([[1], [], []], data)


DEFINED_FURTHER_DOWN = """
from typing import TYPE_CHECKING, Annotated, ClassVar
from pydantic import Field
from ctrlpy import Condition, Model, Resource, conditions
from ctrlpy.webhook import ValidatingWebhook
if TYPE_CHECKING:
    from ctrlpy.webhook import Admission

class Pool(Resource, group="example.com", version="v1"):
    spec: PoolSpec
    status: PoolStatus | None = None

class PoolSpec(Model):
    known: ClassVar[list[Member]] = []
    spare_members: list[Member] = []
    first: Annotated[Member | None, Field(alias="1st")] = None
    key: bytes = b""

class Member(Model):
    name: str = ""

class PoolStatus(Model):
    conditions: list[Condition] = []

class Chain(Model):
    links: list[Chain] = []

class Check(ValidatingWebhook[Pool]):
    async def validate(self, pool: Pool, request: Admission[Pool]) -> None: ...

def local():
    class Outer(Resource, group="example.com", version="v1"):
        inner: list[Inner] = []
    class Inner(Model):
        n: int = 0
    return Outer.from_dict({"inner": [{"n": "1"}]}).inner[0].n
"""


@pytest.fixture
def module(monkeypatch):
    if sys.version_info < (3, 14):
        pytest.skip("annotations are evaluated at once before Python 3.14")
    made = types.ModuleType("pools")
    monkeypatch.setitem(sys.modules, "pools", made)
    exec(DEFINED_FURTHER_DOWN, vars(made))
    return made


def test_a_model_that_names_a_later_class_is_read(module):
    spec = {"spareMembers": [{"name": "a"}], "1st": None}
    data = {"apiVersion": "example.com/v1", "kind": "Pool", "spec": spec}
    pool = module.Pool.from_dict(data)
    assert (pool.spec.spare_members, pool.to_dict()) == ([module.Member(name="a")], data)
    assert module.Chain.from_dict({"links": [{}]}).links == [module.Chain()]
    assert (module.PoolSpec.known, module.local()) == ([], 1)


def test_a_model_that_names_a_later_class_is_built(module):
    pool = module.Pool(spec=module.PoolSpec(first=module.Member(name="a"), key="k"))
    assert pool.to_dict()["spec"] == {"1st": {"name": "a"}, "key": "aw=="}
    assert module.conditions.mark_true(pool, "Ready", reason="Fine")


def test_a_model_that_names_a_later_class_gets_a_crd_and_a_webhook(module):
    schema = crd_for(module.Pool)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert set(schema["properties"]["spec"]["properties"]) == {"spareMembers", "1st", "key"}
    assert list(_faults(module.Check())) == []
