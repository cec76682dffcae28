"""A Pod's generated name is known only from the status, which is written after the Pod."""

from apps import App

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import Pod


class Fixed(Reconciler[App]):
    def setup(self, builder):
        builder.owns(Pod)

    async def reconcile(self, app):
        metadata = {"generateName": f"{app.name}-", "labels": {"app": app.name}}
        spec = {"containers": [{"name": "main", "image": "shop:1"}]}
        wanted = Pod.from_dict({"metadata": metadata, "spec": spec})
        pod = await self.existing(app) or await self.client.create(wanted, owner=app)
        app.status.notes["pod"] = pod.name

    async def existing(self, app):
        pods = await self.client.list(Pod, namespace=app.namespace, labels={"app": app.name})
        return next(iter(pods), None)


class Buggy(Fixed):
    async def existing(self, app):
        name = app.status.notes.get("pod")
        return name and await self.client.find(Pod, name, app.namespace)


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
