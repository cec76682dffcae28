"""Random edits to one namespace, and the check of what they must lead to."""

import random
from collections import Counter

import anyio

from benchmarks.soak.operator import SLOT, Hive, HiveSpec
from ctrlpy import ApiError, Client, ObjectMeta
from ctrlpy.api.core_v1 import ConfigMap, Secret

_NAMES = 40
_EDITS_PER_SECOND = 5
_WEIGHTS = {"write": 6, "delete": 1, "drift": 1, "delete config": 1, "delete cell": 1}


class Workload:
    def __init__(self, client: Client, namespace: str, *, seed: str) -> None:
        self.namespace = namespace
        self.edits: Counter[str] = Counter()
        self._client = client
        self._seed = seed

    async def run(self) -> None:
        """Edit until cancelled. A seed fixes the edits; which of them land depends on timing."""
        dice = random.Random(self._seed)
        while True:
            [action] = dice.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
            name = f"hive-{dice.randrange(_NAMES)}"
            spec = HiveSpec(note=dice.randbytes(500).hex(), cells=dice.randrange(4))
            try:
                await self._edit(action, ObjectMeta(name=name, namespace=self.namespace), spec)
            except ApiError:
                self.edits["refused"] += 1
            else:
                self.edits[action] += 1
            await anyio.sleep(1 / _EDITS_PER_SECOND)

    async def discrepancies(self) -> list[str]:
        """How the server differs from what the Hives ask for."""
        client, namespace = self._client, self.namespace
        hives = await client.list(Hive, namespace=namespace)
        found = [f"{hive} is still being deleted" for hive in hives if hive.deleting]
        found += [
            f"{hive} has not been reconciled"
            for hive in hives
            if hive.status.observed_generation != hive.metadata.generation
        ]
        wanted = Counter((h.metadata.uid, h.name, f"config {h.spec.note[:16]}") for h in hives)
        wanted.update(
            (h.metadata.uid, h.name, f"cell {slot}") for h in hives for slot in range(h.spec.cells)
        )
        present = Counter(
            (*_owner(config.metadata), f"config {config.data.get('note', '')[:16]}")
            for config in await client.list(ConfigMap, namespace=namespace)
        )
        present.update(
            (*_owner(cell.metadata), f"cell {cell.metadata.labels[SLOT]}")
            for cell in await client.list(Secret, namespace=namespace)
        )
        found += [f"{namespace}/{name} lacks {what}" for _, name, what in wanted - present]
        found += [f"{namespace}/{name} has a spare {what}" for _, name, what in present - wanted]
        return found if hives else [f"{namespace} holds no Hive, so nothing was tested"]

    async def _edit(self, action: str, metadata: ObjectMeta, spec: HiveSpec) -> None:
        client = self._client
        if action == "write":
            await client.apply(Hive(metadata=metadata, spec=spec))
        elif action == "delete":
            await client.delete(Hive(metadata=metadata, spec=spec))
        elif action == "drift":
            await client.patch(ConfigMap(metadata=metadata), {"data": {"note": "drifted"}})
        elif action == "delete config":
            await client.delete(ConfigMap(metadata=metadata))
        else:
            cells = await client.list(Secret, namespace=self.namespace, labels={SLOT: "0"})
            for cell in cells:
                if _owner(cell.metadata)[1] == metadata.name:
                    await client.delete(cell)


def _owner(metadata: ObjectMeta) -> tuple[str, str]:
    return next(((ref.uid, ref.name) for ref in metadata.owner_references), ("", metadata.name))
