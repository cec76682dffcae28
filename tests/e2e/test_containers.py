"""What happens to an operator's Pods over its life: deletion, upgrade, new tokens and shards."""

import collections
import itertools
import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from checks.node import ROOT
from checks.node.commands import run
from ctrlpy import ObjectMeta
from ctrlpy.api.authentication_v1 import TokenReview
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, Pod, Secret
from ctrlpy.testing import eventually
from tests.e2e.operators.notes import Note, NoteSpec

FIRST_RELEASE = "3900999e91fde59638c5923af5c1423ef9dbdd96"
PROGRAMS = sorted(Path(__file__).with_name("operators").glob("*notes.py"))
PATIENTLY = {"timeout": 120, "interval": 0.25}


class Notes:
    """The operator of operators/notes.py, deployed in one namespace and limited to it."""

    def __init__(self, images, kubectl, client, namespace):
        self._images, self._kubectl = images, kubectl
        self._client, self._namespace = client, namespace
        self._applied = []

    def kubectl(self, *args, **options):
        return self._kubectl(f"--namespace={self._namespace}", *args, **options)

    def generate(self, *flags, source=ROOT, module="notes"):
        """The objects that the `generate deploy` of `source` writes for an image of `source`."""
        image = self._images.operator("-m", module, files=PROGRAMS, source=source)
        manifests = run(
            *(sys.executable, "-B", "-m", "ctrlpy", "generate", "deploy", "notes.py"),
            *(f"--image={image}", f"--install-namespace={self._namespace}"),
            *(f"--namespace={self._namespace}", *flags),
            cwd=PROGRAMS[0].parent,
            env={**os.environ, "PYTHONPATH": str(source)},
        )
        return list(yaml.safe_load_all(manifests))

    def apply(self, objects):
        self._applied = objects
        self._kubectl("apply", "--server-side", "-f-", input=yaml.safe_dump_all(objects))
        self._kubectl("wait", "--for=condition=Established", "crd/notes.e2e.example.com")

    def remove(self):
        # The roles come before the webhooks, so the leader cannot register those again.
        if self._applied:
            self._kubectl("delete", "-f-", input=yaml.safe_dump_all(self._applied))

    async def write(self, text, *, count=1):
        """Give the Notes this text, wait until each was reconciled, and return them."""
        for number in range(count):
            metadata = ObjectMeta(name=f"note-{number}", namespace=self._namespace)
            await self._client.apply(Note(metadata=metadata, spec=NoteSpec(text=text)))

        async def reconciled():
            notes = await self._client.list(Note, namespace=self._namespace)
            assert [note.status.text for note in notes] == [text] * count
            return notes

        return await eventually(reconciled, **PATIENTLY)

    async def pods(self):
        return await self._client.list(Pod, namespace=self._namespace)

    async def holders(self):
        """The name of the Pod that holds each Lease."""
        leases = await self._client.list(Lease, namespace=self._namespace)
        return {each.name: (each.spec.holder_identity or "").partition("_")[0] for each in leases}


@pytest.fixture
def notes(images, kubectl, client, namespace):
    deployed = Notes(images, kubectl, client, namespace)
    yield deployed
    deployed.remove()


@pytest.fixture
def first_release(tmp_path):
    archive = tmp_path / "release.tar"
    parts = ("ctrlpy", "controllers", "pyproject.toml")
    # Inside the rig, the checkout may seem to belong to another user.
    git = ("git", "-c", f"safe.directory={ROOT}")
    run(*git, "archive", f"--output={archive}", FIRST_RELEASE, *parts, cwd=ROOT)
    run("tar", "--extract", "--no-same-owner", f"--file={archive}", cwd=tmp_path)
    return tmp_path


async def test_a_pod_that_is_deleted_while_it_imports_ends_and_takes_no_lease(notes, client):
    notes.apply(notes.generate("--controllers=note", "--replicas=1", module="slow_notes"))

    async def running():
        return next((pod for pod in await notes.pods() if pod.status.phase == "Running"), None)

    pod = await eventually(running, **PATIENTLY)
    await eventually(lambda: "importing" in notes.kubectl("logs", pod.name), **PATIENTLY)

    async def ended():
        (status,) = (await client.get(Pod, pod.name, pod.namespace)).status.container_statuses
        return status.state.terminated

    await client.patch(pod, {"metadata": {"finalizers": ["example.com/keep-the-status"]}})
    try:
        notes.kubectl("scale", "deployment", "--all", "--replicas=0")
        assert (await eventually(ended, **PATIENTLY)).exit_code == 143
    finally:
        await client.patch(pod, {"metadata": {"finalizers": None}})
    assert await notes.holders() == {}


