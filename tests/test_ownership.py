import pytest

from ctrlpy import Builder, ObjectMeta
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.ownership import ByAnnotations

MARKS = ByAnnotations(owner_key="by", kind_key="kind")
OWNER = Secret(metadata=ObjectMeta(name="a", namespace="ns", uid="1"))


@pytest.mark.parametrize(
    ("annotations", "ours", "orphan"),
    [
        ({}, False, True),
        ({"by": "ns/a", "kind": "secret"}, True, False),
        ({"by": "ns/a"}, False, True),
        ({"kind": "secret"}, False, True),
        ({"by": "ns/b"}, False, False),
        ({"by": "other/a", "kind": "secret"}, False, False),
        ({"by": "ns/a", "kind": "widget"}, False, False),
    ],
)
def test_both_annotations_make_an_owner_and_either_can_rule_one_out(annotations, ours, orphan):
    obj = ConfigMap(metadata=ObjectMeta(name="x", namespace="ns", annotations=annotations))
    assert (MARKS.is_owned_by(obj, OWNER), MARKS.is_orphan(obj, OWNER)) == (ours, orphan)


def test_unusable_strategies_are_refused():
    with pytest.raises(ValueError, match="two different"):
        ByAnnotations(owner_key="same", kind_key="same")
    with pytest.raises(TypeError, match=r"ByAnnotations\(\.\.\.\)"):
        Builder().owns(ConfigMap, ownership=ByAnnotations)
