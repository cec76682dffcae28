import asyncio
import functools
from unittest import mock

import pytest

from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually, eventually_gone
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, named

NEVER_AWAITED = functools.partial(pytest.warns, RuntimeWarning, match="never awaited")


async def test_a_forgotten_await_fails_the_pass_and_keeps_the_finalizer(client, namespace, operate):
    class Forgetful(Reconciler[Gadget]):
        finalizer = "a.io/b"

        async def finalize(self, gadget):
            self.client.delete(named(ConfigMap, "c", namespace))

    operator = await operate(Forgetful(), manual=True)
    gadget = await client.create(named(Gadget, "g", namespace, finalizers=["a.io/b"]))
    await client.delete(gadget)
    with NEVER_AWAITED(), pytest.raises(TypeError, match=r"delete\(...\) did nothing: put `await`"):
        await operator.reconcile(gadget)
    with pytest.raises(AssertionError, match=r"is held by \['a.io/b'\]"):
        await eventually_gone(client, gadget, timeout=0.3)


async def test_a_call_that_is_handed_to_a_task_is_not_forgotten(client, namespace, operate):
    async def later(call):
        await go.wait()
        return await call

    async def act(self, gadget):
        self.task = asyncio.create_task(later(self.client.create(named(ConfigMap, "c", namespace))))

    go = asyncio.Event()
    operator = await operate(reconciler := Scripted(act), manual=True)
    await operator.reconcile(await client.create(named(Gadget, "g", namespace)))
    go.set()
    assert (await reconciler.task).name == "c"


async def test_a_checked_method_is_still_mocked_as_an_async_one(client):
    with mock.patch.object(client, "create") as create:
        assert isinstance(create, mock.AsyncMock)


async def test_a_check_that_forgets_await_does_not_pass(client, namespace):
    with NEVER_AWAITED(), pytest.raises(TypeError, match=r"find\(...\) did nothing"):
        await eventually(lambda: client.find(ConfigMap, "absent", namespace) is not None)
