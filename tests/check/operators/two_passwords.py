"""The server's and the client's Secret get the same password only if one pass makes both."""

import secrets

from apps import App, secret

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import Secret


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(Secret)

    async def reconcile(self, app):
        server = await self.client.find(Secret, "server", app.namespace)
        password = server.data["password"].decode() if server else secrets.token_urlsafe()
        await self.client.apply(secret("server", password=password), owner=app)
        await self.client.apply(secret("client", url=f"db://app:{password}@db/shop"), owner=app)


class Buggy(Fixed):
    async def reconcile(self, app):
        password = secrets.token_urlsafe()
        url = f"db://app:{password}@db/shop"
        for wanted in (secret("server", password=password), secret("client", url=url)):
            if not await self.client.find(Secret, wanted.name, app.namespace):
                await self.client.create(wanted, owner=app)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
