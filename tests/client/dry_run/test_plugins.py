"""One dry run of all five plugins over the samples, and then the real first passes."""

import base64
import re
import socket
import tempfile
from collections import defaultdict

import pytest

from controllers.antreainstall import AntreaInstallPlugin
from controllers.clusterset import ClusterSetPlugin
from controllers.etcd import EtcdPlugin
from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.nestedcontrolplane.kinds import NestedControlPlane
from controllers.providerlocal import ProviderLocalPlugin
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import PatchHelper, Unstructured, owners
from ctrlpy.api.core_v1 import Secret
from ctrlpy.cli.plans import format_plan
from ctrlpy.codegen.install import install_crds
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.diagnostics.history import History
from ctrlpy.manager.manager import describe
from ctrlpy.model.changes import dotted
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import Operator, eventually
from ctrlpy.webhook import WebhookOptions
from tests.samples import apply_samples

CLUSTER = Unstructured.of("cluster.x-k8s.io/v1beta2", "Cluster")
READ_BY_OTHERS = {"nestedcontrolplane", "controlplane", "worker"}
"""Other passes act on what these write, so these go last."""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(audit=True) as running:
        yield running


def operator(sandbox, folder, **options):
    local = ProviderLocalOptions(
        backup_dir=folder / "backups",
        write_hosts_file=True,
        hosts_file=folder / "hosts",
        host_ip="192.0.2.1",
    )
    plugins = ClusterSetPlugin(), EtcdPlugin(), NestedControlPlanePlugin(), AntreaInstallPlugin()
    return Operator(sandbox, *plugins, ProviderLocalPlugin(local), install_crds=False, **options)


async def furnish(client, manager):
    await install_crds(client, describe(manager), stand_ins=True)
    await apply_samples(client)
    # As Cluster API would. Until then, that plugin does nothing.
    plane = await client.get(NestedControlPlane, "acme", "tenants")
    helper = PatchHelper(client, plane)
    owners.set_controller(plane, await client.get(CLUSTER, "acme", "tenants"))
    await helper.patch()


def everything(sandbox):
    """The version of each stored object, but for those that the API server itself keeps writing."""
    kinds = set(sandbox.kubectl("api-resources", "--verbs=list", "-oname").split())
    columns = (
        "-ocustom-columns=:.kind,:.metadata.namespace,:.metadata.name,:.metadata.resourceVersion"
    )
    rows = sandbox.kubectl("get", ",".join(kinds - {"componentstatuses"}), "-A", columns)
    own = re.compile(r"Lease +kube-system +apiserver-|FlowSchema|APIService")
    return {tuple(row.split()) for row in rows.splitlines() if row and not own.match(row)}


def by_pass(writes):
    """For each pass, what happens to which object: "create", "delete", or a path that changes."""
    passes = defaultdict(set)
    for author, kind, key, facts in writes:
        # A generated name ends in a hash of what is random, or of the time.
        name = re.sub(r"-[0-9a-f]{8}$", "-*", str(key))
        untimed = (fact for fact in facts if not re.search("(Time|stamp)$", fact))
        passes[author] |= {(kind, name, fact) for fact in untimed}
    return {author: facts for author, facts in passes.items() if facts}


@pytest.fixture
def first_passes(monkeypatch):
    """Collects the writes of one real pass for each key of the dry run, from the same state."""
    admit, record = Controller._admit, History.add
    rehearsed, begun, ended, writes = set(), set(), set(), []

    def once(self, item):
        key = self.name, str(item.key)
        if self._cluster.dry_run:
            rehearsed.add(key)
        elif key in begun or key not in rehearsed:
            return False
        elif self.name in READ_BY_OTHERS and {n for n, _ in rehearsed - ended} - READ_BY_OTHERS:
            self.queue.add(item.key, reason="start", after=0.05)
            return False
        else:
            begun.add(key)
        return admit(self, item)

    def collect(self, item, running, **facts):
        record(self, item, running, **facts)
        if (author := (running.controller, running.key)) not in begun:
            return
        ended.add(author)
        for write in running.writes:
            if not write.outcome.startswith("failed"):
                what = [dotted(change.path) for change in write.changes]
                what += ["create"] * (write.outcome == "created")
                what += ["delete"] * (write.verb == "delete")
                writes.append((author, write.kind, write.key, what))

    monkeypatch.setattr(Controller, "_admit", once)
    monkeypatch.setattr(History, "add", collect)
    return writes, lambda: ended == rehearsed


async def test_a_dry_run_changes_nothing_and_foretells_the_first_passes(
    sandbox, client, tmp_path, monkeypatch, first_passes
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        webhooks = WebhookOptions(port=port, namespace="garden", export_dir=tmp_path / "tls")
        dry = operator(sandbox, tmp_path, webhooks=webhooks, dry_run=True, leader_elect=True)
        await furnish(client, dry.manager)
        before, mark = everything(sandbox), len(sandbox.requests())
        async with dry:
            await dry.settle()
            requests = sandbox.requests()[mark:]
            assert everything(sandbox) == before
    assert len(before) > 100
    assert [state.summary for state in dry.manager.report() if state.failing] == []
    writes = [r for r in requests if r.is_write]
    assert len(writes) > 50
    assert [r.uri for r in writes if "dryRun=All" not in r.uri] == []
    assert not {r.resource for r in writes} & {"leases", "events", "mutatingwebhookconfigurations"}
    assert list(tmp_path.iterdir()) == []

    plan = dry.manager.plan()
    planned = by_pass(
        (
            (w.controller, w.trigger),
            w.kind,
            w.key,
            [path for path, _, _ in w.fields] if w.action == "change" else [w.action],
        )
        for w in plan
        if w.controller
    )
    real_writes, all_ended = first_passes
    async with operator(sandbox, tmp_path, webhooks=webhooks):
        await eventually(all_ended, timeout=120)
    assert planned == by_pass(real_writes)
    plugins = {"clusterset", "etcd", "nestedcontrolplane", "antreainstall", "worker"}
    assert plugins <= {controller for controller, _ in planned}
    assert {path.name for path in tmp_path.iterdir()} == {"backups", "hosts", "tls"}

    text = format_plan(plan) + repr(plan)
    values = {value for secret in await client.list(Secret) for value in secret.data.values()}
    long = [value for value in values if len(value) > 40]
    assert any(b"kind: StorageClass" in value for value in long)
    for value in long:
        assert base64.b64encode(value)[:40].decode() not in text
        assert repr(value[:40])[2:-1] not in text
