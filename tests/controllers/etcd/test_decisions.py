from datetime import UTC, datetime

import pytest

from controllers.etcd import checks, children, status
from controllers.etcd.layout import SIZE, choose, plan, with_peer_tls
from controllers.etcdmembers.record import Record
from controllers.etcdmembers.upkeep import Progress
from ctrlpy import ObjectMeta, TerminalError, manifests
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap
from tests.controllers.etcd.world import TLS, etcd_named, states


def workload(replicas, size=None, **seen):
    metadata = {"name": "main", "generation": 2, "annotations": {SIZE: str(size)} if size else {}}
    state = {"observedGeneration": 2, **seen}
    spec = {"replicas": replicas, "template": {"spec": {"containers": [{"name": "etcd"}]}}}
    return StatefulSet.from_dict({"metadata": metadata, "spec": spec, "status": state})


def rendered(render, etcd, **record):
    founding = Record(size=etcd.spec.replicas, phase="Founding")
    return render(etcd, plan(etcd, [], [], []), founding.but(**record))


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
        (3, [], None),
        (3, [workload(0)], None),
        (0, [workload(3, size=3)], 3),
        (3, [workload(7, size=3)], 3),
        (1, [workload(0, size=3)], 3),
        (3, [workload(1)], 1),
    ],
)
def test_members_that_exist_start_at_their_own_size(replicas, existing, size):
    found = plan(etcd_named(replicas=replicas), [], [], existing).found
    assert (found and found.size) == size


def test_the_config_map_remembers_the_size_and_peer_port_of_a_deleted_stateful_set():
    etcd = etcd_named(replicas=3)
    config = rendered(children.config_map, etcd)
    assert plan(etcd_named(replicas=5), [], [config], []).found.size == 3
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
    files = rendered(children.config_map, etcd).data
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
        ({"etcd": {"tls": TLS, "clientUrlTls": TLS}}, "remove one of them"),
        ({"etcd": {"authSecretRef": {"name": "root"}}}, "authSecretRef is refused"),
        ({"etcd": {"enableGRPCGateway": False}}, "cannot be false"),
        ({"etcd": {"snapshotCount": 0}}, "snapshotCount must be"),
        ({"etcd": {"peerUrlTls": TLS | {"allowedCN": "x"}}}, "peerUrlTls.allowedCN is unknown"),
        ({"securityContext": {}}, "spec.securityContext is unknown"),
    ],
)
def test_each_fault_names_its_field(spec, fault):
    [found] = checks.faults(etcd_named(**spec))
    assert fault in found


def test_tls_reaches_clients_and_peers_with_the_key_that_the_spec_names():
    peers = {
        "tlsCASecretRef": {"name": "p", "dataKey": "bundle"},
        "serverTLSSecretRef": {"name": "q"},
    }
    etcd = etcd_named(etcd={"clientUrlTls": TLS, "peerUrlTls": peers})
    text = rendered(children.config_map, etcd, peer_tls=True).data["main-0.yaml"]
    config = manifests.parse_yaml(text, source="main-0.yaml")
    assert [key for key, value in config.items() if "http:" in str(value)] == [
        "listen-metrics-urls"
    ]
    assert config["peer-transport-security"]["client-cert-auth"] is True
    sources = {each.name: each.secret for each in children.secret_volumes(etcd)}
    assert [item.key for item in sources["etcd-tls-peer-ca"].items] == ["bundle"]


@pytest.mark.parametrize(
    ("asked", "has", "phase", "size", "trusted", "expected"),
    [
        (True, False, "Steady", 3, False, False),
        (True, False, "Changing", 3, True, False),
        (True, False, "Steady", 3, True, True),
        (True, True, "Changing", 3, False, True),
        (False, True, "Steady", 1, True, False),
        (False, True, "Steady", 3, True, None),
    ],
)
def test_members_listen_with_tls_once_all_can_call_with_it(
    asked, has, phase, size, trusted, expected
):
    etcd = etcd_named(etcd={"peerUrlTls": TLS} if asked else {})
    record = Record(size=size, phase=phase, peer_tls=has)
    if expected is None:
        with pytest.raises(TerminalError, match="cannot be removed"):
            with_peer_tls(etcd, record, trusted=trusted)
    else:
        assert with_peer_tls(etcd, record, trusted=trusted).peer_tls == expected


def test_a_resize_leaves_the_pod_template_alone():
    before = rendered(children.stateful_set, etcd_named(replicas=3))
    after = rendered(
        children.stateful_set, etcd_named(replicas=5), phase="Changing", joiner=4, peers="x"
    )
    assert before.spec.template == after.spec.template


def test_members_prefer_different_nodes_unless_the_spec_has_a_rule_of_its_own():
    def affinity(**given):
        etcd = etcd_named(schedulingConstraints={"affinity": given})
        return rendered(children.stateful_set, etcd).spec.template.spec.affinity.to_dict()

    assert affinity(nodeAffinity={}).keys() == {"nodeAffinity", "podAntiAffinity"}
    own = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}
    assert affinity(podAntiAffinity=own) == {"podAntiAffinity": own}


def test_the_client_service_gets_its_extras():
    extras = {"labels": {"a": "b"}, "annotations": {"c": "d"}, "trafficDistribution": "PreferClose"}
    service = children.service(etcd_named(etcd={"clientService": extras}), "x", headless=False)
    assert (service.metadata.labels["a"], service.metadata.annotations) == ("b", {"c": "d"})
    assert service.spec.traffic_distribution == "PreferClose"


def test_every_field_without_effect_is_named():
    assert list(checks.ignored(etcd_named(etcd={"tls": TLS}))) == []
    server = {
        "defragmentationSchedule": "@daily",
        "wrapperPort": 9095,
        "colour": "blue",
        "tls": TLS | {"tlsCASecretRef": {"name": "ca", "namespace": "elsewhere"}},
    }
    notes = checks.ignored(etcd_named(etcd=server, backup={"store": {"prefix": "p"}}))
    fields = ("spec.backup", "defragmentationSchedule", "namespaces", "wrapperPort", "colour")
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


def test_a_learner_that_is_not_ready_is_no_loss_of_quorum():
    etcd = etcd_named(replicas=3)
    joining = Progress("ChangingMembers", "waiting for main-1", quorate=True)
    status.report(etcd, workload(2, size=2, readyReplicas=1), joining)
    assert (states(etcd)["Ready"], etcd.status.ready) == (("True", "Quorate"), False)
