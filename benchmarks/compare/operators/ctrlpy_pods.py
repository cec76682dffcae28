"""Reads each Pod once. Says so at the expected number, and again for every Pod after it."""

import os

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import Pod


class PodReconciler(Reconciler[Pod]):
    def __init__(self) -> None:
        self._expected = int(os.environ.get("EXPECTED_PODS", 0))
        self._images: dict[str, str | None] = {}

    async def reconcile(self, pod: Pod) -> None:
        self._images[pod.name] = pod.spec.containers[0].image
        if len(self._images) >= self._expected:
            print("all read", flush=True)


if __name__ == "__main__":
    ctrlpy.main(PodReconciler())
