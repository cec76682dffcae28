"""Reconciles ConfigMaps without writing, and says when its first pass runs."""

import time

from prometheus_client import Gauge

import ctrlpy
from ctrlpy import Reconciler, Result
from ctrlpy.api.core_v1 import ConfigMap

_FIRST_PASS = Gauge("benchmark_first_pass_timestamp_seconds", "When the first pass began.")


class NoteReconciler(Reconciler[ConfigMap]):
    def __init__(self) -> None:
        self._begun = False

    async def reconcile(self, note: ConfigMap) -> None:
        if not self._begun:
            self._begun = True
            _FIRST_PASS.set(time.time())
            print("all read", flush=True)


class RereadReconciler(Reconciler[ConfigMap]):
    """Runs for each object again and again, and reads from the cache."""

    async def reconcile(self, note: ConfigMap) -> Result:
        await self.client.get(ConfigMap, note.name, note.namespace)
        return Result(requeue_after=0.001)


if __name__ == "__main__":
    ctrlpy.main(NoteReconciler(), RereadReconciler())
