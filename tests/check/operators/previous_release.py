"""Only the release just before the present one is removed, as if none could be skipped."""

from apps import App, config_map

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        name, labels = f"{app.name}-{app.spec.release}", {"app": app.name}
        await self.client.apply(config_map(name, app.spec.settings, labels=labels), owner=app)
        for each in await self.client.list(ConfigMap, namespace=app.namespace, labels=labels):
            if self.is_outdated(app, int(each.name.rpartition("-")[2])):
                await self.client.delete(each)

    def is_outdated(self, app, release):
        return release != app.spec.release


class Buggy(Fixed):
    def is_outdated(self, app, release):
        return release == app.spec.release - 1


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
