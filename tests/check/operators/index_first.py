"""The clean-up begins by deleting the record from which it knows what else to delete."""

from apps import App, config_map

import ctrlpy
from ctrlpy import ByAnnotations, Reconciler
from ctrlpy.api.core_v1 import ConfigMap

MARKS = ByAnnotations(owner_key="check.example.com/owner", kind_key="check.example.com/kind")
SHARED = "kube-public"


class Fixed(Reconciler[App]):
    finalizer = "check.example.com/published"

    def setup(self, builder):
        builder.owns(ConfigMap, ownership=MARKS)

    async def reconcile(self, app):
        for name, data in (("index", {"page": "front-page"}), ("front-page", app.spec.settings)):
            child = config_map(name, data, namespace=SHARED)
            await self.client.apply(child, owner=app, ownership=MARKS)

    async def finalize(self, app):
        if index := await self.client.find(ConfigMap, "index", SHARED):
            await self.remove(index, config_map(index.data["page"], {}, namespace=SHARED))

    async def remove(self, index, page):
        await self.client.delete(page)
        await self.client.delete(index)


class Buggy(Fixed):
    async def remove(self, index, page):
        await self.client.delete(index)
        await self.client.delete(page)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
