"""The ref manager: a pool adopts the Pods that carry its label, and releases those that lose it.

Take the label off a Pod to keep it for debugging, and the pool starts another. A new image
replaces all the Pods that the pool has made, at once.
"""

from typing import Annotated

from pydantic import Field

import ctrlpy
from ctrlpy import Builder, Model, ObjectMeta, Reconciler, RefManager, Request, Resource, conditions
from ctrlpy.api.core_v1 import Container, Pod, PodSpec

POOL = "example.com/pool"
IMAGE = "example.com/image"  # What was asked for, since a webhook may rewrite a Pod's own image.


class WorkerPoolSpec(Model):
    image: str
    size: Annotated[int, Field(ge=0)] = 1


class WorkerPoolStatus(Model):
    ready: int = 0


class WorkerPool(Resource, group="example.com", version="v1"):
    spec: WorkerPoolSpec
    status: WorkerPoolStatus = WorkerPoolStatus()


def pool_named_by(pod: Pod) -> list[Request]:
    name = pod.metadata.labels.get(POOL)
    return [Request(name, pod.namespace)] if name else []


class WorkerPoolReconciler(Reconciler[WorkerPool]):
    def setup(self, builder: Builder) -> None:
        builder.owns(Pod)
        builder.watches(Pod, pool_named_by)  # `owns` is silent about orphans.

    async def reconcile(self, pool: WorkerPool) -> None:
        labels = {POOL: pool.name}
        claimed = await RefManager(self.client, pool, selector=labels).claim(Pod)
        image, pods = pool.spec.image, []
        for pod in (each for each in claimed if not each.deleting):
            if pod.metadata.annotations.get(IMAGE, image) == image:
                pods.append(pod)
            else:
                await self.client.delete(pod)
        pods.sort(key=lambda pod: not conditions.is_true(pod, "Ready"))
        kept, surplus = pods[: pool.spec.size], pods[pool.spec.size :]
        for pod in surplus:
            await self.client.delete(pod)
        for _ in range(pool.spec.size - len(kept)):
            worker = Pod(
                metadata=ObjectMeta(generate_name=f"{pool.name}-", labels=labels),
                spec=PodSpec(containers=[Container(name="worker", image=image)]),
            )
            worker.metadata.annotations[IMAGE] = image
            await self.client.create(worker, owner=pool)
        pool.status.ready = sum(conditions.is_true(pod, "Ready") for pod in kept)


if __name__ == "__main__":
    ctrlpy.main(WorkerPoolReconciler())
