"""A replica that stops loses no review, wherever the real API server is in sending it."""

import asyncio
import socket

import pytest

from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually
from ctrlpy.webhook import MutatingWebhook, WebhookOptions
from ctrlpy.webhook.server import Server
from tests.widgets import named


class Stamp(MutatingWebhook[ConfigMap]):
    def __init__(self):
        self.asked, self.may_answer = 0, asyncio.Event()
        self.may_answer.set()

    async def mutate(self, obj, request):
        self.asked += 1
        await self.may_answer.wait()
        obj.metadata.annotations["example.com/stamp"] = "yes"


class Wire:
    """Lies between the API server and the webhook, and can keep a review from arriving."""

    def __init__(self, port):
        self.port, self.open = port, set()
        self.stalled, self.on_its_way = set(), asyncio.Event()

    async def carry(self, caller, to_caller):
        webhook, to_webhook = await asyncio.open_connection("127.0.0.1", self.port)
        self.open.add(caller)
        await asyncio.gather(self._copy(caller, to_webhook), self._copy(webhook, to_caller))
        self.open.discard(caller)

    async def _copy(self, reader, writer):
        try:
            while data := await reader.read(65536):
                if reader in self.stalled:
                    self.on_its_way.set()
                else:
                    writer.write(data)
        except ConnectionError:
            pass
        finally:
            writer.close()


@pytest.fixture
async def connected(operate, client, namespace, monkeypatch):
    """The server, its webhook, and a wire on which the API server has an idle connection."""
    servers, serving, hook = [], Server.serving, Stamp()
    monkeypatch.setattr(Server, "serving", lambda *args: servers.append(args[0]) or serving(*args))
    with socket.create_server(("127.0.0.1", 0)) as free:
        wire = Wire(free.getsockname()[1])
    listener = await asyncio.start_server(wire.carry, "127.0.0.1", 0)
    url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    await operate(hook, webhooks=WebhookOptions(url=url, host="127.0.0.1", port=wire.port))
    await client.create(named(ConfigMap, "first", namespace))
    assert wire.open
    yield servers[0], hook, wire
    listener.close()


async def test_a_review_that_is_on_its_way_is_sent_again(connected, client, namespace):
    server, _, wire = connected
    wire.stalled |= wire.open
    creating = asyncio.create_task(client.create(named(ConfigMap, "a", namespace)))
    await wire.on_its_way.wait()
    await server.send_callers_away()
    assert (await creating).metadata.annotations == {"example.com/stamp": "yes"}


async def test_a_review_under_way_is_answered_once_and_ends_its_connection(
    connected, client, namespace
):
    server, hook, wire = connected
    hook.may_answer.clear()
    hook.asked = 0
    creating = asyncio.create_task(client.create(named(ConfigMap, "a", namespace)))
    await eventually(lambda: hook.asked)
    parting = asyncio.create_task(server.send_callers_away())
    await asyncio.sleep(0)
    hook.may_answer.set()
    assert (await creating).metadata.annotations == {"example.com/stamp": "yes"}
    await parting
    await eventually(lambda: not wire.open)
    assert hook.asked == 1


async def test_the_api_server_drops_an_idle_connection_itself(connected):
    server, _, wire = connected
    await server.send_callers_away()
    await eventually(lambda: not wire.open)
