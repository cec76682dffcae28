"""Captures what a release stores in a cluster: `python -m checks.stored CHECKOUT FIXTURE`.

A fixture maps etcd's keys to the objects under them. It is put back beneath the API server, which
is the only way to keep UIDs, and with them owner references and all that is derived from a UID.
This file also runs on the captured release's code, so it uses only public names.
"""

import asyncio
import base64
import contextlib
import json
import lzma
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import click
from cryptography.x509 import CertificateBuilder

import ctrlpy
from controllers.antreainstall import AntreaInstallPlugin
from controllers.clusterset import ClusterSetPlugin
from controllers.etcd import EtcdPlugin
from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.providerlocal import ProviderLocalPlugin
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Client, Config, LeaseTimers, NotFound, ObjectMeta, manifests
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import Namespace, Service
from ctrlpy.applyset import apply_all
from ctrlpy.sandbox import Sandbox, flags
from ctrlpy.testing import Operator, eventually
from ctrlpy.webhook import WebhookOptions
from examples.widget import Widget, WidgetReconciler, WidgetSpec

Stored = dict[str, dict[str, Any]]

AS_JSON = ["--storage-media-type=application/json"]
"""The API server's flags that make it store what `dump` can read."""

_HOME, _SERVICE, _PORT = "operator", "webhooks", 29443
_CENTURY = timedelta(days=36500)
_KEYS_AT_ONCE = 25
_OF_THE_CLUSTER = (
    *("/events/", "/ranges/", "/ipaddresses/", "/masterleases/", "/leases/kube-system/"),
    *("/apiservices/", "/kube-root-ca.crt", f"/{_HOME}/{_SERVICE}"),
)


@contextlib.asynccontextmanager
async def operating(sandbox: Sandbox, client: Client, backups: Path) -> AsyncIterator[Operator]:
    """Run the five plugins and the Widget example, with shards and self-managed certificates."""
    # The namespace owns the webhook configurations, so it has to be one that is captured.
    if not await client.find(Namespace, _HOME):
        await client.create(Namespace(metadata=ObjectMeta(name=_HOME)))
    # Webhooks are called through a Service, so that no stored object names a port of this run.
    # Its address lies in loopback.
    document = {"metadata": {"name": _SERVICE, "namespace": _HOME}}
    service = await client.apply(
        Service.from_dict(document | {"spec": {"ports": [{"port": _PORT}]}})
    )
    webhooks = WebhookOptions(
        mode="service",
        namespace=_HOME,
        service=_SERVICE,
        host=service.to_dict()["spec"]["clusterIP"],
        port=_PORT,
    )
    async with Operator(
        sandbox,
        *(ClusterSetPlugin(), EtcdPlugin(), NestedControlPlanePlugin(), AntreaInstallPlugin()),
        ProviderLocalPlugin(ProviderLocalOptions(backup_dir=backups, host_ip="192.0.2.1")),
        WidgetReconciler(),
        shards=2,
        # A busy machine can stall an API server that has just been given all these CRDs.
        lease_timers=LeaseTimers(lease_duration=120, renew_deadline=100, retry_period=1),
        webhooks=webhooks,
        stand_ins=True,
        controller_manager=True,
    ) as operator:
        yield operator


def dump(sandbox: Sandbox) -> Stored:
    """All that etcd holds, except the cluster's own bookkeeping."""
    return {key: json.loads(text) for key, text in _texts(sandbox).items()}


async def dump_of_new(sandbox: Sandbox, client: Client) -> Stored:
    """What any cluster has. The API server makes its own Service a moment after it is ready."""
    await eventually(lambda: client.find(Service, "kubernetes", "default"))
    return dump(sandbox)


def restore(sandbox: Sandbox, fixture: Path) -> Stored:
    """Put a fixture into etcd, and return its objects."""
    captured = json.loads(lzma.decompress(fixture.read_bytes()))
    age = int(time.time()) - captured["time"]
    texts = {key: _rejuvenated(text, age) for key, text in captured["objects"].items()}
    puts = [f"put {key} {json.dumps(text, ensure_ascii=False)}\n" for key, text in texts.items()]
    for start in range(0, len(puts), _KEYS_AT_ONCE):
        # A transaction is three paragraphs: its conditions, what to do, and what to do otherwise.
        _etcdctl(sandbox, "txn", text=f"\n{''.join(puts[start : start + _KEYS_AT_ONCE])}\n\n")
    return {key: json.loads(text) for key, text in texts.items()}


