"""The reconciler that the faults are staged against, and what its success looks like."""

import os
import time

import anyio

from ctrlpy import ObjectMeta, Reconciler, Timers, conditions
from ctrlpy.api.core_v1 import ConfigMap
from tests.widgets import Gadget, GadgetSpec, named

BRISK = Timers(watch=1, watch_grace=2, retry=0.01)
PART = {"part": "yes"}


class Mirror(Reconciler[Gadget]):
    """Applies a ConfigMap with a Gadget's data, and creates `size` more with generated names.

    Keys of the data steer a pass: it waits until the file `gate` exists, cannot be cancelled if
    `shielded`, and blocks the event loop for `block` seconds.
    """

    finalizer = "test.example.com/mirror"

    def __init__(self):
        self.at_gate = 0
        self.gone = []

    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, gadget):
        data = gadget.spec.data
        self.log.info("reconciling")
        with anyio.CancelScope(shield="shielded" in data):
            if "block" in data:
                time.sleep(float(data["block"]))  # noqa: ASYNC251
            if "gate" in data:
                self.at_gate += 1
                while not os.path.exists(data["gate"]):  # noqa: ASYNC110, ASYNC240
                    await anyio.sleep(0.02)
            await self.client.apply(named(ConfigMap, gadget.name, data=data), owner=gadget)
        # Spare parts are never removed, so that a duplicate stays to be seen.
        parts = await self.client.list(ConfigMap, owner=gadget, labels=PART)
        for _ in range(gadget.spec.size - len(parts)):
            metadata = ObjectMeta(generate_name=f"{gadget.name}-", labels=PART)
            await self.client.create(ConfigMap(metadata=metadata), owner=gadget)
        conditions.mark_true(gadget, "Ready", reason="Mirrored")

    async def finalize(self, gadget):
        for child in await self.client.list(ConfigMap, owner=gadget):
            await self.client.delete(child)

    async def missing(self, request):
        self.gone.append(request.name)


def gadget(name, namespace, *, size=1, **data):
    data = {key: str(value) for key, value in data.items()}
    return named(Gadget, name, namespace, spec=GadgetSpec(size=size, data=data or {"k": "v"}))


async def edit(client, obj, **data):
    await client.patch(obj, {"spec": {"data": data}})


async def converged(client, namespace):
    gadgets = await client.list(Gadget, namespace=namespace)
    children = await client.list(ConfigMap, namespace=namespace)
    for each in gadgets:
        assert not each.deleting
        assert each.status.observed_generation == each.metadata.generation
        assert [c.data for c in children if c.name == each.name] == [each.spec.data]
    owners = [child.metadata.owner_references[0].uid for child in children]
    assert sorted(owners) == sorted(g.metadata.uid for g in gadgets for _ in range(g.spec.size + 1))


def lists(proxy, plural):
    """The full lists that were asked for."""
    asked = (r for r in proxy.requests if r.path.endswith(plural) and "continue" not in r.query)
    return [r for r in asked if r.query.get("limit") == "500" and "fieldSelector" not in r.query]


def watches(proxy, plural):
    return [r for r in proxy.requests if r.watch and r.path.endswith(plural) and r.status == 200]
