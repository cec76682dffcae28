import json
from datetime import UTC, datetime, timedelta

import pytest

from controllers.antreainstall import config, rendering
from controllers.antreainstall.failures import Failure, Rejected
from controllers.antreainstall.models import (
    AntreaInstall,
    AntreaInstallSpec,
    ClusterOperator,
    NetworkSpec,
)
from controllers.antreainstall.openshift import LAST_SEEN, last_seen
from controllers.antreainstall.plugin import SANDBOX_TEMPLATES
from controllers.antreainstall.restarts import Started
from controllers.antreainstall.rollout import KINDS, assess
from ctrlpy import manifests
from tests.controllers.antreainstall.cluster import (
    AGENT,
    CONTROLLER,
    NETWORK_SPEC,
    SPEC,
    copy_templates,
    images,
)
from tests.upstream import upstream
from tests.widgets import named

DIRS = rendering.cni_dirs(None)
NOW = datetime(2030, 1, 1, tzinfo=UTC)
FILL, INVALID = "FillConfigurationsError", "InvalidOperatorConfig"
CONFIGS = ("antreaAgentConfig", "antreaCNIConfig", "antreaControllerConfig")


def resolve(network=None, **spec):
    platform = {"antreaPlatform": "kubernetes" if network is None else "openshift"}
    return config.resolve(
        AntreaInstallSpec.from_dict(SPEC | platform | spec),
        None if network is None else NetworkSpec.from_dict(NETWORK_SPEC | network),
    )


def test_an_install_without_a_spec_is_rejected_and_not_undecodable():
    install = AntreaInstall.from_dict({"metadata": {"name": "antrea-install"}})
    with pytest.raises(Rejected, match="needs a spec"):
        config.resolve(install.spec, None)


def parsed(filled):
    return {key: manifests.parse_yaml(text, source=key) for key, text in filled.files.items()}


@pytest.mark.parametrize(
    ("network", "agent", "filled"),
    [
        (None, 'serviceCIDR: ""\ndefaultMTU: 0', ("", 0)),
        (None, "serviceCIDR: a\ndefaultMTU:", ("a", 1450)),
        ({}, "", ("172.30.0.0/16", 1450)),
        ({}, "serviceCIDR: 1.0.0.0/8\ndefaultMTU: 9000", ("172.30.0.0/16", 9000)),
        ({"serviceNetwork": ["1.0.0.0/8", "fd::/64"]}, "serviceCIDR: fd::/64", ("fd::/64", 1450)),
    ],
)
def test_the_agent_config_gets_its_defaults(network, agent, filled):
    result = parsed(resolve(network, antreaAgentConfig=agent))[config.AGENT_KEY]
    assert (result["serviceCIDR"], result["defaultMTU"]) == filled


def test_node_ipam_takes_the_first_network_of_each_family_and_keeps_other_keys():
    pods = [("fd01::/48", 64), ("10.0.0.0/14", 23), ("11.0.0.0/14", 25)]
    network = {
        "clusterNetwork": [{"cidr": cidr, "hostPrefix": prefix} for cidr, prefix in pods],
        "serviceNetwork": ["172.30.0.0/16", "fd02::/112", "172.31.0.0/16"],
    }
    given = "featureGates:\nnovel: 1\nnodeIPAM: {clusterCIDRs: [9.0.0.0/8, 10.0.0.0/14]}"
    assert parsed(resolve(network, antreaControllerConfig=given))[config.CONTROLLER_KEY] == {
        "featureGates": {"NodeIPAM": True},
        "novel": 1,
        "nodeIPAM": {
            "enableNodeIPAM": True,
            "clusterCIDRs": ["9.0.0.0/8", "10.0.0.0/14", "fd01::/48"],
            "nodeCIDRMaskSizeIPv4": 23,
            "nodeCIDRMaskSizeIPv6": 64,
            "serviceCIDR": "172.30.0.0/16",
            "serviceCIDRv6": "fd02::/112",
        },
    }


