"""The password lives in a module global, so a restart replaces it."""

import secrets

from apps import App, secret

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import Secret

PASSWORD = "pw-" + secrets.token_hex(12)


class Buggy(Reconciler[App]):
    def setup(self, builder):
        builder.owns(Secret)

    async def reconcile(self, app):
        await self.client.apply(secret(app.name, password=PASSWORD), owner=app)


class Fixed(Buggy):
    async def reconcile(self, app):
        if not await self.client.find(Secret, app.name, app.namespace):
            await super().reconcile(app)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
