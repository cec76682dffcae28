"""A reconciler of Gadgets whose methods a test gives as functions."""

import asyncio
import collections
import contextvars

from ctrlpy import Reconciler
from tests.widgets import Gadget


class Scripted(Reconciler[Gadget]):
    def __init__(self, act=None, setup=None, **members):
        self.passes = collections.Counter()
        self.seen = []
        self._act, self._setup = act, setup
        vars(self).update(members)

    def setup(self, builder):
        if self._setup:
            self._setup(builder)

    async def reconcile(self, obj):
        self.passes[obj.name] += 1
        self.seen.append(obj.model_copy(deep=True))
        return await self._act(self, obj) if self._act else None


def from_outside(coroutine):
    """Run this as another process would: its writes are not the running pass's own."""
    return asyncio.create_task(coroutine, context=contextvars.Context())


async def nothing(self, obj):
    pass


def with_members(members):
    class Slip(Reconciler[Gadget]):
        reconcile = nothing

    for name, member in members.items():
        setattr(Slip, name, member)
    return Slip()
