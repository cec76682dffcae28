"""Settings are merged into the child, so one that is removed stays."""

from apps import App, config_map

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        await self.client.apply(config_map(app.name, app.spec.settings), owner=app)


class Buggy(Fixed):
    async def reconcile(self, app):
        if config := await self.client.find(ConfigMap, app.name, app.namespace):
            await self.client.patch(config, {"data": app.spec.settings})
        else:
            await super().reconcile(app)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
