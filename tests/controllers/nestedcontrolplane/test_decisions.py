"""Status, certificates and objects as pure functions of their input."""

import pytest

from controllers.nestedcontrolplane import certificates, objects, programs
from controllers.nestedcontrolplane.kinds import (
    COMPONENT_KINDS,
    NestedAPIServer,
    NestedControlPlane,
    NestedEtcd,
)
from controllers.nestedcontrolplane.names import Names
from controllers.nestedcontrolplane.status import Failure, report
from ctrlpy import TerminalError, conditions, owners

NAMES = Names("acme", "ns")
PROGRAMS = {
    "etcd": programs.etcd(NAMES, 3),
    "apiserver": programs.apiserver(1, ["https://etcd:2379"]),
    "controller-manager": programs.controller_manager(1),
}


def new(kind, name="x", uid="1", **fields):
    return kind.from_dict({"metadata": {"name": name, "namespace": "ns", "uid": uid}, **fields})


def new_plane(uid="plane"):
    spec = {field: {"name": "x"} for field in ("etcd", "apiserver", "controllerManager")}
    return new(NestedControlPlane, uid=uid, spec=spec)


def component_in(state, kind, plane):
    if state == "absent":
        return None
    component = new(kind, status={"phase": "Unready" if state == "unready" else "Ready"})
    if state != "orphan":
        owners.set_controller(component, new_plane("namesake") if state == "foreign" else plane)
    return component


@pytest.mark.parametrize(
    ("states", "has_endpoint", "failed", "reason", "severity", "initialized"),
    [
        ("ready ready ready", True, None, "", "", True),
        ("ready ready unready", True, None, "WaitingForComponents", "Warning", True),
        ("ready unready ready", True, None, "WaitingForComponents", "Info", False),
        ("ready absent ready", True, None, "WaitingForComponents", "Info", False),
        ("ready orphan ready", True, None, "WaitingForComponents", "Info", False),
        ("ready foreign absent", True, None, "ComponentOwnedElsewhere", "Error", False),
        ("ready foreign ready", True, "kubeconfig", "KubeconfigFailed", "Warning", False),
        ("ready foreign ready", False, None, "WaitingForControlPlaneEndpoint", "Info", False),
        ("ready ready ready", True, "adoption", "WaitingForComponents", "Warning", True),
        ("ready ready ready", True, "certificates", "WaitingForComponents", "Warning", True),
    ],
)
def test_available_gives_the_first_reason_that_applies(
    states, has_endpoint, failed, reason, severity, initialized
):
    plane = new_plane()
    pairs = zip(COMPONENT_KINDS, states.split(), strict=True)
    components = {kind: component_in(state, kind, plane) for kind, state in pairs}

    report(plane, components, has_endpoint=has_endpoint, failure=failed and Failure(failed, "why"))

    available = conditions.get(plane, "Available")
    assert (available.reason, available.severity) == (reason, severity)
    assert (plane.status.ready, plane.status.initialized) == (not reason, initialized)
    assert conditions.is_false(plane, "CertificatesAvailable") == (failed == "certificates")


def test_each_leaf_has_its_issuer_subject_and_usages():
    leaves = certificates.etcd_leaves(NAMES, 1) + certificates.apiserver_leaves(NAMES, "api", "lb")
    masters = ["system:masters"]
    assert {
        suffix: (issuer, spec.common_name, spec.organizations, spec.usages)
        for suffix, issuer, spec in leaves
    } == {
        "etcd-client": ("etcd", "kube-etcd", [], ["server", "client"]),
        "etcd-health-client": ("etcd", "kube-etcd-healthcheck-client", masters, ["client"]),
        "apiserver-client": ("ca", "api", [], ["server", "client"]),
        "kubelet-client": ("ca", "kube-apiserver-kubelet-client", masters, ["client"]),
        "proxy-client": ("proxy", "front-proxy-client", [], ["client"]),
    }


def test_servers_are_certified_for_every_name_they_are_reached_by():
    loopback = {"localhost", "127.0.0.1"}
    members = {f"acme-etcd-{n}.acme-etcd.ns{tail}" for n in range(2) for tail in ("", ".svc")}
    assert set(certificates.etcd_leaves(NAMES, 2)[0].spec.sans) == members | loopback
    assert set(certificates.apiserver_leaves(NAMES, "api", "lb")[0].spec.sans) == loopback | {
        *("kubernetes", "kubernetes.default", "kubernetes.default.svc"),
        *("kubernetes.default.svc.cluster.local", "10.32.0.1", "lb"),
        *("acme-apiserver", "acme-apiserver.ns", "acme-apiserver.ns.svc"),
    }


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [("etcd", set()), ("apiserver", set()), ("controller-manager", {"acme-ca"})],
)
def test_an_authoritys_key_is_mounted_only_for_the_controller_manager(suffix, expected):
    workload = objects.stateful_set("x", NAMES, new(NestedEtcd), PROGRAMS[suffix], [])
    sources = [volume.secret for volume in workload.spec.template.spec.volumes]
    assert all(source.items for source in sources)
    with_key = {s.secret_name for s in sources if "tls.key" in [item.key for item in s.items]}
    assert with_key & {"acme-ca", "acme-etcd", "acme-proxy"} == expected


def test_the_container_gets_the_components_resources():
    resources = {"limits": {"memory": "1Gi"}}
    server = new(NestedAPIServer, spec={"resources": resources})
    workload = objects.stateful_set("x", NAMES, server, PROGRAMS["apiserver"], [])
    assert workload.spec.template.spec.containers[0].resources.to_dict() == resources


def test_only_a_lone_controller_manager_skips_the_election():
    assert [programs.controller_manager(n).flags["leader-elect"] for n in (1, 2)] == [
        "false",
        "true",
    ]


@pytest.mark.parametrize(
    ("component", "name", "complaint"),
    [
        (new(NestedEtcd, spec={"replicas": -1}), "acme-etcd", "spec.replicas"),
        (new(NestedEtcd, spec={"replicas": 2**31 - 1}), "acme-etcd", "spec.replicas"),
        (new(NestedEtcd, spec={"version": "example.com/etcd:1"}), "acme-etcd", "spec.version"),
        (new(NestedEtcd, "x" * 64), "acme-etcd", "at most 63"),
        (new(NestedEtcd), "a" * 53, "at most 52"),
        (new(NestedEtcd), "acme.eu-etcd", "no dot"),
        (new(NestedEtcd), "1st-etcd", "start with a letter"),
    ],
)
def test_what_could_never_run_is_refused(component, name, complaint):
    with pytest.raises(TerminalError, match=complaint):
        objects.check(component, name)
