import enum
from datetime import datetime
from typing import Annotated, Literal

import pytest
from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from ctrlpy import DecodeError, Model
from ctrlpy.model.tolerance import Fit, tolerating


class Tier(enum.StrEnum):
    FAST = "fast"


class Level(enum.Enum):
    ONE = 1


class Part(Model):
    part_size: Annotated[int, Field(le=10)] = 0
    parts: "Annotated[list[Part], Field(max_length=1)]" = []


class Spec(Model):
    name: Annotated[str, Field(pattern="^[a-z]+$")]
    tier: Tier = Tier.FAST
    level: Level | None = None
    mode: Literal["a", "b"] = "a"
    part: Part = Part()
    zone: str = "east"
    low: int = 0
    shout: Annotated[str, BeforeValidator(str.upper)] = ""
    key: bytes = b""
    at: datetime | None = None
    _cache: dict[str, str] = {}

    @field_validator("zone")
    @classmethod
    def known(cls, zone):
        return {"east": "east"}[zone]

    @model_validator(mode="after")
    def ordered(self):
        if self.low > self.part.part_size:
            raise ValueError("low is too high")
        return self


@pytest.mark.parametrize(
    "stored",
    [
        {"name": "UPPER"},
        {"tier": "slow"},
        {"level": 2},
        {"mode": "c"},
        {"part": {"partSize": 11, "parts": None, "part_size": "unknown"}},
        {"part": {"parts": [{}, {"partSize": 11}]}},
        {"zone": "west"},
        {"low": 1},
    ],
)
def test_all_but_types_can_be_waived_and_nothing_is_lost(stored):
    data = {"name": "n", "key": "+/8=", "at": "2020-01-02T03:04:05Z", "other": 1} | stored
    with pytest.raises((DecodeError, KeyError)):
        Spec.from_dict(data)
    with tolerating(Fit.TYPES):
        spec = Spec.from_dict(data)
    assert spec.to_dict() == data == spec.model_copy(deep=True).to_dict()
    assert (type(spec.part), spec.key, spec.at.year, spec._cache) == (Part, b"\xfb\xff", 2020, {})


def test_validators_still_convert_and_a_lost_choice_is_still_of_its_enum():
    with tolerating(Fit.TYPES):
        spec = Spec.from_dict({"name": "n", "tier": "slow", "level": 1, "shout": "a"})
    assert (spec.shout, spec.tier.value, spec.level) == ("A", "slow", Level.ONE)
    assert list(Tier) == [Tier.FAST]


@pytest.mark.parametrize("data", [{}, {"name": 1}, {"name": "n", "mode": 1, "part": {"parts": 1}}])
def test_a_wrong_type_is_kept_only_on_request(data):
    with tolerating(Fit.TYPES), pytest.raises(DecodeError):
        Spec.from_dict(data)
    with tolerating(Fit.ANY):
        assert Spec.from_dict(data).to_dict() == data


def test_building_is_tolerant_only_meanwhile():
    with tolerating(Fit.TYPES):
        assert Spec(name="N", part=Part(part_size=11)).to_dict()["part"] == {"partSize": 11}
        assert Part.model_validate({"part_size": 11}).part_size == 11
    with pytest.raises(ValidationError):
        Part(part_size=11)
