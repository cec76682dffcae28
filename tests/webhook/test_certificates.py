import asyncio
import contextlib
import itertools
import stat
from collections import Counter
from datetime import timedelta

import aiohttp
import pytest

from ctrlpy import Config, Forbidden, Manager, pki
from ctrlpy.api.admissionregistration_v1 import (
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
)
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, Pod, Secret, ServiceAccount
from ctrlpy.manager.manager import describe
from ctrlpy.testing import eventually
from ctrlpy.webhook import Denied, MutatingWebhook, ValidatingWebhook, WebhookOptions
from tests.widgets import named


class Stamp(MutatingWebhook[ConfigMap]):
    timeout = 30

    async def mutate(self, obj, request):
        obj.data["stamped"] = "yes"


class Balancer:
    """Plays a Service: passes each connection to the next replica."""

    def __init__(self):
        self.replicas = []
        self.handshakes = Counter()
        self._turns = itertools.count()
        self._open = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.hang_up()

    async def hang_up(self):
        """Make the next review begin with a handshake, in which the certificate is verified."""
        for writer in self._open.values():
            with contextlib.suppress(OSError):
                writer.write_eof()
        await asyncio.gather(*self._open)

    async def _relay(self, reader, writer):
        task = asyncio.current_task()
        self._open[task] = writer
        replica = self.replicas[next(self._turns) % len(self.replicas)]
        self.handshakes[replica, served(replica)] += 1
        port = replica.manager.webhooks.options.port
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)

        async def copy(source, sink):
            with contextlib.suppress(OSError, RuntimeError):
                while data := await source.read(65536):
                    sink.write(data)

        answers = asyncio.create_task(copy(back_reader, writer))
        await copy(reader, back_writer)
        answers.cancel()
        back_writer.close()
        writer.close()
        del self._open[task]


def served(operator):
    return describe(operator.manager).webhooks.credentials.certificate


async def registered(client):
    configuration = await client.get(MutatingWebhookConfiguration, "stamp")
    return pki.read_bundle(configuration.webhooks[0].client_config.ca_bundle)


async def admit_until(client, balancer, namespace, done):
    """Raises if a single admission fails. Returns how many there were."""
    count, finished = 0, False
    async with asyncio.timeout(120):
        while not finished:
            finished = await done()
            for _ in balancer.replicas:
                created = await client.create(named(ConfigMap, "a", namespace), dry_run=True)
                assert created.data == {"stamped": "yes"}
                await balancer.hang_up()
                count += 1
    return count


async def test_a_renewal_with_two_replicas_fails_no_admission(operate, client, namespace):
    async with Balancer() as balancer:

        def replica(lifetime):
            shared = {"url": balancer.url, "port": 0, "namespace": namespace}
            options = WebhookOptions(lifetime=lifetime, overlap=timedelta(seconds=6), **shared)
            election = {"leader_elect": True, "leader_election_namespace": namespace}
            return operate(Stamp(), webhooks=options, least_privilege=True, **election)

        # To its successors, the first leader's short-lived authority is due for renewal.
        first = await replica(timedelta(hours=1))
        replicas = balancer.replicas = [await replica(timedelta(days=30)) for _ in range(2)]
        old, [old_authority] = served(first), await registered(client)

        phases = set()

        async def renewed():
            bundle = await registered(client)
            phases.add((len(bundle), sum(served(each) != old for each in replicas)))
            return old_authority not in bundle

        count, _ = await asyncio.gather(
            admit_until(client, balancer, namespace, renewed), first.stop()
        )
    # Both authorities were registered before any replica switched, and after both had.
    assert {(2, 0), (2, 2)} <= phases
    new = served(replicas[0])
    assert new.not_after - old.not_after > timedelta(days=29)
    assert set(balancer.handshakes) == set(itertools.product(replicas, (old, new)))
    assert balancer.handshakes.total() >= count


async def test_replicas_that_start_together_agree_and_survive_deleted_secrets(
    operate, client, namespace, tmp_path
):
    async with Balancer() as balancer:
        options = WebhookOptions(
            url=balancer.url,
            port=0,
            namespace=namespace,
            overlap=timedelta(seconds=10),
            export_dir=tmp_path / "certs",
        )
        election = {"leader_elect": True, "leader_election_namespace": namespace}
        starts = [operate(Stamp(), webhooks=options, **election) for _ in range(3)]
        replicas = balancer.replicas = await asyncio.gather(*starts)
        [old] = set(map(served, replicas))
        modes = {f.name: stat.S_IMODE(f.stat().st_mode) for f in options.export_dir.iterdir()}
        assert modes == {"tls.crt": 0o600, "tls.key": 0o600}

        async def replaced():
            return old not in map(served, replicas)

        await client.delete(named(Secret, "stamp-webhook-ca", namespace))
        await admit_until(client, balancer, namespace, replaced)


