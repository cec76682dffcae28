"""Etcd and NestedEtcd on real members, while a client writes.

Starting members takes long, so each test leads one cluster through several changes.
"""

import asyncio
import contextlib
import json
import lzma
import ssl
import sys
from pathlib import Path

import pytest

from checks.node import ROOT
from controllers.etcd import EtcdPlugin
from controllers.etcd.models import Etcd
from controllers.nestedcontrolplane import NestedControlPlanePlugin, certificates
from controllers.nestedcontrolplane.kinds import NestedAPIServer, NestedControlPlane, NestedEtcd
from controllers.nestedcontrolplane.names import Names
from ctrlpy import ApiError, NotFound, ObjectMeta, Unstructured, conditions, pki, workloads
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import PersistentVolume, PersistentVolumeClaim, Pod, Secret
from ctrlpy.api.policy_v1 import Eviction
from ctrlpy.testing import eventually, eventually_gone
from tests.e2e.writers import EtcdWriter, KubernetesWriter
from tests.widgets import named

TLS = {"tlsCASecretRef": {"name": "ca", "dataKey": "bundle.crt"}}
TLS["serverTLSSecretRef"] = {"name": "server"}
# On a busy machine, a Pod that requests no CPU gets too little to keep a leader.
SOME_CPU = {"requests": {"cpu": "150m"}}
MAIN = "import ctrlpy, controllers.etcd as etcd; ctrlpy.main(etcd.EtcdPlugin())"

# The writers call the Pods' addresses, and the tests reach into the volumes.
pytestmark = [pytest.mark.usefixtures("rig"), pytest.mark.timeout(1500)]


class Scene:
    def __init__(self, client, namespace, tmp_path):
        self.client, self.namespace, self._folder = client, namespace, tmp_path
        self._uids = {}

    async def get(self, kind, name):
        return await self.client.get(kind, name, self.namespace)

    async def until(self, kind, name, check):
        async def passes():
            obj = await self.get(kind, name)
            assert check(obj), json.dumps(obj.to_dict().get("status"))
            return obj

        return await eventually(passes, timeout=400, interval=0.25)

    async def edit(self, kind, name, **spec):
        await self.client.patch(await self.get(kind, name), {"spec": spec})

    async def settled(self, name):
        def done(etcd):
            seen = etcd.status.observed_generation == etcd.metadata.generation
            return seen and etcd.status.ready and conditions.is_true(etcd, "Settled")

        return await self.until(Etcd, name, done)

    async def says(self, name, text):
        def found(etcd):
            return any(text in each.message for each in etcd.status.conditions)

        return await self.until(Etcd, name, found)

    async def uids(self, kind):
        found = await self.client.list(kind, namespace=self.namespace)
        return {each.name: each.metadata.uid for each in found}

    async def volume(self, claim):
        name = (await self.get(PersistentVolumeClaim, claim)).spec.volume_name
        return Path((await self.client.get(PersistentVolume, name)).spec.host_path.path)

    async def lose_volume(self, claim, pod):
        doomed = await self.get(PersistentVolumeClaim, claim)
        await self.client.delete(doomed)
        await self.client.delete(await self.get(Pod, pod))
        await eventually_gone(self.client, doomed, timeout=120)

    async def certificates(self, name):
        """Make the Secrets that `TLS` names, and return a client's context."""
        ca = await pki.Authority.generate("etcd", algorithm="ec")
        hosts = [f"{name}-{ordinal}.{name}-peer.{self.namespace}.svc" for ordinal in range(5)]
        usages = ["server", "client"]
        leaf = await ca.issue(
            pki.LeafSpec(common_name=name, usages=usages, sans=hosts, algorithm="ec")
        )
        pair = {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem}
        for secret, data in (("ca", {"bundle.crt": ca.cert_pem}), ("server", pair)):
            await self.client.create(named(Secret, secret, self.namespace, data=data))
        return self.context(ca.cert_pem, leaf)

    def context(self, ca_pem, leaf):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cadata=ca_pem.decode())
        (path := self._folder / "client.pem").write_bytes(leaf.cert_pem + leaf.key_pem)
        context.load_cert_chain(path)
        return context

    async def as_first_released(self, source, *wanted):
        """Make the objects that the first release stored in `source`, given by kind and prefix."""
        packed = (ROOT / "tests/surface/releases/1.34/first.json.xz").read_bytes()
        stored = json.loads(lzma.decompress(packed))["objects"]
        texts = [text for key, text in stored.items() if f"/{source}/" in key]
        uids = self._uids
        for kind, prefix in wanted:
            for text in texts:
                obj = json.loads(text.replace(source, self.namespace))
                old = obj["metadata"]
                about = old.get("labels", {}).get("instance", old["name"])
                if obj["kind"] != kind or not about.startswith(prefix):
                    continue
                for reference in old.get("ownerReferences", ()):
                    reference["uid"] = uids[reference["uid"]]
                kept = ("name", "namespace", "labels", "annotations", "ownerReferences")
                obj["metadata"] = {key: old[key] for key in kept if key in old}
                if kind == "Service" and obj["spec"]["clusterIP"] != "None":
                    del obj["spec"]["clusterIP"], obj["spec"]["clusterIPs"]
                if kind == "StatefulSet":
                    _drop_defaults(obj, old["managedFields"][0]["fieldsV1"])
                    obj["spec"]["template"]["spec"]["containers"][0]["resources"] = SOME_CPU
                manager = self.client.with_field_manager(old["managedFields"][0]["manager"])
                made = await manager.apply(Unstructured.from_dict(obj))
                uids[old["uid"]] = made.metadata.uid


