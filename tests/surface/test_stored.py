"""What a release leaves in a cluster, and a later one must find again."""

import asyncio
import json
import re

import pytest

from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Request, Selector
from ctrlpy.api.core_v1 import ConfigMap, Namespace
from ctrlpy.cache.listing import Query
from ctrlpy.cache.marks import name_of
from ctrlpy.controller.shards import shard_of
from ctrlpy.rest import ApiResource
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import eventually
from ctrlpy.webhook import WebhookOptions
from tests.samples import apply_samples
from tests.surface import ledger
from tests.surface.reference import plugins
from tests.widgets import named

KEYS = (Request("a"), Request("a", "x"), Request("b", "y"))
NOT_OURS = re.compile(r"kube|api-priority|clusterrole-aggregation|test$|unknown$|stand-in|sandbox-")
RANDOM = re.compile(r"(?<=-)[0-9a-f]{5,}\b|(?<=-member-).*")

SUPERSEDED = {
    # Gardener's ClusterRole forbids applying the heartbeat, so it is updated.
    "Lease has in its annotations applied.ctrlpy/gardener-extension-provider-local",
    "Lease is written by the field manager gardener-extension-provider-local (Apply)",
    # Upstream's CRD does not demand this spec. What was valid stays so.
    "Namespaced antreainstalls.operator.antrea.vmware.com v1  requires spec",
}
"""What the first release wrote and today's code does not. test_upgrade.py takes it over."""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as running:
        yield running


def schema_lines(path, schema):
    yield f"{path}: {schema.get('type', 'any')}"
    yield from (f"{path} may be {value}" for value in schema.get("enum", ()))
    if schema.get("required"):
        yield f"{path} requires {', '.join(sorted(schema['required']))}"
    for name, inner in schema.get("properties", {}).items():
        yield from schema_lines(f"{path}.{name}", inner)
    for keyword in ("items", "additionalProperties"):
        if isinstance(inner := schema.get(keyword), dict):
            yield from schema_lines(f"{path}[]", inner)


def lines_of(obj):
    kind, metadata = obj["kind"], obj["metadata"]
    entries = metadata.get("managedFields", ())
    ours = [each for each in entries if not NOT_OURS.match(each["manager"])]
    if not ours:
        return
    name = RANDOM.sub("*", f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/"))
    if len(ours) == len(entries) or any(each["operation"] == "Apply" for each in ours):
        yield f"{kind} {name} exists"
    for entry in ours:
        yield f"{kind} is written by the field manager {entry['manager']} ({entry['operation']})"
        template = entry["fieldsV1"].get("f:spec", {}).get("f:template", {})
        for title, fields in ((kind, entry["fieldsV1"]), (f"{kind}'s template", template)):
            for part in ("labels", "annotations", "finalizers"):
                keys = fields.get("f:metadata", {}).get(f"f:{part}", {}).keys() - {"."}
                yield from (f"{title} has in its {part} {key[2:].strip(chr(34))}" for key in keys)
        if kind in ("Secret", "ConfigMap"):
            keys = entry["fieldsV1"].get("f:data", {}).keys() - {"."}
            yield from (f"{kind} {name} holds {RANDOM.sub('*', key[2:])}" for key in keys)
    if layout := metadata.get("annotations", {}).get("shards.ctrlpy/layout"):
        yield f"{kind} {name} announces the layout {layout}"
    for version in obj["spec"]["versions"] if kind == "CustomResourceDefinition" else ():
        title = f"{obj['spec']['scope']} {name} {version['name']} "
        yield from schema_lines(title, version["schema"]["openAPIV3Schema"])


def still_met(found):
    """The promised lists of required fields that a shorter list now stands in for."""
    today = dict(line.split(" requires ") for line in found if " requires " in line)
    for line in ledger.recorded("stored"):
        path, _, fields = line.partition(" requires ")
        if path in today and set(today[path].split(", ")) < set(fields.split(", ")):
            yield line


def stored(sandbox):
    kinds = set(sandbox.kubectl("api-resources", "--verbs=list", "-oname").split())
    kinds -= {"componentstatuses", "events", "events.events.k8s.io"}
    listed = sandbox.kubectl("get", ",".join(kinds), "-A", "-ojson", "--show-managed-fields")
    return {line for obj in json.loads(listed)["items"] for line in lines_of(obj)}


async def test_the_five_plugins_with_shards_and_webhooks(sandbox, client, operate, tmp_path):
    local = ProviderLocalOptions(backup_dir=tmp_path, host_ip="192.0.2.1")
    operator = await operate(
        *plugins(local),
        namespaces=[],
        shards=2,
        webhooks=WebhookOptions(namespace="default"),
        stand_ins=True,
        controller_manager=True,
    )
    await apply_samples(client)

    async def all_is_there():
        await operator.settle(quiet=2)
        # On a busy machine kubectl would hold up the loop until the operator lost its Lease.
        found = await asyncio.to_thread(stored, sandbox) | SUPERSEDED
        found |= set(still_met(found))
        assert sorted(ledger.recorded("stored") - found) == []
        return found

    ledger.hold("stored", await eventually(all_is_there, timeout=150))


async def test_what_is_computed_and_then_compared(client):
    """Were a digest to change, every child would be written again after an upgrade."""
    await client.create(named(Namespace, "digests"))
    config = named(ConfigMap, "c", "digests", labels={"b": "1", "a": ""}, data={"k": "é"})
    lines = [f"{key} is in shard {shard_of(key, 12)} of 12" for key in KEYS]
    for manager in ("widget", "a name that no annotation can have"):
        applied = await client.with_field_manager(manager).apply(config)
        lines += [f"{key}={value}" for key, value in applied.metadata.annotations.items()]
    watched = Query(
        ApiResource(ConfigMap.definition.gvk, "configmaps", True), "n", Selector.parse("a=b"), "c=d"
    )
    lines.append(f"a handover names the watch on {watched} with a=b and c=d {name_of(watched)}")
    ledger.hold("computed", lines)
