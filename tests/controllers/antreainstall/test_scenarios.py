import json

import pytest

from controllers.antreainstall import AntreaInstallOptions, AntreaInstallPlugin
from controllers.antreainstall.models import INSTALL, VERSION, AntreaInstall, ClusterOperator
from controllers.antreainstall.openshift import LAST_SEEN
from controllers.antreainstall.restarts import ANNOTATION
from ctrlpy import Unstructured, conditions, manifests, owners
from ctrlpy.api.apps_v1 import DaemonSet
from ctrlpy.api.core_v1 import ConfigMap, Event, Namespace, Secret
from ctrlpy.applyset import ApplySet
from ctrlpy.testing import eventually
from tests.controllers.antreainstall.cluster import (
    AGENT,
    CONTROLLER,
    NETWORK,
    NETWORK_SPEC,
    SYSTEM,
    Cluster,
    copy_templates,
    host_paths,
    images,
    ipsec_release,
)
from tests.controllers.flavours import FLAVOURS, flavoured_sandbox
from tests.upstream import upstream
from tests.widgets import absent, named

PLATFORMS = ("kubernetes", "openshift")
NEW_AGENT_CONFIG = "serviceCIDR: 10.96.0.0/12\nnoSNAT: true\n"


@pytest.fixture(scope="module", params=FLAVOURS)
def sandbox(request):
    with flavoured_sandbox(request.param, "antrea/crds", "openshift/crds") as running:
        yield running


@pytest.fixture
async def cluster(sandbox, client):
    cluster = Cluster(sandbox, client)
    await cluster.clear()
    return cluster


@pytest.fixture
def start(cluster, operate):
    async def run(*, kubeconfig=None, in_sandbox=True, **options):
        plugin = AntreaInstallPlugin(AntreaInstallOptions(**options))
        return await operate(
            plugin,
            namespaces=[],
            least_privilege=True,
            kubeconfig=kubeconfig,
            in_sandbox=in_sandbox,
        )

    return run


async def settle(operator):
    await operator.settle(quiet=0.05)


async def installed(cluster, start, **options):
    operator = await start(**options)
    await cluster.create()
    await cluster.reaches(Degraded="False")
    await cluster.run_pods()
    return operator


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_the_upstream_sample_installs_the_release_manifest_and_settles(
    cluster, start, client, platform
):
    release = upstream("antrea/manifests/antrea.yml")
    samples = manifests.load(upstream("antrea/samples", platform))
    spec = next(obj["spec"] for obj in samples if obj.kind == "AntreaInstall")
    operator = await start(manifests=release)
    await cluster.create_for(platform, **{k: v for k, v in spec.items() if k != "antreaPlatform"})
    await cluster.reaches(
        Progressing="True/Deploying",
        Available="False/Startup",
        Degraded="False",
        Upgradeable="True",
    )

    network = await client.find(NETWORK, "cluster")
    objects = manifests.load(release)
    assert len(objects) == len(await cluster.set.members()) == 42
    for obj in objects:
        live = await client.get(Unstructured.of(obj.api_version, obj.kind), *obj.key)
        assert owners.is_controlled_by(live, network) if network else not owners.controller_of(live)
    agent, controller = await cluster.agent(), await cluster.controller()
    assert images(agent, controller) == [spec["antreaImage"]] * 4
    assert agent.metadata.annotations["release.openshift.io/version"] == VERSION
    assert await cluster.config("antrea-cni.conflist") == json.loads(spec["antreaCNIConfig"])
    given = manifests.parse_yaml(spec["antreaAgentConfig"], source="sample")
    if network:
        given["serviceCIDR"] = "172.30.0.0/16"
        assert host_paths(agent) == ["/var/run/multus/cni/net.d", "/var/lib/cni/bin"]
        assert "clusterNetworkMTU" not in network["status"]
        assert len((await cluster.operator()).status.related_objects) == 42
    else:
        assert host_paths(agent) == ["/etc/cni/net.d", "/opt/cni/bin"]
        data = (await client.get(ConfigMap, "antrea-config", SYSTEM)).data
        assert data["antrea-controller.conf"] == spec["antreaControllerConfig"]
    assert await cluster.config("antrea-agent.conf") == given

    requests = await cluster.requests_of_a_further_pass(operator)
    assert any(r.resource == "apiservices" for r in requests)
    assert [(r.verb, r.resource, r.name) for r in requests if r.is_write] == []

    await cluster.report()
    await cluster.reaches(Progressing="False", Available="True")


