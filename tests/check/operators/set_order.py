"""Arguments come from a set, whose order differs between processes, so a restart rolls Pods."""

from apps import App, deployment

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.apps_v1 import Deployment


class Buggy(Reconciler[App]):
    order = list

    def setup(self, builder):
        builder.owns(Deployment)

    async def reconcile(self, app):
        args = {"--serve", "--quiet", *(f"--{k}={v}" for k, v in app.spec.settings.items())}
        await self.client.apply(deployment(app.name, args=self.order(args)), owner=app)


class Fixed(Buggy):
    order = sorted


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
