"""One child's existence is taken as proof that the next was made too."""

import secrets

from apps import App, secret, service

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import Secret, Service


class Buggy(Reconciler[App]):
    def setup(self, builder):
        builder.owns(Secret)
        builder.owns(Service)

    async def reconcile(self, app):
        if not await self.client.find(Secret, app.name, app.namespace):
            await self.client.create(secret(app.name, password=secrets.token_hex()), owner=app)
            await self.client.apply(service(app.name), owner=app)


class Fixed(Buggy):
    async def reconcile(self, app):
        if not await self.client.find(Secret, app.name, app.namespace):
            await self.client.create(secret(app.name, password=secrets.token_hex()), owner=app)
        await self.client.apply(service(app.name), owner=app)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