async def test_available_stays_true_through_a_later_rollout(cluster, start):
    await installed(cluster, start)
    await cluster.report()
    await cluster.reaches(Progressing="False", Available="True")
    await cluster.report(agents=1)
    await cluster.reaches(Progressing="True/Deploying", Available="True")


async def test_without_a_service_cidr_nothing_is_applied_until_it_is_added(cluster, start, client):
    await start()
    await cluster.create(antreaAgentConfig="noSNAT: true")
    await cluster.reaches(Degraded="True/FillConfigurationsError")
    assert "serviceCIDR" in await cluster.complaint()
    assert await cluster.set.members() == []
    assert await absent(client, DaemonSet, AGENT, SYSTEM)
    await cluster.edit(antreaAgentConfig='serviceCIDR: ""')
    await cluster.reaches(Degraded="False")
    assert await cluster.config("antrea-agent.conf") == {"serviceCIDR": "", "defaultMTU": 1450}


async def test_a_change_deletes_only_the_pods_that_no_rollout_would_replace(cluster, start):
    operator = await installed(cluster, start)
    for change, deleted in [
        ({"antreaAgentConfig": NEW_AGENT_CONFIG}, {AGENT}),
        ({"antreaCNIConfig": '{"name": "other"}'}, {AGENT}),
        ({"antreaControllerConfig": "apiPort: 1\n"}, {CONTROLLER}),
        ({"antreaControllerConfig": "# why\r\napiPort: 1\r\nfeatureGates:\r\n"}, set()),
        ({"antreaAgentConfig": "# why\n" + NEW_AGENT_CONFIG}, set()),
        (
            {
                "antreaImage": "antrea:2",
                "antreaAgentConfig": 'serviceCIDR: ""',
                "antreaControllerConfig": "apiPort: 2",
            },
            set(),
        ),
    ]:
        await cluster.run_pods()
        await cluster.edit(**change)
        await settle(operator)
        assert await cluster.deleted_pods() == deleted, change
    assert images(await cluster.agent(), await cluster.controller()) == ["antrea:2"] * 4


async def test_a_restarted_operator_recreates_a_workload_and_deletes_no_pod(cluster, start, client):
    await (await installed(cluster, start)).stop()
    operator = await start()
    await settle(operator)
    await client.delete(await cluster.agent())
    await eventually(cluster.agent)
    await settle(operator)
    assert await cluster.deleted_pods() == set()


@pytest.mark.parametrize("annotated", [True, False], ids=["ours", "another operator's"])
async def test_an_edit_during_downtime_deletes_the_agent_pods_once(
    cluster, start, client, annotated
):
    await (await installed(cluster, start)).stop()
    if not annotated:
        for workload in (await cluster.agent(), await cluster.controller()):
            await client.patch(workload, {"metadata": {"annotations": {ANNOTATION: None}}})
    await cluster.edit(antreaAgentConfig=NEW_AGENT_CONFIG)
    mark = len(cluster.sandbox.requests())
    operator = await start()
    await settle(operator)
    assert await cluster.deleted_pods() == {AGENT}
    await cluster.requests_of_a_further_pass(operator)
    assert [r.verb for r in cluster.sandbox.requests()[mark:]].count("deletecollection") == 1


async def test_a_restart_that_is_owed_survives_the_operator(cluster, start, proxy):
    operator = await installed(cluster, start, kubeconfig=proxy.kubeconfig)
    proxy.respond(403, method="DELETE", path="/pods")
    await cluster.edit(antreaAgentConfig=NEW_AGENT_CONFIG)
    await cluster.reaches(Degraded="True/DeleteOldPodsError")
    await operator.stop()
    assert (await cluster.config("antrea-agent.conf"))["noSNAT"] is True
    await start()
    await cluster.reaches(Degraded="False")
    assert await cluster.deleted_pods() == {AGENT}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_workload_returns_from_the_last_good_render(cluster, start, client, restart):
    operator = await installed(cluster, start)
    await cluster.edit(antreaImage="antrea:2", antreaCNIConfig="{")
    await cluster.reaches(Degraded="True/InvalidOperatorConfig")
    if restart:
        await operator.stop()
        await settle(await start())
    await client.delete(await cluster.agent())
    assert images(await eventually(cluster.agent)) == ["antrea:1"] * 3
    await cluster.edit(antreaImage="antrea:1", antreaCNIConfig="{}")
    await cluster.reaches(Degraded="False")
    assert await cluster.deleted_pods() == {AGENT}