def _drop_defaults(workload, applied):
    """The release's field manager must not come to own what the server had filled in."""
    spec = workload["spec"]
    workload["spec"] = {name: spec[name] for name in spec if f"f:{name}" in applied["f:spec"]}


@pytest.fixture
async def scene(client, namespace, tmp_path):
    yield Scene(client, namespace, tmp_path)
    # No operator is left to let the namespace go.
    for kind in (Etcd, NestedControlPlane, Secret):
        with contextlib.suppress(NotFound):
            for obj in await client.list(kind, namespace=namespace):
                await client.delete(obj)
                with contextlib.suppress(NotFound):
                    await client.patch(obj, {"metadata": {"finalizers": None}})


@pytest.fixture
async def restart_operator(kubeconfig, namespace, operate):
    """A function that kills the operator's process, if there is one, and starts another."""
    await (await operate(EtcdPlugin())).stop()
    running = []

    async def kill():
        for process in running:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def restart():
        await kill()
        flags = f"--kubeconfig={kubeconfig}", f"--namespace={namespace}"
        running[:] = [await asyncio.create_subprocess_exec(sys.executable, "-c", MAIN, *flags)]

    yield restart
    await kill()


async def test_an_etcd_keeps_its_quorum_and_its_keys_through_resizes_losses_and_kills(
    scene, client, namespace, restart_operator
):
    writer = EtcdWriter(client, namespace, "instance=db", await scene.certificates("db"))
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    spread["labelSelector"] = {"matchLabels": {"instance": "db"}}
    spec = {
        "labels": {},
        "backup": {},
        "etcd": {"clientUrlTls": TLS, "peerUrlTls": TLS, "resources": SOME_CPU},
        "schedulingConstraints": {"topologySpreadConstraints": [spread]},
        "runAsRoot": False,
    }

    async def create(replicas):
        metadata = {"name": "db", "namespace": namespace}
        document = {"metadata": metadata, "spec": spec | {"replicas": replicas}}
        return await client.create(Etcd.from_dict(document))

    await restart_operator()
    single = await create(1)
    await scene.settled("db")
    async with writer.writing():
        pod = await scene.get(Pod, "db-0")
        assert pod.spec.topology_spread_constraints[0].topology_key == "zone"
        assert pod.spec.affinity.pod_anti_affinity

    # An Etcd of 1 that is made again with 3 starts from the old volume, and grows.
    await client.delete(single)
    await eventually_gone(client, pod, timeout=120)
    await eventually_gone(client, single, timeout=120)
    await create(3)
    await scene.says("db", "adding db-1 as a learner")
    async with writer.writing():
        await restart_operator()
        await scene.settled("db")
        three = await scene.uids(Pod)

        await scene.edit(Etcd, "db", replicas=5)
        await scene.settled("db")
        assert len(await scene.uids(Pod)) == 5
        await scene.edit(Etcd, "db", replicas=3)
        await scene.says("db", "removing db-4")
        await restart_operator()
        await scene.settled("db")
        assert await scene.uids(Pod) == three

        await scene.lose_volume("db-db-1", "db-1")
        await scene.says("db", "db-1 has lost its data")
        await restart_operator()
        await scene.settled("db")
        assert (await scene.uids(PersistentVolumeClaim)).keys() == {f"db-db-{n}" for n in range(3)}

        # db-0 cannot start for as long as a file stands in for its folder.
        data = await scene.volume("db-db-0") / "new.etcd"
        aside = data.with_name("aside")
        broken = await scene.get(Pod, "db-0")
        data.rename(aside)
        data.touch()
        await client.delete(broken)
        await eventually_gone(client, broken, timeout=120)
        await scene.says("db", "waiting for db-0 to be healthy")
        before = await scene.uids(Pod)

        eviction = Eviction(metadata=ObjectMeta(name="db-1", namespace=namespace))
        with pytest.raises(ApiError, match="disruption budget"):
            await client.subresource(await scene.get(Pod, "db-1"), "eviction").create(eviction)

        await scene.edit(Etcd, "db", etcd={"quota": "1Gi"})
        await scene.says("db", "waiting for db-0 to be healthy before the next Pod is replaced")
        after = await scene.uids(Pod)
        assert [name for name in before if after[name] != before[name]] == ["db-0"]
        data.unlink()
        aside.rename(data)
        await client.delete(await scene.get(Pod, "db-0"))
        await scene.settled("db")
        final = await scene.uids(Pod)
        assert not set(final.values()) & set(before.values())

        for tag, fault in (("3.5.21-0", "cannot go back"), ("v3.8.0", "cannot skip")):
            await scene.edit(Etcd, "db", etcd={"image": f"registry.k8s.io/etcd:{tag}"})
            await scene.says("db", fault)
        assert await scene.uids(Pod) == final
    assert [url[:6] for each in writer.members for url in each["peerURLs"]] == ["https:"] * 3


