import asyncio
import socket
from datetime import timedelta

import aiohttp
import pytest

from ctrlpy import Invalid, TerminalError, conditions, owners
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Event, Pod, Secret
from ctrlpy.testing import eventually
from examples import embedded
from examples.dns_records import DNSRecord, DNSRecordReconciler
from examples.secret_rollout import OPT_IN, VERSIONS, SecretRollout
from examples.worker_pool import POOL, WorkerPool, WorkerPoolReconciler
from tests.widgets import absent, named


def dns_record(namespace, *, address="192.0.2.1"):
    return named(
        DNSRecord, "web", namespace, spec={"hostname": "web.example.com", "address": address}
    )


def contents(folder):
    return [file.read_text() for file in folder.iterdir()]


async def test_a_record_deleted_while_the_operator_is_down_is_still_unpublished(
    client, namespace, operate, tmp_path
):
    operator = await operate(DNSRecordReconciler(tmp_path), least_privilege=True)
    record = await client.create(dns_record(namespace))
    await eventually(lambda: contents(tmp_path) == ["192.0.2.1 web.example.com\n"])
    await client.patch(record, {"spec": {"hostname": "www.example.com"}})
    await eventually(lambda: contents(tmp_path) == ["192.0.2.1 www.example.com\n"])

    await operator.stop()
    await client.delete(record)
    assert (await client.get(DNSRecord, "web", namespace)).deleting
    await operate(DNSRecordReconciler(tmp_path), least_privilege=True)
    await eventually(lambda: absent(client, DNSRecord, "web", namespace))
    assert contents(tmp_path) == []


async def test_a_bad_record_is_not_published_and_can_be_deleted(
    client, namespace, operate, tmp_path
):
    operator = await operate(DNSRecordReconciler(tmp_path), least_privilege=True, manual=True)
    record = await client.create(dns_record(namespace, address="nowhere"))
    with pytest.raises(Invalid, match="hostname"):
        await client.patch(record, {"spec": {"hostname": "a\n192.0.2.9 b"}})
    with pytest.raises(TerminalError, match="nowhere"):
        await operator.reconcile(record)
    assert conditions.is_false(await client.get(DNSRecord, "web", namespace), "Ready")
    assert contents(tmp_path) == []
    await client.delete(record)
    await operator.reconcile(record)
    assert await absent(client, DNSRecord, "web", namespace)


def deployment(name, namespace, *, labels=OPT_IN, **environment):
    container = {"name": "app", "image": "app:1", **environment}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return Deployment.from_dict({"metadata": metadata, "spec": spec})


async def test_a_changed_secret_rolls_only_the_deployments_that_use_it(
    client, namespace, operate, recorder
):
    whole = [{"secretRef": {"name": "db"}}]
    one_key = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "api", "key": "k"}}}]
    db = await client.create(named(Secret, "db", namespace, data={"k": b"1"}))
    await client.create(deployment("uses-db", namespace, envFrom=whole))
    await client.create(deployment("uses-api", namespace, env=one_key))
    await client.create(deployment("opted-out", namespace, envFrom=whole, labels={}))
    operator = await operate(SecretRollout(), least_privilege=True)

    async def versions():
        await operator.settle()
        found = await client.list(Deployment, namespace=namespace)
        return {each.name: each.spec.template.metadata.annotations.get(VERSIONS) for each in found}

    [event] = await eventually(lambda: client.list(Event, namespace=namespace))
    assert (event.reason, event.involved_object.name) == ("NoSecret", "uses-api")
    api = await client.create(named(Secret, "api", namespace, data={"k": b"1"}))
    assert (await versions())["uses-api"] == f"api={api.metadata.resource_version}"

    recorder.mark()
    db = await client.patch(db, {"stringData": {"k": "2"}})
    assert await versions() == {
        "uses-db": f"db={db.metadata.resource_version}",
        "uses-api": f"api={api.metadata.resource_version}",
        "opted-out": None,
    }
    assert recorder.writes(by=operator) == [("patch", "deployments")]


async def test_a_pool_adopts_releases_and_takes_its_pods_with_it(client, namespace, operate):
    operator = await operate(
        WorkerPoolReconciler(), least_privilege=True, stand_ins=True, controller_manager=True
    )
    spec = {"containers": [{"name": "worker", "image": "worker:1"}]}
    stray = await client.create(named(Pod, "stray", namespace, labels={POOL: "a"}, spec=spec))
    await operator.settle()
    pool = await client.create(
        named(WorkerPool, "a", namespace, spec={"image": "worker:1", "size": 2})
    )

    async def holds(*, members, others):
        pods = await client.list(Pod, namespace=namespace)
        assert sum(owners.is_controlled_by(pod, pool) for pod in pods) == members
        assert [pod.name for pod in pods if not pod.metadata.owner_references] == others
        assert (await client.get(WorkerPool, "a", namespace)).status.ready == members

    await eventually(lambda: holds(members=2, others=[]))
    await client.patch(stray, {"metadata": {"labels": None}})
    await eventually(lambda: holds(members=2, others=["stray"]))
    await client.patch(pool, {"spec": {"size": 1}})
    await eventually(lambda: holds(members=1, others=["stray"]))

    async def runs_the_new_image():
        pods = await client.list(Pod, namespace=namespace, labels={POOL: "a"})
        assert [pod.spec.containers[0].image for pod in pods] == ["worker:2"]

    await client.patch(pool, {"spec": {"image": "worker:2"}})
    await eventually(runs_the_new_image)

    async def only_the_released_pod_is_left():
        assert [pod.name for pod in await client.list(Pod, namespace=namespace)] == ["stray"]

    await client.delete(pool)
    # The collector may first wait for a kind that another test left unreadable.
    await eventually(only_the_released_pod_is_left, timeout=120)


async def test_the_embedded_manager_serves_notes_expires_them_and_stops(client, namespace, operate):
    idle = await operate(embedded.Expiry(), least_privilege=True, manual=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/notes"
        serving = asyncio.create_task(
            embedded.serve(idle.manager.config, namespace, listener, timedelta(hours=1))
        )
        try:
            async with aiohttp.ClientSession(raise_for_status=True) as http:

                async def notes():
                    async with http.get(url) as response:
                        return await response.json()

                (await http.post(url, data="buy milk")).release()
                assert await notes() == ["buy milk"]
                [note] = await client.list(ConfigMap, namespace=namespace, labels=embedded.NOTE)
                soon = note.metadata.creation_timestamp + timedelta(seconds=1.5)
                expires = {embedded.EXPIRES: soon.isoformat()}
                await client.patch(note, {"metadata": {"annotations": expires}})
                await eventually(lambda: absent(client, ConfigMap, note.name, namespace))
                assert await notes() == []
        finally:
            serving.cancel()
            await asyncio.wait([serving])
    assert serving.cancelled()
