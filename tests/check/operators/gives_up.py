"""A write that fails is taken not to have landed, and the release is given up for good."""

from apps import App, config_map

import ctrlpy
from ctrlpy import ApiError, Reconciler, conditions
from ctrlpy.api.core_v1 import ConfigMap


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, app):
        await self.client.apply(config_map(app.name, app.spec.settings), owner=app)
        conditions.mark_true(app, "Ready", reason="Released")


class Buggy(Fixed):
    async def reconcile(self, app):
        if app.status.notes.get("failed") == str(app.spec.release):
            return
        try:
            await super().reconcile(app)
        except ApiError:
            app.status.notes["failed"] = str(app.spec.release)
            conditions.mark_false(app, "Ready", reason="ReleaseFailed")


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