def _rejuvenated(text: str, seconds: int) -> str:
    """Secrets in Gardener's layout tell their age by labels, which move along with the clock."""
    label = r'("(?:issued-at|valid-until)-time":")(\d+)'
    return re.sub(label, lambda found: f"{found[1]}{int(found[2]) + seconds}", text)


def _texts(sandbox: Sandbox) -> dict[str, str]:
    """Objects are kept as text, because Kubernetes compares ControllerRevisions byte by byte."""
    listed = json.loads(_etcdctl(sandbox, "get", "--prefix", "/registry/", "--write-out=json"))
    values = {base64.b64decode(each["key"]).decode(): each["value"] for each in listed["kvs"]}
    return {
        key: base64.b64decode(value).decode()
        for key, value in values.items()
        if not any(part in key for part in _OF_THE_CLUSTER)
    }


def _etcdctl(sandbox: Sandbox, *args: str, text: str = "") -> str:
    program = sandbox.binaries.etcd.with_name("etcdctl")
    return subprocess.check_output(
        [program, f"--endpoints=unix://{flags.ETCD_SOCKET}", "--command-timeout=20s", *args],
        input=text,
        encoding="utf-8",
        cwd=sandbox.directory,
    )


@contextlib.contextmanager
def _ageless_certificates() -> Iterator[None]:
    """Certificates that were due would rightly be renewed, so these last a century longer."""
    begin, end = CertificateBuilder.not_valid_before, CertificateBuilder.not_valid_after
    with mock.patch.multiple(
        CertificateBuilder,
        not_valid_before=lambda builder, _: begin(builder, datetime(2020, 1, 1, tzinfo=UTC)),
        not_valid_after=lambda builder, when: end(builder, when + _CENTURY),
    ):
        yield


async def _capture(sandbox: Sandbox, samples: Path, backups: Path) -> dict[str, str]:
    config = Config.load(kubeconfig=sandbox.kubeconfig)
    async with (
        Client.connect(config, field_manager="ctrlpy-apply") as client,
        contextlib.AsyncExitStack() as running,
    ):
        of_any_cluster = await dump_of_new(sandbox, client)
        operator = await running.enter_async_context(operating(sandbox, client, backups))
        objects = manifests.load(samples)
        await apply_all(client, objects, namespace="default")
        for obj in (each for each in objects if each.get("status")):
            with contextlib.suppress(NotFound):  # The kind has no such subresource.
                await client.patch(obj, {"status": obj["status"]}, subresource="status")
        metadata = ObjectMeta(name="sample", namespace="default")
        await client.apply(Widget(metadata=metadata, spec=WidgetSpec(data={"colour": "grün"})))
        # Longer than any plugin waits between two looks at something unfinished.
        await operator.settle(quiet=8, timeout=300)
        # Some objects are made only when the operator starts, for what it then finds.
        await running.aclose()
        operator = await running.enter_async_context(operating(sandbox, client, backups))
        await operator.settle(quiet=8, timeout=300)
        if failing := [state for state in operator.manager.report() if state.failing]:
            raise click.ClickException(f"the release did not settle: {failing}")

        async def released() -> bool:
            leases = await client.list(Lease, namespace="default")
            return not any(x.spec.holder_identity for x in leases if "leader-election" in x.name)

        # Leaving the block would remove the webhook configurations, which an upgrade finds.
        operator.manager.stop()
        await eventually(released)
        return {key: text for key, text in _texts(sandbox).items() if key not in of_any_cluster}


@click.command()
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("fixture", type=click.Path(dir_okay=False, path_type=Path))
def main(checkout: Path, fixture: Path) -> None:
    """Run the release in CHECKOUT on its samples, and write what it stored to FIXTURE."""
    checkout = checkout.resolve()
    if not (checkout / "ctrlpy" / "__init__.py").is_file():
        raise click.UsageError(f"{checkout} is not a checkout of ctrlpy.")
    if Path(ctrlpy.__file__).resolve().parents[1] != checkout:
        command = [sys.executable, "-B", "-P", __file__, str(checkout), str(fixture)]
        sys.exit(subprocess.call(command, env=os.environ | {"PYTHONPATH": str(checkout)}))
    with (
        Sandbox(api_server_args=AS_JSON) as sandbox,
        tempfile.TemporaryDirectory() as backups,
        _ageless_certificates(),
    ):
        stored = asyncio.run(_capture(sandbox, checkout / "examples" / "samples", Path(backups)))
    text = json.dumps({"time": int(time.time()), "objects": stored}, sort_keys=True)
    fixture.write_bytes(lzma.compress(text.encode()))
    click.echo(f"Wrote {len(stored)} objects, stored by the code in {checkout}, to {fixture}")


if __name__ == "__main__":
    main()
