"""Plays the one node of a sandbox, where no container runs."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from ctrlpy import conditions
from ctrlpy.api.core_v1 import Node, Pod
from ctrlpy.controller import Builder, Reconciler
from ctrlpy.manager import Plugin
from ctrlpy.model import ObjectMeta, Request

NODE_NAME = "sandbox"
_CAPACITY = {"cpu": "8", "memory": "32Gi", "pods": "1000"}


class NodeStandIn(Reconciler[Pod]):
    """Plays the node: it marks Pods ready, but no container runs."""

    name = "sandbox-node"
    # A Pod's grace period holds it for `finalize`, as it does for a kubelet.
    finalizer = None

    def setup(self, builder: Builder) -> None:
        builder.source(self._register)

    async def reconcile(self, pod: Pod) -> None:
        # Any later state, such as a failure, was staged by someone on purpose.
        if pod.status.phase != "Pending":
            return
        pod.status.phase = "Running"
        pod.status.start_time = datetime.now(UTC).replace(microsecond=0)
        for condition in ("PodScheduled", "Initialized", "ContainersReady", "Ready"):
            conditions.mark_true(pod, condition)

    async def finalize(self, pod: Pod) -> None:
        if pod.metadata.deletion_grace_period_seconds:
            await self.client.delete(pod, grace_period=0)

    async def _register(self, _enqueue: Callable[[Request], None]) -> None:
        labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux"}
        node = await self.client.apply(Node(metadata=ObjectMeta(name=NODE_NAME, labels=labels)))
        # The server taints a new node as not ready, and no node controller is here to undo that.
        await self.client.patch(node, {"spec": {"taints": None}})
        ready = {"type": "Ready", "status": "True", "reason": "StandIn"}
        status = {"capacity": _CAPACITY, "allocatable": _CAPACITY, "conditions": [ready]}
        await self.client.patch(node, {"status": status}, subresource="status")


def stand_ins_for(parts: Iterable[object]) -> list[Reconciler[Any]]:
    """The node's stand-in, and those of the plugins among `parts`."""
    plugins = [part for part in parts if isinstance(part, Plugin)]
    return [NodeStandIn(), *(each for plugin in plugins for each in plugin.stand_ins())]