def test_filling_a_section_leaves_the_anchor_that_it_came_from():
    given = "other: &gates {A: true}\nfeatureGates: *gates"
    result = parsed(resolve({}, antreaControllerConfig=given))[config.CONTROLLER_KEY]
    assert result["other"] == {"A": True}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("network", "spec", "reason", "words"),
    [
        (None, {"antreaAgentConfig": ""}, FILL, "serviceCIDR"),
        (None, {"antreaAgentConfig": "a: 1\nb: ["}, FILL, "spec.antreaAgentConfig:"),
        (None, {"antreaAgentConfig": "- a"}, FILL, "mapping"),
        (None, {"antreaAgentConfig": "a: 1\n---\nb: 2"}, FILL, "second document"),
        (None, {"antreaAgentConfig": BOMB}, FILL, "limit"),
        (None, {"antreaAgentConfig": "serviceCIDR: [a]"}, INVALID, "serviceCIDR"),
        *(
            ({}, {"antreaAgentConfig": f"defaultMTU: {mtu}"}, INVALID, "defaultMTU")
            for mtu in ("-1", "1.5", '"1450"', "true", "[]")
        ),
        (None, {"antreaPlatform": "OpenShift", "antreaAgentConfig": ""}, INVALID, "antreaPlatform"),
        (None, {"antreaCNIConfig": "name: antrea"}, INVALID, "invalid JSON"),
        (None, {"antreaCNIConfig": '{"a": 1,}'}, INVALID, "invalid JSON"),
        (None, {"antreaCNIConfig": ""}, INVALID, "JSON object"),
        (None, {"antreaCNIConfig": '{"a":' * 5000}, INVALID, "limit"),
        (None, {"antreaControllerConfig": "text"}, INVALID, "mapping"),
        ({"serviceNetwork": []}, {}, INVALID, "serviceNetwork"),
        ({"clusterNetwork": [{"cidr": "10.0.0.1"}]}, {}, FILL, "not a CIDR"),
        ({}, {"antreaControllerConfig": "nodeIPAM: 3"}, FILL, "nodeIPAM"),
        ({}, {"antreaControllerConfig": "nodeIPAM: {clusterCIDRs: a}"}, FILL, "clusterCIDRs"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_faulty_spec_is_rejected_by_name(network, spec, reason, words):
    with pytest.raises(Rejected, match=words) as caught:
        resolve(network, **spec)
    assert caught.value.reason == reason


def test_all_faults_are_reported_together():
    with pytest.raises(Rejected, match=r"serviceCIDR.*defaultMTU.*CNIConfig.*ControllerConfig"):
        resolve(antreaAgentConfig="defaultMTU: x", antreaCNIConfig="{", antreaControllerConfig="x")


@pytest.mark.parametrize("network", [None, {}])
@pytest.mark.parametrize(
    "save", [lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text]
)
def test_line_ends_and_byte_order_marks_make_no_difference(network, save):
    assert resolve(network, **{key: save(SPEC[key]) for key in CONFIGS}) == resolve(network)


def test_empty_documents_anchors_and_dates_reach_antrea_as_one_plain_document():
    text = "---\n---\nserviceCIDR: &a x\nb: *a\nday: 2024-01-02\n---\n"
    filled = resolve(antreaAgentConfig=text, antreaControllerConfig=text)
    for key in (config.AGENT_KEY, config.CONTROLLER_KEY):
        assert "---" not in filled.files[key]
        assert parsed(filled)[key].items() >= {"b": "x", "day": "2024-01-02"}.items()


def test_an_unreadable_applied_config_differs_from_any_other():
    workload = named(KINDS[CONTROLLER], CONTROLLER)
    digests = {Started.of(workload, {config.CONTROLLER_KEY: t}) for t in ("[", "", "a:", "a: 0")}
    assert len(digests) == 3


def test_values_from_the_spec_stay_values_in_the_templates():
    image = "a\n---\nkind: Secret\n{{ 1 + 1 }}"
    filled = resolve(antreaImage=image, antreaCNIConfig=json.dumps({"a": image}))
    agent, config_map, controller = rendering.render(SANDBOX_TEMPLATES, filled, DIRS)
    assert images(agent, controller) == [image] * 4
    assert config_map["data"] == filled.files


def test_without_an_image_templates_get_the_default_and_a_release_keeps_its_own():
    def rendered(path):
        objects = rendering.render(path, resolve(antreaImage=""), DIRS)
        return set(images(*rendering.workloads_in(objects).values()))

    assert rendered(SANDBOX_TEMPLATES) == {"antrea/antrea-ubi:latest"}
    assert rendered(upstream("antrea/manifests/antrea.yml")) == {"antrea/antrea-ubuntu:latest"}


def test_in_a_mixed_folder_only_plain_files_are_edited(tmp_path):
    folder = copy_templates(tmp_path)
    *_, controller = rendering.render(folder, resolve(antreaImage="plain"), DIRS)
    (folder / "controller.yaml.j2").unlink()
    (folder / "controller.yaml").write_text(manifests.dump([controller]))
    agent = folder / "agent.yaml.j2"
    agent.write_text(agent.read_text().replace("{{ AntreaImage }}", "{{ AntreaImage }}-agent"))
    workloads = rendering.workloads_in(rendering.render(folder, resolve(), DIRS))
    assert images(*workloads.values()) == ["antrea:1-agent"] * 3 + ["antrea:1"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("name: antrea-config", "name: other", "no ConfigMap"),
        ("name: antrea-controller\n        volumeMounts", "name: x\n        volumeMounts", "image"),
        ("host-cni-bin", "other", "no hostPath volume host-cni-bin"),
        ("kind: DaemonSet", "kind: StatefulSet", "lack the DaemonSet kube-system/antrea-agent"),
    ],
)
def test_a_manifest_with_no_place_for_a_value_is_refused(tmp_path, old, new, words):
    text = manifests.dump(rendering.render(SANDBOX_TEMPLATES, resolve(), DIRS))
    (tmp_path / "antrea.yml").write_text(text.replace(old, new))
    with pytest.raises((ValueError, Failure), match=words):
        rendering.workloads_in(rendering.render(tmp_path, resolve(), rendering.CniDirs("/a", "/b")))


def workload(name, **status):
    return KINDS[name].from_dict({"metadata": {"name": name, "generation": 2}, "status": status})


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        (AGENT, {"desiredNumberScheduled": 3, "numberUnavailable": 1}, "0 of 3 pods are updated"),
        (AGENT, {"numberUnavailable": 1}, "1 of its pods are unavailable"),
        (AGENT, {}, "no pod is available"),
        (AGENT, {"numberAvailable": 1, "observedGeneration": 1}, "not observed"),
        (AGENT, {"numberAvailable": 1, "observedGeneration": 2}, None),
        (CONTROLLER, {"unavailableReplicas": 2}, "2 of its pods are unavailable"),
        (CONTROLLER, {"observedGeneration": 2}, "no pod is available"),
        (CONTROLLER, {"availableReplicas": 1}, "not observed"),
        (CONTROLLER, {"availableReplicas": 1, "observedGeneration": 2}, None),
    ],
)
def test_a_workload_progresses_for_the_first_reason_that_fits(name, status, words):
    waiting = assess({name: workload(name, **status)}, {}, now=NOW, timeout=600).waiting
    assert [words in line for line in waiting] == ([True] if words else [])


