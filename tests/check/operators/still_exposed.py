"""The Service is made when it is switched on, and not removed when it is switched off."""

from apps import App, service

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import Service


class Buggy(Reconciler[App]):
    def setup(self, builder):
        builder.owns(Service)

    async def reconcile(self, app):
        if app.spec.expose:
            await self.client.apply(service(app.name, type="NodePort"), owner=app)


class Fixed(Buggy):
    async def reconcile(self, app):
        await super().reconcile(app)
        found = await self.client.find(Service, app.name, app.namespace)
        if found and not app.spec.expose:
            await self.client.delete(found)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