async def test_an_etcd_of_the_first_release_is_taken_over_and_its_members_change_to_tls(
    scene, client, namespace, operate
):
    await (await operate(EtcdPlugin())).stop()
    kinds = "Etcd", "Service", "ConfigMap", "StatefulSet"
    await scene.as_first_released("stores", *((kind, "ledger") for kind in kinds))
    await scene.certificates("ledger")
    await scene.edit(Etcd, "ledger", etcd={"peerUrlTls": TLS})
    await scene.until(StatefulSet, "ledger", workloads.readiness)
    claims = await scene.uids(PersistentVolumeClaim)

    async with EtcdWriter(client, namespace, "instance=ledger").writing() as writer:
        members = {each["ID"] for each in writer.members}
        await operate(EtcdPlugin(), least_privilege=True)
        await scene.settled("ledger")
    assert {each["ID"] for each in writer.members} == members
    assert [url[:6] for each in writer.members for url in each["peerURLs"]] == ["https:"] * 3
    assert await scene.uids(PersistentVolumeClaim) == claims


async def test_a_nested_control_plane_of_the_first_release_renews_etcd_and_then_its_api_servers(
    scene, client, namespace, operate
):
    await (await operate(NestedControlPlanePlugin())).stop()
    kinds = "Cluster", "NestedControlPlane", "NestedEtcd", "NestedAPIServer", "Secret", "Service"
    await scene.as_first_released("tenants", *((kind, "acme") for kind in kinds))

    for kind, name in ((NestedEtcd, "acme-store"), (NestedAPIServer, "acme-api")):
        await scene.edit(kind, name, resources=SOME_CPU)

    async def issue(authority, spec):
        data = (await scene.get(Secret, f"acme-{authority}")).data
        issuer = pki.Authority.from_pem(data["tls.crt"], data["tls.key"])
        return issuer.cert_pem, await issuer.issue(spec)

    # The stored certificate names the hosts of another namespace.
    spec = certificates.etcd_leaves(Names("acme", namespace), 3)[0].spec
    # An API server opens hundreds of connections, which this algorithm makes cheaper.
    _, leaf = await issue("etcd", pki.LeafSpec(**vars(spec) | {"algorithm": "ec"}))
    secret = await scene.get(Secret, "acme-etcd-client")
    secret.data = {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem}
    await client.update(secret)
    await scene.as_first_released(
        "tenants", ("StatefulSet", "acme-etcd"), ("StatefulSet", "acme-api")
    )
    for name in ("acme-etcd", "acme-apiserver"):
        await scene.until(StatefulSet, name, workloads.readiness)
    old = await scene.uids(Pod)

    members = EtcdWriter(
        client,
        namespace,
        "component-name=acme-store",
        scene.context(*await issue("etcd", certificates.ADMIN)),
    )
    servers = KubernetesWriter(
        client,
        namespace,
        "component-name=acme-api",
        scene.context(*await issue("ca", certificates.ADMIN)),
    )

    async def all_is_new():
        assert not set((await scene.uids(Pod)).values()) & set(old.values())
        for kind, name in ((NestedEtcd, "acme-store"), (NestedAPIServer, "acme-api")):
            status = (await scene.get(kind, name)).status
            assert (status.healthy, status.errors) == (True, None)
        assert workloads.readiness(await scene.get(StatefulSet, "acme-apiserver"))

    async with members.writing(), servers.writing():
        await client.delete(secret)
        await operate(NestedControlPlanePlugin(), least_privilege=True)
        await eventually(all_is_new, timeout=600, interval=0.5)
        pods = await client.list(Pod, namespace=namespace)
        first_server = min(p.metadata.creation_timestamp for p in pods if "apiserver" in p.name)
        ready = [conditions.get(p, "Ready").last_transition_time for p in pods if "etcd" in p.name]
        assert max(ready) <= first_server

        before = {each["ID"] for each in members.members}
        await scene.lose_volume("data-acme-etcd-1", "acme-etcd-1")

        def replaced():
            voters = {each["ID"] for each in members.members if not each.get("isLearner")}
            return len(voters) == 3 and len(voters - before) == 1

        await eventually(replaced, timeout=400, interval=0.5)
