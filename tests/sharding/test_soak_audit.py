import pytest

from benchmarks.soak.tenures import Write, judge_tenures
from ctrlpy import Request


def lease(at, user, claim, *, held=True):
    spec = {"holderIdentity": user * held, "acquireTime": claim, "leaseDurationSeconds": 15}
    stored = {"metadata": {"resourceVersion": str(at)}, "spec": spec}
    return Write(at, user, "leases", Request("soak-shard-1-0", "default"), stored)


def secret(at, user):
    return Write(at, user, "secrets", Request("hive-1-x2b4z", "soak"), {})


SOUND = [
    *(lease(10, "a", "1"), secret(11, "a"), lease(12, "a", "1", held=False)),
    *(lease(14, "b", "2"), lease(16, "b", "2"), secret(17, "b")),
    *(lease(32, "c", "3"), secret(33, "c")),
]


@pytest.mark.parametrize(
    ("writes", "failure"),
    [
        (SOUND, None),
        ([*SOUND, secret(13, "a")], "a wrote secrets soak/hive-1-x2b4z without holding shard 0"),
        ([*SOUND, secret(31, "c")], "c wrote secrets soak/hive-1-x2b4z without holding shard 0"),
        ([*SOUND, secret(34, "b")], "b wrote secrets soak/hive-1-x2b4z without holding shard 0"),
        ([*SOUND, lease(18, "b", "2")], "c took shard 0 from b before its Lease had run out"),
        (SOUND[:3], "too few shards changed hands to judge the tenures: run for longer"),
    ],
)
def test_the_soak_finds_writes_outside_a_tenure_and_tenures_that_overlap(writes, failure):
    assert judge_tenures(writes, 1)[1] == ([failure] if failure else [])
