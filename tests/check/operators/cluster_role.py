"""A cluster-scoped child cannot have an owner reference, and no finalizer removes it."""

from apps import App

import ctrlpy
from ctrlpy import ByAnnotations, ObjectMeta, Reconciler
from ctrlpy.api.rbac_v1 import ClusterRole

MARKS = ByAnnotations(owner_key="check.example.com/owner", kind_key="check.example.com/kind")


def role_of(app):
    return ClusterRole(metadata=ObjectMeta(name=f"{app.namespace}-{app.name}"))


class Buggy(Reconciler[App]):
    def setup(self, builder):
        builder.owns(ClusterRole, ownership=MARKS)

    async def reconcile(self, app):
        await self.client.apply(role_of(app), owner=app, ownership=MARKS)


class Fixed(Buggy):
    finalizer = "check.example.com/role"

    async def finalize(self, app):
        await self.client.delete(role_of(app))


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
