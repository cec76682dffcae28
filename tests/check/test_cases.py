import pytest

from ctrlpy.check.cases import (
    DELETION,
    PLAIN_DELETION,
    UNDISTURBED,
    all_cases,
    parse_case,
    sampling_order,
)
from ctrlpy.check.errors import CheckError

WRITES = {0: ["apply-nodes"], 1: ["create-pods"] * 9, DELETION: ["patch-apps"]}
CASES = all_cases(2, WRITES, ["Pod/a/w-*", "Pod/a/w-*", "ClusterRole/system:a:1"], outside=True)


def test_every_case_has_a_name_of_its_own_that_replays_it():
    cases = [*CASES, UNDISTURBED, PLAIN_DELETION]
    assert len(set(map(str, cases))) == len(cases)
    assert [parse_case(str(case), 2) for case in cases] == cases


@pytest.mark.parametrize("name", ["", "crash", "restart:3", "restart:0", "crash:1:create-pods:0"])
def test_a_name_that_no_finding_gives_is_refused(name):
    with pytest.raises(CheckError, match="finding"):
        parse_case(name, 2)


def test_a_sample_has_every_property_and_depends_only_on_the_seed():
    order = sampling_order(CASES, 1)
    properties = {case.property for case in CASES}
    assert {case.property for case in order[: len(properties)]} == properties
    assert sorted(order, key=str) == sorted(CASES, key=str)
    assert order == sampling_order(CASES[::-1], 1) != sampling_order(CASES, 2)