async def write_certificate(folder):
    authority = await pki.Authority.generate("issuer", algorithm="ec")
    spec = pki.LeafSpec(common_name="hook", usages=["server"], sans=["127.0.0.1"], algorithm="ec")
    leaf = await authority.issue(spec)
    files = {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem, "ca.crt": authority.cert_pem}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return leaf.certificate


async def test_a_folder_is_reloaded_and_damage_in_it_does_no_harm(
    operate, client, namespace, tmp_path, caplog
):
    await write_certificate(tmp_path)
    async with Balancer() as balancer:
        overlap = timedelta(seconds=4)
        options = WebhookOptions(url=balancer.url, port=0, cert_dir=tmp_path, overlap=overlap)
        balancer.replicas = [operator := await operate(Stamp(), webhooks=options)]

        async def noticed():
            return "webhook certificate failing" in caplog.text

        (tmp_path / "tls.key").write_text("half a key")
        await admit_until(client, balancer, namespace, noticed)
        new = await write_certificate(tmp_path)

        async def reloaded():
            return served(operator) == new

        await admit_until(client, balancer, namespace, reloaded)
    assert await client.list(Secret, namespace=namespace) == []


@contextlib.asynccontextmanager
async def running(sandbox, *parts, **options):
    """Unlike an `Operator`, this leaves its registration behind, as a real operator does."""
    config = Config.load(kubeconfig=sandbox.kubeconfig)
    manager = Manager(*parts, config=config, in_sandbox=True, **options)
    task = asyncio.create_task(manager.run())
    try:
        await manager.wait_started()
        yield manager
    finally:
        manager.stop()
        await task


async def test_readiness_waits_for_a_certificate(sandbox, client, namespace, tmp_path):
    async def readiness():
        url = f"http://{manager.addresses['health']}/readyz/webhook-server"
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            return await response.text()

    async def says(text):
        return text in await readiness()

    options = WebhookOptions(cert_dir=tmp_path, register=False)
    probes = {"health_probe_bind_address": "127.0.0.1:0"}
    async with running(sandbox, Stamp(), webhooks=options, **probes) as manager:
        await eventually(lambda: says(f"cannot read {tmp_path}/tls.crt"))
        await write_certificate(tmp_path)
        await manager.webhooks.wait_registered()
        assert await readiness() == "ok"
    assert await client.find(MutatingWebhookConfiguration, "stamp") is None


async def test_a_stale_registration_does_not_keep_the_operator_from_starting(
    sandbox, operate, client, namespace
):
    class Nothing(ValidatingWebhook[Secret | Lease]):
        async def validate(self, obj, request):
            raise Denied("no")

    options = {
        "webhooks": WebhookOptions(namespace=namespace),
        "namespaces": [namespace],
        "leader_elect": True,
        "leader_election_namespace": namespace,
    }
    async with running(sandbox, Nothing(), **options) as manager:
        await manager.webhooks.wait_registered()
    assert await client.find(ValidatingWebhookConfiguration, "nothing")
    await client.delete_all(Secret, namespace=namespace)
    await client.delete_all(Lease, namespace=namespace)
    await operate(Nothing(), **options)
    assert len(await client.list(Secret, namespace=namespace)) == 2
    generated = Secret.from_dict({"metadata": {"generateName": "x", "namespace": namespace}})
    for obj in (named(Lease, "other", namespace), generated):
        with pytest.raises(Forbidden, match="denied the request"):
            await client.create(obj)


async def test_a_webhook_on_all_pods_spares_those_that_serve_it(operate, client, namespace):
    class NoPods(ValidatingWebhook[Pod]):
        async def validate(self, obj, request):
            raise Denied("no")

    await operate(NoPods(), webhooks=WebhookOptions(mode="service", namespace=namespace))
    await client.create(named(ServiceAccount, "own", namespace))
    spec = {"serviceAccountName": "own", "containers": [{"name": "c", "image": "operator:1"}]}
    pod = Pod.from_dict({"metadata": {"name": "own", "namespace": namespace}, "spec": spec})
    assert (await client.create(pod, dry_run=True)).name == "own"
