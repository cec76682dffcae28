"""A setting that users may leave out is taken for granted."""

from apps import App, config_map

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        await self.client.apply(config_map(app.name, {"size": self.size(app)}), owner=app)

    def size(self, app):
        return app.spec.settings.get("size", "small")


class Buggy(Fixed):
    def size(self, app):
        return app.spec.settings["size"]


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
