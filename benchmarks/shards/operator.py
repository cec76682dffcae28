"""A reconciler that burns 10 ms of CPU a pass. A change to one ConfigMap queues every key."""

import os
import time

import ctrlpy
from ctrlpy import Builder, Model, Reconciler, Request, Resource
from ctrlpy.api.core_v1 import ConfigMap

BURN_SECONDS = 0.010
ORDER = "order"
"""The ConfigMap. With a `round` it asks for work, and with `write` for that to be recorded."""


class ChoreStatus(Model):
    round: str = ""


class Chore(Resource, group="bench.example.com", version="v1"):
    status: ChoreStatus = ChoreStatus()


class ChoreReconciler(Reconciler[Chore]):
    def setup(self, builder: Builder) -> None:
        builder.watches(ConfigMap, self._all)

    async def reconcile(self, chore: Chore) -> None:
        order = (await self.client.get(ConfigMap, ORDER, chore.namespace)).data
        if not order.get("round") or order["round"] == chore.status.round:
            return
        until = time.thread_time() + BURN_SECONDS
        while time.thread_time() < until:
            pass
        if order.get("write"):
            status = {"status": {"round": order["round"]}}
            await self.client.patch(chore, status, subresource="status")
        # The benchmark counts these lines, which costs it far less than a watch would.
        os.write(1, f"{order['round']} {chore.name}\n".encode())

    async def _all(self, order: ConfigMap) -> list[Request]:
        return await self.client.keys(Chore) if order.data.get("round") else []


if __name__ == "__main__":
    ctrlpy.main(ChoreReconciler())
