import uuid
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, field_validator

from ctrlpy import Condition, Duration, IntOrString, Model, Quantity, Resource, Unstructured
from ctrlpy.api.core_v1 import ServiceSpec
from ctrlpy.applyset import wait_until_served
from ctrlpy.codegen import crd_for
from ctrlpy.codegen.schema import describe
from ctrlpy.testing import check_conversion
from ctrlpy.testing.generated import Generator, as_stored
from ctrlpy.webhook import ConversionWebhook


class Port(Model):
    name: str
    number: Annotated[int, Field(gt=0, lt=4)] = 1


class Spec(Model):
    size: Annotated[str, Field(pattern=r"^M[1-9][0-9]?$")]
    count: int = 3
    ratio: Annotated[float, Field(gt=0, le=1)] | None = None
    ports: list[Port] = []
    by_name: dict[str, Port] = {}
    zones: set[str] = set()
    mode: Literal["a", "b"] = "a"
    every: Duration | None = None
    wait: timedelta | None = None
    since: datetime | None = None
    day: date | None = None
    id: uuid.UUID | None = None
    blob: bytes | None = None
    target: IntOrString | None = None
    memory: Quantity | None = None
    anything: Any = None
    manifest: Unstructured | None = None
    service: ServiceSpec | None = None


class Status(Model):
    conditions: list[Condition] = []


class V1(Resource, group="conversion.example.com", version="v1", kind="Bolt"):
    spec: Spec
    status: Status = Status()


class V2(V1, version="v2"):
    pass


def converter(edit=lambda bolt: None, second=V2):
    class Conversion(ConversionWebhook[V1 | second]):
        async def convert(self, bolt, to):
            result = to.from_dict(bolt.to_dict() | {"apiVersion": to.definition.gvk.api_version})
            edit(result)
            return result

    return Conversion()


async def faults(webhook, **options):
    with pytest.raises(AssertionError) as failure:
        await check_conversion(webhook, count=10, **options)
    return [line.strip() for line in str(failure.value).splitlines()[1:]]


async def test_a_faithful_webhook_passes():
    def respell(bolt):
        bolt.spec.every = bolt.spec.every and Duration(bolt.spec.every + timedelta(0))
        bolt.metadata.annotations["example.com/stash"] = "added"

    assert await check_conversion(converter(respell), count=10) is None


def renumber(bolt):
    for port in (*bolt.spec.ports, *bolt.spec.by_name.values()):
        port.number = 1


def take_zero_for_absent(bolt):
    bolt.spec.count = bolt.spec.count or 3


@pytest.mark.parametrize(
    ("edit", "fields"),
    [
        (lambda bolt: setattr(bolt.spec, "since", None), {"spec.since"}),
        (lambda bolt: setattr(bolt, "status", Status()), {"status.conditions"}),
        (lambda bolt: bolt.metadata.labels.clear(), {"metadata.labels"}),
        (take_zero_for_absent, {"spec.count"}),
        (renumber, {"spec.ports[*].number", "spec.byName[*].number"}),
    ],
)
async def test_the_lost_field_is_named(edit, fields):
    found = [line.split(": ")[:2] for line in await faults(converter(edit))]
    assert {route for route, _ in found} == {"v1 -> v2 -> v1", "v2 -> v1 -> v2"}
    assert {field for _, field in found} == fields


class Less(Model):
    size: Annotated[str, Field(pattern=r"^M[1-9]$")]


class Small(V1, version="v3"):
    spec: Less


async def test_a_field_that_only_the_server_would_prune_is_lost():
    def shrink(bolt):
        bolt.spec.size = "M1"

    found = await faults(converter(second=Small), adjust=shrink)
    assert any(line.startswith("v1 -> v3 -> v1: spec.since: ") for line in found)
    assert not any(line.startswith("v3") for line in found)


async def test_an_exception_is_reported_with_its_object():
    [line, _] = await faults(converter(lambda bolt: int(bolt.spec.size)))
    assert line.startswith("v1 -> v2 -> v1: ValueError: invalid literal")
    assert "the object had {'spec': {'size': 'M" in line


async def test_a_model_that_refuses_the_objects_asks_for_adjust():
    class Even(Spec):
        @field_validator("size")
        @classmethod
        def only_one(cls, size):
            assert size == "M88"
            return size

    class Strict(V1, version="v3"):
        spec: Even

    with pytest.raises(AssertionError, match=r"Strict refuses .* pass adjust="):
        await check_conversion(converter(second=Strict), count=4)
    adjust = lambda bolt: setattr(bolt.spec, "size", "M88")  # noqa: E731
    await check_conversion(converter(second=Strict), adjust=adjust, count=4)


async def test_the_server_accepts_generated_objects_and_prunes_and_defaults_as_we_do(
    client, namespace
):
    await wait_until_served(client, crd := await client.create(crd_for(V1)))
    schema = describe(V1)[0]
    for seed, fullness in enumerate([0, 0.3, 0.5, 0.5, 0.8, 1, 1]):
        spec = Generator(seed, fullness, seed % 3 / 2).value(schema)["spec"] | {
            "unknown": 1,
            "day": None,
        }
        metadata = {"name": "a", "namespace": namespace}
        data = {"apiVersion": crd["spec"]["group"] + "/v1", "kind": "Bolt", "metadata": metadata}
        stored = await client.create(Unstructured.from_dict(data | {"spec": spec}), dry_run=True)
        assert stored["spec"] == as_stored(data | {"spec": spec}, schema)["spec"]
    await client.delete(crd)
