"""A dry run stores nothing, by whichever way a pass writes, and shows only real changes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes_asyncio.client import CoreV1Api

from ctrlpy import Client, Config
from ctrlpy.api.core_v1 import ConfigMap, Secret
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named


@pytest.fixture
async def plan_of(client, namespace, operate):
    async def run(act):
        await install(client, Gadget)
        await client.create(named(Gadget, "g", namespace))
        operator = await operate(Scripted(act), dry_run=True)
        await operator.settle(quiet=0.05)
        assert not any(state.failing for state in operator.manager.report())
        return [(each.action, each.key.name) for each in operator.manager.plan()]

    return run


async def test_a_client_in_a_thread_is_dry_too(sandbox, client, namespace, plan_of):
    async def create(name):
        async with Client.connect(Config.load(kubeconfig=sandbox.kubeconfig)) as fresh:
            await fresh.create(named(ConfigMap, name, namespace))

    async def act(*_):
        with ThreadPoolExecutor() as own:
            for name, executor in (("default", None), ("own", own)):
                await asyncio.get_running_loop().run_in_executor(
                    executor, asyncio.run, create(name)
                )

    assert await plan_of(act) == [("create", "default"), ("create", "own")]
    await create("beside")
    assert [each.name for each in await client.list(ConfigMap, namespace=namespace)] == ["beside"]


async def test_an_api_client_from_before_refuses_to_write(client, namespace, plan_of):
    async def act(*_):
        async with client.api_client() as late:
            for api in (early, late):
                with pytest.raises(RuntimeError, match="dry run"):
                    await CoreV1Api(api).create_namespaced_config_map(
                        namespace, {"metadata": {"name": "c"}}
                    )

    async with client.api_client() as early:
        assert await plan_of(act) == []
    assert await client.list(ConfigMap, namespace=namespace) == []


async def test_adopting_what_agrees_shows_no_change(client, namespace, plan_of):
    children = [
        named(ConfigMap, "config", namespace, data={"a": "b"}),
        named(Secret, "secret", namespace, labels={"a": "b"}, data={"a": b"b"}),
    ]

    async def act(self, _):
        for child in children:
            await self.client.apply(child, adopt=True)

    for child in children:
        await client.create(child)
    assert await plan_of(act) == []
