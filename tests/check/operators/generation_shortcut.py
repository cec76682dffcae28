"""A pass is skipped if the spec has not changed, so nothing repairs a child."""

from apps import App, config_map

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        await self.client.apply(config_map(app.name, app.spec.settings), owner=app)
        app.status.notes["appliedGeneration"] = str(app.metadata.generation)


class Buggy(Fixed):
    async def reconcile(self, app):
        if app.status.notes.get("appliedGeneration") != str(app.metadata.generation):
            await super().reconcile(app)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
