import re
from datetime import timedelta
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy import Model, Resource
from ctrlpy.codegen import crd_for


class Spec(Model):
    every: timedelta | None = None
    until: timedelta | Literal["never"] = "never"


class Timer(Resource, group="scalars.example.com", version="v1"):
    spec: Spec


FIELDS = crd_for(Timer)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
PATTERN = FIELDS["properties"]["every"]["pattern"]


@given(st.timedeltas())
def test_the_pattern_of_a_timedelta_admits_what_a_model_writes(value):
    assert re.search(PATTERN, Spec(every=value).to_dict()["every"])


@pytest.mark.parametrize("text", ["1h30m", "P1W", "-PT0.5S", "01:30", "2 days, 1:30:00", "3d"])
def test_the_pattern_of_a_timedelta_admits_what_a_model_reads(text):
    assert isinstance(Spec.from_dict({"every": text}).every, timedelta)
    assert re.search(PATTERN, text)


def test_the_pattern_of_a_timedelta_refuses_words_unless_a_union_has_them():
    assert not re.search(PATTERN, "soon")
    assert "pattern" not in FIELDS["properties"]["until"]
