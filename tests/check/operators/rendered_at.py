"""A child holds the time at which it was rendered, so every poll writes it again."""

from datetime import UTC, datetime

from apps import App, config_map

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        await self.client.apply(config_map(app.name, app.spec.settings), owner=app)
        return ctrlpy.Result(requeue_after=0.2)


class Buggy(Fixed):
    async def reconcile(self, app):
        data = app.spec.settings | {"renderedAt": datetime.now(UTC).isoformat()}
        await self.client.apply(config_map(app.name, data), owner=app)
        return ctrlpy.Result(requeue_after=0.2)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