async def test_on_openshift_the_network_is_followed_and_owns_everything(cluster, start, client):
    operator = await start()
    await cluster.create_for("openshift")
    await cluster.reaches(cluster.operator, Degraded="False", Available="False/Startup")
    assert await cluster.config("antrea-controller.conf") == {
        "featureGates": {"NodeIPAM": True},
        "ipsecCSRSigner": {"autoApprove": True},
        "nodeIPAM": {
            "enableNodeIPAM": True,
            "clusterCIDRs": ["10.128.0.0/14"],
            "nodeCIDRMaskSizeIPv4": 23,
            "serviceCIDR": "172.30.0.0/16",
        },
    }
    network = await client.get(NETWORK, "cluster")
    assert network["status"] == NETWORK_SPEC | {"clusterNetworkMTU": 1450}
    ours = [e for e in network.metadata.managed_fields if e.manager == "antreainstall"]
    assert [list(entry.fields_v1) for entry in ours] == [["f:status"]]
    assert owners.is_controlled_by(await cluster.agent(), network)
    assert (await cluster.operator()).status.versions == []

    change = {
        "networkType": "other",
        "clusterNetwork": [{"cidr": "10.128.0.0/14", "hostPrefix": 24}],
    }
    await client.patch(network, {"spec": change})
    await settle(operator)
    assert (await client.get(NETWORK, "cluster"))["status"].items() >= change.items()

    await cluster.report()
    await cluster.reaches(cluster.operator, Available="True", Progressing="False")
    versions = (await cluster.operator()).to_dict()["status"]["versions"]
    assert versions == [{"name": "operator", "version": VERSION}]

    await client.delete(network)
    await cluster.reaches(Degraded="True/NoClusterConfig")
    network = await cluster.create_network()
    await cluster.reaches(Degraded="False")
    assert [r.uid for r in (await cluster.agent()).metadata.owner_references] == [
        network.metadata.uid
    ]

    await client.delete(await cluster.install())
    await cluster.reaches(cluster.operator, Degraded="True/NoAntreaInstallCR")
    assert await cluster.agent()


async def test_the_operator_network_is_awaited_and_decides_the_cni_folder(cluster, start):
    await start()
    await cluster.create_network()
    await cluster.create(antreaPlatform="openshift")
    await cluster.reaches(Degraded="True/NoClusterNetworkOperatorConfig")
    await cluster.create_network_operator(disableMultiNetwork=True)
    await cluster.reaches(Degraded="False")
    assert host_paths(await cluster.agent()) == ["/etc/kubernetes/cni/net.d", "/var/lib/cni/bin"]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_stalled_rollout_is_hung_until_it_moves(cluster, start, platform):
    operator = await start(rollout_timeout=0.5)
    await cluster.create_for(platform)
    await cluster.reaches(Degraded="True/RolloutHung")
    assert "DaemonSet kube-system/antrea-agent" in await cluster.complaint()
    await settle(operator)
    await cluster.report()
    await cluster.reaches(Degraded="False", Available="True")


async def test_on_openshift_the_hang_timer_survives_a_restart(cluster, start, client):
    operator = await start()
    await cluster.create_for("openshift")
    await cluster.reaches(cluster.operator, Degraded="False")
    await settle(operator)
    await operator.stop()
    reported = await cluster.operator()
    states = json.loads(reported.metadata.annotations[LAST_SEEN])
    states["DaemonsetStates"][0]["LastChangeTime"] = "2020-01-01T00:00:00Z"
    await client.patch(reported, {"metadata": {"annotations": {LAST_SEEN: json.dumps(states)}}})
    await start()
    await cluster.reaches(cluster.operator, Degraded="True/RolloutHung")
    await cluster.report(agents=1)
    await cluster.reaches(Degraded="False", Progressing="True/Deploying")


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_what_leaves_the_templates_is_deleted_and_unlisted(
    cluster, start, client, proxy, tmp_path, platform
):
    async def listed():
        if platform == "kubernetes":
            return {member.name for member in await cluster.set.members()}
        return {each.name for each in (await cluster.operator()).status.related_objects}

    extra = copy_templates(tmp_path) / "extra.yaml"
    extra.write_text(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra, namespace: spare}}\n---\n"
        "{apiVersion: v1, kind: Namespace, metadata: {name: spare}}\n"
    )
    if spare := await client.find(Namespace, "spare"):
        await client.patch(spare, {"metadata": {"ownerReferences": None}})
    operator = await start(manifests=extra.parent, kubeconfig=proxy.kubeconfig)
    await cluster.create_for(platform)
    await cluster.reaches(Degraded="False")
    assert await listed() == {"antrea-config", AGENT, CONTROLLER, "extra", "spare"}

    await cluster.run_pods()
    with proxy.respond(403, method="DELETE", path="/configmaps/extra"):
        extra.unlink()
        await cluster.edit(antreaCNIConfig="{}")
        await cluster.reaches(Degraded="True/ApplyObjectsError")
        assert "extra" in await listed()
        await eventually(cluster.deleted_pods)
    await cluster.reaches(Degraded="False")
    await settle(operator)
    assert await listed() == {"antrea-config", AGENT, CONTROLLER}
    assert await absent(client, ConfigMap, "extra", "spare")
    assert not (await client.get(Namespace, "spare")).deleting