async def test_an_upgrade_from_the_first_release_keeps_the_names_and_one_leader(
    notes, first_release, client, namespace
):
    def names():
        kinds = "deployments,services,leases,secrets,mutatingwebhookconfigurations"
        return {
            (each["kind"], each["metadata"]["name"], each["metadata"]["uid"]): [
                hook["name"] for hook in each.get("webhooks", ())
            ]
            for each in json.loads(notes.kubectl("get", kinds, "-ojson"))["items"]
        }

    async def deploy(source):
        """Returns the names of the Pods, once the earlier ones are gone."""
        notes.apply(notes.generate(source=source))
        notes.kubectl("rollout", "status", "deployment", "--timeout=120s")

        async def rolled():
            pods = await notes.pods()
            assert [pod.deleting for pod in pods] == [False, False]
            return {pod.name for pod in pods}

        return await eventually(rolled, **PATIENTLY)

    async def leaders():
        beats = (await client.get(ConfigMap, "beats", namespace)).data
        return [pod for pod, _ in itertools.groupby(beats[time] for time in sorted(beats))]

    async def assert_at_work(pods, text):
        async def leading():
            assert set((await leaders())[-1:]) & pods

        await eventually(leading, **PATIENTLY)
        (note,) = await notes.write(text)
        assert {note.status.by, note.metadata.annotations["admitted-by"]} <= pods

    await client.create(ConfigMap(metadata=ObjectMeta(name="beats", namespace=namespace)))
    old = await deploy(first_release)
    await assert_at_work(old, "before")
    before = names()
    assert {"Lease", "Service", "MutatingWebhookConfiguration"} <= {each[0] for each in before}

    new = await deploy(ROOT)
    assert not old & new
    await assert_at_work(new, "after")
    assert names() == before
    # Had two Pods led at once, their beats would alternate.
    terms = await leaders()
    assert len(terms) == len(set(terms)), terms


async def test_the_leader_goes_on_with_a_rotated_token(notes, client, namespace):
    # The kubelet renews a token of its own after eight minutes at best. It replaces the files of
    # a Secret in the same way, so the test puts its tokens where the kubelet's would be.
    objects = notes.generate("--controllers=note", "--replicas=1")
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    spec = deployment["spec"]["template"]["spec"]
    own_namespace = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}
    sources = [
        {"secret": {"name": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [own_namespace]}},
    ]
    spec["volumes"].append({"name": "token", "projected": {"sources": sources}})
    mount = {"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    spec["containers"][0]["volumeMounts"].append(mount)
    notes.apply(objects)

    async def issue(name):
        """Mount a token that is valid for as long as the Secret `name` exists."""
        await client.create(Secret(metadata=ObjectMeta(name=name, namespace=namespace)))
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={name}")
        token = notes.kubectl("create", "token", spec["serviceAccountName"], *bound).strip()
        metadata = ObjectMeta(name="token", namespace=namespace)
        await client.apply(Secret(metadata=metadata, data={"token": token.encode()}))
        return token

    old = await issue("first")
    await notes.write("before")
    (pod,), holders = await notes.pods(), await notes.holders()

    new = await issue("second")
    syncs = itertools.count()

    def mounted():
        # A change of the Pod makes the kubelet refresh its volumes now.
        notes.kubectl("annotate", "--overwrite", "pod", pod.name, f"sync={next(syncs)}")
        return notes.kubectl("exec", pod.name, "--", "cat", f"{mount['mountPath']}/token") == new

    async def refused():
        review = await client.create(TokenReview.from_dict({"spec": {"token": old}}))
        return not review.status.authenticated

    await eventually(mounted, timeout=120, interval=1)
    notes.kubectl("delete", "secret", "first")
    await eventually(refused, **PATIENTLY)
    await notes.write("after")
    (same,) = await notes.pods()
    assert (same.name, same.status.container_statuses[0].restart_count) == (pod.name, 0)
    assert await notes.holders() == holders


async def test_three_replicas_share_the_shards_and_two_take_them_over(notes):
    async def shared_among(replicas):
        async def balanced():
            pods = [pod.name for pod in await notes.pods() if not pod.deleting]
            held = (pod for lease, pod in (await notes.holders()).items() if "-shard-" in lease)
            assert collections.Counter(held) == dict.fromkeys(pods, 6 // replicas)
            assert len(pods) == replicas
            return set(pods)

        pods = await eventually(balanced, **PATIENTLY)
        written = await notes.write(f"for {replicas}", count=48)
        assert {note.status.by for note in written} == pods

    notes.apply(notes.generate("--controllers=note", "--shards=6", "--replicas=3"))
    await shared_among(3)
    notes.kubectl("scale", "deployment", "--all", "--replicas=2")
    await shared_among(2)
    assert {pod.status.container_statuses[0].restart_count for pod in await notes.pods()} == {0}
