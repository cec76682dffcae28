"""An operator with webhooks is upgraded while requests depend on it, and is started cold."""

import asyncio
import contextlib
import itertools
import json
import time

import pytest

from checks.node.commands import RigError
from ctrlpy import ObjectMeta
from ctrlpy.api.core_v1 import Pod
from ctrlpy.rest import ApiError
from ctrlpy.testing import eventually
from tests.e2e import bolts
from tests.e2e.bolts import Bolt
from tests.e2e.programs import ctrlpy

CRD = f"crd/bolts.{bolts.GROUP}"
NAMES = [*"abcdefghij"]


class Release:
    """The operator, installed by Helm."""

    def __init__(self, helm, kubectl, chart, namespace):
        self._helm, self._kubectl, self._chart = helm, kubectl, chart
        self._here = f"--namespace={namespace}"

    async def upgrade(self, *values):
        args = ["upgrade", "--install", "bolts-operator", self._chart, self._here]
        # With the default request, a starting Pod gets next to no time on a busy node.
        values += ("resources.requests.cpu=250m",)
        await asyncio.to_thread(self._helm, *args, *(f"--set-string={each}" for each in values))

    async def rolled_out(self):
        await self.kubectl("rollout", "status", "deployment/bolts-operator", "--timeout=180s")

    async def kubectl(self, *args):
        return await asyncio.to_thread(self._kubectl, *args, self._here)


@pytest.fixture
def release(helm, kubectl, images, namespace, tmp_path):
    image = images.operator("-m", "bolts", files=[bolts.__file__])
    ctrlpy("generate", "helm", bolts.__file__, f"--image={image}", f"--output={tmp_path}")
    here = f"--namespace={namespace}"
    secret = "generic", "bolts-operator-options", "--from-literal=bolts-password=open"
    kubectl("create", "secret", *secret, here)
    yield Release(helm, kubectl, tmp_path, namespace)
    # With the conversion gone, the objects could be neither read nor deleted.
    none = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
    with contextlib.suppress(RigError):
        kubectl("patch", CRD, "--type=merge", f"--patch={json.dumps(none)}")
    helm("uninstall", "bolts-operator", "--ignore-not-found", here)
    kubectl("delete", CRD, "--ignore-not-found")


async def install(release, client, namespace):
    """Returns the Bolts once the leader has registered the webhooks."""
    await release.upgrade()
    await release.rolled_out()

    def bolt(name, **spec):
        return Bolt(metadata=ObjectMeta(name=name, namespace=namespace), spec=bolts.Spec(**spec))

    async def denied():
        with pytest.raises(ApiError) as refusal:
            await client.create(bolt("wrong", edits={"wrong": 1}))
        return "that edit is wrong" in str(refusal.value)

    async def converted():
        with contextlib.suppress(ApiError):
            return await client.create(bolt("right"), dry_run=True)

    await eventually(denied, timeout=60, interval=0.25)
    await eventually(converted, timeout=60, interval=0.25)
    return [await client.create(bolt(name)) for name in NAMES]


async def test_ten_upgrades_fail_no_request_lose_no_edit_and_never_have_two_writers(
    release, client, images, namespace
):
    crashing, _, tag = images.operator("-c", "import absent").rpartition(":")
    objects = await install(release, client, namespace)
    edits, failures, done = {name: {} for name in NAMES}, [], asyncio.Event()

    @contextlib.contextmanager
    def noting_failure():
        try:
            yield
        except ApiError as error:
            failures.append(f"{time.strftime('%X')} {error}")

    async def keep_editing(bolt, delay):
        """A patch a second, which is admitted and converted. Every fifth is stored."""
        await asyncio.sleep(delay)
        for number in itertools.count():
            second, edit = asyncio.create_task(asyncio.sleep(1)), {f"n{number}": number}
            stored = number % 5 == NAMES.index(bolt.name) % 5
            with noting_failure():
                await client.patch(bolt, {"spec": {"edits": edit}}, dry_run=not stored)
                edits[bolt.name] |= edit if stored else {}
            await second
            if done.is_set():
                return

    async def read():
        with noting_failure():
            await client.get(Bolt, NAMES[0], namespace)

    async def crashed_again():
        pods = await client.list(Pod, namespace=namespace)
        return any(c.restart_count for pod in pods for c in pod.status.container_statuses or ())

    async with asyncio.TaskGroup() as requests:
        for number, bolt in enumerate(objects):
            requests.create_task(keep_editing(bolt, number / 10))
        for number in range(10):
            if number == 5:
                await release.upgrade(f"image.repository={crashing}", f"image.tag={tag}")
                await eventually(crashed_again, timeout=90, interval=0.5)
                # Many at once make the API server open new connections, to any Pod of the Service.
                await asyncio.gather(*(read() for _ in range(30)))
                await release.upgrade("podAnnotations.upgrade=4")
            else:
                await release.upgrade(f"podAnnotations.upgrade={number}")
            await release.rolled_out()

        async def only_the_last_pods():
            pods = await client.list(Pod, namespace=namespace)
            return len(pods) == 2 and pods

        last = await eventually(only_the_last_pods, timeout=90, interval=0.5)
        done.set()
    assert failures == []

    async def all_seen():
        found = await client.list(Bolt, namespace=namespace)
        return all(each.status.edits == len(each.spec.edits) for each in found) and found

    found = await eventually(all_seen, timeout=60, interval=0.5)
    assert {each.name: each.spec.edits for each in found} == edits
    for writers in (each.status.writers for each in found):
        assert len(writers) == len(set(writers)) >= 5, writers
        assert writers[-1] in {pod.name for pod in last}


async def test_it_starts_cold_although_its_stored_objects_need_converting(
    release, client, namespace
):
    await install(release, client, namespace)
    await release.kubectl("scale", "deployment/bolts-operator", "--replicas=0")
    await release.kubectl("wait", "--for=delete", "pods", "--all", "--timeout=90s")
    # A change to the CRD empties the API server's cache of converted objects, as a restart does.
    names = {"spec": {"names": {"shortNames": ["blt"]}}}
    await release.kubectl("patch", CRD, "--type=merge", f"--patch={json.dumps(names)}")

    async def unreadable():
        path = f"--raw=/apis/{bolts.GROUP}/v2/bolts?resourceVersion=0"
        try:
            await release.kubectl("get", path, "--request-timeout=3s")
        except RigError:
            return True

    await eventually(unreadable, timeout=30, interval=0.25)
    await release.kubectl("scale", "deployment/bolts-operator", "--replicas=1")
    await release.rolled_out()
    [pod] = await client.list(Pod, namespace=namespace)

    async def reconciled():
        with contextlib.suppress(ApiError):
            return pod.name in (await client.get(Bolt, "a", namespace)).status.writers

    await eventually(reconciled, timeout=90, interval=0.5)