async def test_faulty_manifests_are_named_and_retried(cluster, start, tmp_path):
    folder = copy_templates(tmp_path)
    extra = folder / "extra.yaml.j2"
    extra.write_text("kind: ConfigMap\nname: {{ Unheard }}\n")
    await start(manifests=folder)
    await cluster.create()
    await cluster.reaches(Degraded="True/RenderConfigError")
    assert "extra.yaml.j2:2" in await cluster.complaint()
    extra.write_text("{apiVersion: example.com/v1, kind: Unheard, metadata: {name: a} }\n")
    await cluster.reaches(Degraded="True/ApplyObjectsError")
    assert "does not serve Unheard" in await cluster.complaint()
    extra.unlink()
    await cluster.reaches(Degraded="False")


async def test_outside_a_sandbox_the_manifests_must_be_named(cluster, start, client):
    operator = await start(in_sandbox=False)
    await cluster.create("another")
    await cluster.create()
    await cluster.reaches(Degraded="True/RenderConfigError")
    assert "--antreainstall-manifests" in await cluster.complaint()
    await settle(operator)
    assert await cluster.set.members() == []
    assert await absent(client, ClusterOperator, "antrea")
    another = await client.get(AntreaInstall, "another", INSTALL.namespace)
    assert conditions.get(another, "Degraded") is None


async def pre_shared_key(client):
    return (await client.get(Secret, "antrea-ipsec", SYSTEM)).data["psk"]


async def warning(cluster, reason):
    uid = (await cluster.install()).metadata.uid
    events = await cluster.client.list(Event, namespace=INSTALL.namespace)
    found = (e for e in events if (e.involved_object.uid, e.reason) == (uid, reason))
    return next((e.message for e in found if e.type == "Warning"), None)


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_the_ipsec_manifest_gets_the_image_and_spares_an_earlier_key(
    cluster, start, client, tmp_path, platform
):
    earlier = named(Secret, "antrea-ipsec", SYSTEM, labels={"app": "antrea"})
    earlier.data = {"psk": b"earlier"}
    await client.create(earlier)
    operator = await start(manifests=ipsec_release(tmp_path))
    await cluster.create_for(platform, antreaImage="antrea:v1.15.0")
    await cluster.reaches(Degraded="False")

    assert images(await cluster.agent(), await cluster.controller()) == ["antrea:v1.15.0"] * 5
    assert [r for r in await cluster.requests_of_a_further_pass(operator) if r.is_write] == []
    assert await pre_shared_key(client) == b"earlier"
    message = await eventually(lambda: warning(cluster, "ImageVersionMismatch"))
    assert "is Antrea 1.15, but the manifest is for 1.14" in message
    assert not await warning(cluster, "DefaultPreSharedKey")


async def test_only_a_real_key_in_the_manifest_replaces_the_pre_shared_key(
    cluster, start, client, tmp_path, monkeypatch
):
    operator = await installed(cluster, start, manifests=ipsec_release(tmp_path))
    assert await pre_shared_key(client) == b"changeme"
    await eventually(lambda: warning(cluster, "DefaultPreSharedKey"))

    apply = ApplySet.apply

    async def rotate_and_apply(self, objects):
        secret = named(Secret, "antrea-ipsec", SYSTEM)
        await client.patch(secret, {"stringData": {"psk": "rotated"}})
        monkeypatch.setattr(ApplySet, "apply", apply)
        await apply(self, objects)

    monkeypatch.setattr(ApplySet, "apply", rotate_and_apply)
    await cluster.requests_of_a_further_pass(operator)
    assert await pre_shared_key(client) == b"rotated"

    for given in (("given", "stringData"), ("Y2hhbmdlbWU=", "data")):
        ipsec_release(tmp_path, *given)
        await cluster.requests_of_a_further_pass(operator)
        assert await pre_shared_key(client) == b"given"
    assert [r for r in await cluster.requests_of_a_further_pass(operator) if r.is_write] == []
