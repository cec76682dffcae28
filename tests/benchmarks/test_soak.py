import pytest

from benchmarks.soak.deployment import layouts
from benchmarks.soak.replica import Sample
from benchmarks.soak.tenures import Write, judge_tenures
from benchmarks.soak.verdict import judge_samples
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


@pytest.mark.parametrize(
    ("pooled", "unpooled", "failure"),
    [
        ([0] * 20 + [16] * 20, [4] * 40, None),
        ([3] * 40, [4] * 30 + [12, 9, 4, 5, 7] * 2, None),
        ([3] * 40, [4] * 25 + [5] * 15, "grew from 4.0 to 5.0 unpooled sockets"),
        ([16] * 20 + [3] * 20, [4] * 25 + [5] * 15, "grew from 4.0 to 5.0 unpooled sockets"),
        ([17] + [3] * 39, [4] * 40, "pooled 17 connections, and can need only 16"),
    ],
)
def test_the_soak_finds_one_leaked_socket_whatever_the_pool_does(pooled, unpooled, failure):
    samples = [
        Sample(2 * turn, 60, 20, *sockets, leading=True, shards=0)
        for turn, sockets in enumerate(zip(pooled, unpooled, strict=True))
    ]
    assert judge_samples(samples, layouts(None, None)[0])[1] == ([failure] if failure else [])