def test_the_hang_timer_runs_while_the_status_stands_still():
    def after(seconds, seen, **status):
        workloads = {AGENT: workload(AGENT, **status), CONTROLLER: None}
        return assess(workloads, seen, now=NOW + timedelta(seconds=seconds), timeout=600)

    first = after(0, {})
    assert (len(first.waiting), first.hangs_in) == (2, 600)
    second = after(599, first.seen)
    assert (second.hung, second.hangs_in) == ([], 1)
    assert len(after(601, second.seen).hung) == 1
    assert after(601, second.seen, numberUnavailable=1).hung == []


@pytest.mark.parametrize("text", ["", "[]", '{"DaemonsetStates": [{}]}', '{"DaemonsetStates": 1}'])
def test_an_unreadable_last_seen_state_counts_as_none(text):
    operator = ClusterOperator.from_dict({"metadata": {"annotations": {LAST_SEEN: text}}})
    assert last_seen(operator) == {}


@pytest.mark.parametrize(
    ("image", "manifest", "warns"),
    [
        ("antrea:v1.15.0", "antrea:v1.14.1", True),
        ("host:5000/antrea:2.14@sha256:01", "antrea:v1.14.1_vendor.1", True),
        ("antrea:v1.1.4", "antrea:v1.14.1", True),
        ("mirror/antrea:v1.14.3", "antrea:v1.14.1", False),
        ("antrea:v1.15.0", "antrea:latest", False),
        ("10.0.0.1:5000/antrea@sha256:01", "antrea:v1.14.1", False),
    ],
)
def test_only_tags_of_different_minor_versions_draw_a_warning(image, manifest, warns):
    assert bool(rendering.version_mismatch(image, [manifest])) == warns
