"""The clean-up fails if a child is gone already, so after a crash it never ends."""

from apps import App, config_map

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    finalizer = "check.example.com/settings"

    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        await self.client.apply(config_map(app.name, app.spec.settings), owner=app)

    async def finalize(self, app):
        await self.client.delete(config_map(app.name, {}, namespace=app.namespace))


class Buggy(Fixed):
    async def finalize(self, app):
        await self.client.delete(await self.client.get(ConfigMap, app.name, app.namespace))


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
