from datetime import UTC, datetime

import pytest

from controllers.etcd import checks, children, status
from controllers.etcd.layout import SIZE, choose, plan
from ctrlpy import ObjectMeta, TerminalError, manifests
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap
from tests.controllers.etcd.world import TLS, etcd_named, states


def workload(replicas, size=None, **seen):
    metadata = {"name": "main", "generation": 2, "annotations": {SIZE: str(size)} if size else {}}
    state = {"observedGeneration": 2, **seen}
    return StatefulSet.from_dict(
        {"metadata": metadata, "spec": {"replicas": replicas}, "status": state}
    )


@pytest.mark.parametrize(
    ("days", "kept"),
    [
        ({"a": 1, "standard": 2, "known": 3}, "known"),
        ({"a": 1, "standard": 2}, "standard"),
        ({"a": 2, "b": 1}, "b"),
        ({"b": 1, "a": 1}, "a"),
    ],
)
def test_the_survivor_is_the_known_then_the_standard_then_the_oldest(days, kept):
    made = {name: datetime(2025, 1, day, tzinfo=UTC) for name, day in days.items()}
    claimed = [
        ConfigMap(metadata=ObjectMeta(name=n, creation_timestamp=t)) for n, t in made.items()
    ]
    slot = choose(claimed, known="known", standard="standard")
    assert slot.name == slot.kept.name == kept
    assert {each.name for each in slot.surplus} == days.keys() - {kept}


@pytest.mark.parametrize(
    ("replicas", "existing", "size"),
    [
        (0, [], 0),
        (3, [], 3),
        (3, [workload(0)], 3),
        (0, [workload(3, size=3)], 3),
        (3, [workload(7, size=3)], 3),
        (1, [workload(0, size=3)], None),
        (3, [workload(1)], None),
    ],
)
def test_the_first_size_above_zero_is_for_good(replicas, existing, size):
    etcd = etcd_named(replicas=replicas)
    if size is None:
        with pytest.raises(TerminalError, match="cannot be resized"):
            plan(etcd, [], [], existing)
    else:
        assert plan(etcd, [], [], existing).size == size


def test_the_config_map_remembers_the_size_and_peer_port_of_a_deleted_stateful_set():
    etcd = etcd_named(replicas=3)
    config = children.config_map(etcd, plan(etcd, [], [], []))
    with pytest.raises(TerminalError, match="has 3 member"):
        plan(etcd_named(replicas=5), [], [config], [])
    with pytest.raises(TerminalError, match="each other on 2380"):
        plan(etcd_named(replicas=3, etcd={"serverPort": 99}), [], [config], [])


def test_a_name_too_long_for_its_pods_is_refused():
    plan(etcd_named("x" * 52), [], [], [])
    with pytest.raises(TerminalError, match="at most 52"):
        plan(etcd_named("x" * 53), [], [], [])


def test_settings_reach_each_members_configuration():
    server = {"quota": "1Gi", "metrics": "extensive", "serverPort": 99}
    compaction = {"autoCompactionMode": "revision", "autoCompactionRetention": "1000"}
    etcd = etcd_named(replicas=2, etcd=server, sharedConfig=compaction)
    files = children.config_map(etcd, plan(etcd, [], [], [])).data
    expected = {
        "name": "main-1",
        "advertise-client-urls": "http://main-1.main-peer.ns.svc:2379",
        "initial-cluster": (
            "main-0=http://main-0.main-peer.ns.svc:99,main-1=http://main-1.main-peer.ns.svc:99"
        ),
        "quota-backend-bytes": 2**30,
        "metrics": "extensive",
        "auto-compaction-mode": "revision",
        "auto-compaction-retention": "1000",
    }
    config = manifests.parse_yaml(files["main-1.yaml"], source="main-1.yaml")
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ({"selector": {"matchLabels": {"app": "other"}}}, "must match the children's labels"),
        ({"selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}, "spec.selector: "),
        ({"labels": {"name": "x"}, "selector": {"matchLabels": {"name": "x"}}}, "must match"),
        ({"replicas": -1}, "must not be negative"),
        ({"etcd": {"clientPort": 2380}}, "two different ports"),
        ({"etcd": {"serverPort": 2381}}, "other than 2381"),
        ({"etcd": {"clientPort": 70000}}, "from 1 to 65535"),
        ({"etcd": {"quota": "-1Gi"}}, "spec.etcd.quota must be a size"),
        ({"storageCapacity": "big"}, "spec.storageCapacity: "),
        ({"etcd": {"tls": TLS | {"tlsCASecretRef": {}}}}, "needs a name"),
    ],
)
def test_each_fault_names_its_field(spec, fault):
    [found] = checks.faults(etcd_named(**spec))
    assert fault in found


def test_every_field_without_effect_is_named():
    assert list(checks.ignored(etcd_named(etcd={"tls": TLS}))) == []
    server = {
        "defragmentationSchedule": "@daily",
        "authSecretRef": {"name": "root"},
        "tls": TLS | {"tlsCASecretRef": {"name": "ca", "namespace": "elsewhere"}},
    }
    notes = checks.ignored(etcd_named(etcd=server, backup={"store": {"prefix": "p"}}))
    fields = ("spec.backup", "defragmentationSchedule", "authSecretRef", "spec.etcd.tls")
    assert all(field in note for field, note in zip(fields, notes, strict=True))


@pytest.mark.parametrize(
    ("replicas", "seen", "ready", "quorum", "everyone"),
    [
        (3, None, False, "False", "False"),
        (3, workload(3, readyReplicas=1, updatedReplicas=3), False, "False", "False"),
        (2, workload(2, readyReplicas=1, updatedReplicas=2), False, "False", "False"),
        (3, workload(3, readyReplicas=2, updatedReplicas=3), False, "True", "False"),
        (3, workload(3, readyReplicas=3, updatedReplicas=2), False, "True", "True"),
        (3, workload(3, readyReplicas=3, updatedReplicas=3), True, "True", "True"),
        (0, workload(0, observedGeneration=1), False, "False", "False"),
        (0, workload(0), True, "False", "False"),
        (1, workload(3, size=3, readyReplicas=1), False, "False", "False"),
    ],
)
def test_status_follows_the_stateful_set(replicas, seen, ready, quorum, everyone):
    etcd = etcd_named(replicas=replicas)
    status.report(etcd, seen)
    found = states(etcd)
    assert (etcd.status.ready, found["Ready"][0], found["AllMembersReady"][0]) == (
        ready,
        quorum,
        everyone,
    )
