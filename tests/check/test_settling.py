"""What is blamed when the writes do not stop."""

import itertools
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from ctrlpy.check.differences import field_name
from ctrlpy.check.messages import Key, Status
from ctrlpy.check.observer import Change
from ctrlpy.check.settling import Settling, Unsettled
from ctrlpy.check.waivers import Waivers

OWNER = {"apiVersion": "apps/v1", "kind": "Deployment", "controller": True}


def edits(kind, part, **metadata):
    versions = [{"metadata": metadata, part: {"replicas": count}} for count in range(1, 6)]
    return [Change(Key(kind, "", "a", "apps"), *pair) for pair in itertools.pairwise(versions)]


async def blamed(changes):
    log = []

    async def status(hasten):
        log.extend(changes)
        return Status()

    operator = SimpleNamespace(status=status)
    cluster = SimpleNamespace(observer=SimpleNamespace(changes=log), empty_namespaces=AsyncMock())
    with pytest.raises(Unsettled) as raised:
        await Settling(cluster, operator, AsyncMock(), Waivers(), 0.01).wait(operator, None)
    return [f"{each.subject.kind} {field_name(each.path)}" for each in raised.value.differences]


async def test_a_rollout_is_blamed_only_if_its_cause_is_not_seen():
    rollout = edits("Deployment", "status") + edits("ReplicaSet", "spec", ownerReferences=[OWNER])
    assert await blamed(rollout + edits("Deployment", "spec")) == ["Deployment spec.replicas"]
    assert await blamed(rollout) == ["Deployment status.replicas", "ReplicaSet spec.replicas"]
