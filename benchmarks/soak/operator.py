"""The operator under test, with default timers: `python -m benchmarks.soak.operator FLAGS`."""

import asyncio
import sys

import ctrlpy
from benchmarks.soak.gauges import export_gauges
from ctrlpy import Builder, Condition, Model, ObjectMeta, Reconciler, Resource, conditions
from ctrlpy.api.core_v1 import ConfigMap, Secret

DUPLICATE = "duplicate child"
"""Logged before a duplicate is removed, since nothing else would remain to show it."""
SLOT = "soak.example.com/slot"
WORKERS = 8
WATCHES = 3


class HiveSpec(Model):
    note: str = ""
    cells: int = 0


class HiveStatus(Model):
    observed_generation: int | None = None
    conditions: list[Condition] = []


class Hive(Resource, group="soak.example.com", version="v1"):
    spec: HiveSpec
    status: HiveStatus = HiveStatus()


class HiveReconciler(Reconciler[Hive]):
    """Keeps one applied ConfigMap, and a Secret with a generated name for each numbered cell.

    No garbage collector runs, so only the finalizer keeps children from leaking.
    """

    finalizer = "soak.example.com/children"
    concurrency = WORKERS

    def __init__(self, *, pause: float) -> None:
        self._pause = pause

    def setup(self, builder: Builder) -> None:
        builder.owns(ConfigMap)
        builder.owns(Secret)

    async def reconcile(self, hive: Hive) -> None:
        if self._pause and hive.status.observed_generation != hive.metadata.generation:
            await asyncio.sleep(self._pause)
        config = ConfigMap(metadata=ObjectMeta(name=hive.name), data={"note": hive.spec.note})
        await self.client.apply(config, owner=hive)
        wanted, seen = {str(slot) for slot in range(hive.spec.cells)}, set()
        for cell in await self.client.list(Secret, owner=hive):
            slot = cell.metadata.labels[SLOT]
            if slot in seen:
                self.log.error(DUPLICATE, child=cell.name)
            if slot in seen or slot not in wanted:
                await self.client.delete(cell)
            seen.add(slot)
        for slot in sorted(wanted - seen):
            metadata = ObjectMeta(generate_name=f"{hive.name}-", labels={SLOT: slot})
            await self.client.create(Secret(metadata=metadata), owner=hive)
        conditions.mark_true(hive, "Ready", reason="Built")

    async def finalize(self, hive: Hive) -> None:
        for config in await self.client.list(ConfigMap, owner=hive):
            await self.client.delete(config)
        for cell in await self.client.list(Secret, owner=hive):
            await self.client.delete(cell)


if __name__ == "__main__":
    export_gauges()
    # So that a handover or a freeze usually meets passes that have yet to write.
    sharded = any(flag.startswith("--shards") for flag in sys.argv)
    ctrlpy.main(HiveReconciler(pause=1.5 if sharded else 0))
