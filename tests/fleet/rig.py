"""Members that share the sandbox: each has a proxy and a namespace of its own."""

import asyncio
import socket
from dataclasses import dataclass, replace

import aiohttp
from click.testing import CliRunner
from prometheus_client import REGISTRY

from ctrlpy import LeaseTimers, Timers
from ctrlpy.api.core_v1 import Event
from ctrlpy.cli import commands
from ctrlpy.fleet import Member, MemberProvider
from ctrlpy.testing import FaultProxy, eventually

QUICK = Timers(retry=0.01)
IMPATIENT = Timers(retry=0.01, read_silence=3)
PATIENT = Timers(retry=0.01, read_silence=300, silence=300, connect=300, watch_grace=300)
ELECTED = {
    "leader_elect": True,
    "lease_timers": LeaseTimers(lease_duration=200, renew_deadline=150, retry_period=0.2),
}
SERVING = {"debug_bind_address": "127.0.0.1:0", "health_probe_bind_address": "127.0.0.1:0"}


@dataclass
class Site:
    name: str
    namespace: str
    proxy: FaultProxy

    def member(self, **changes):
        config = self.proxy.kubeconfig.read_bytes()
        return replace(Member(self.name, config, namespaces=[self.namespace]), **changes)


class Given(MemberProvider):
    def __init__(self, *members):
        self.members, self.publishers = members, []

    async def run(self, client, publish):
        self.publishers.append(publish)
        publish(self.members)

    def set(self, *members):
        self.members = members
        for publish in self.publishers:
            publish(members)


def closed_port_kubeconfig():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    return f"""
current-context: a
contexts: [{{name: a, context: {{cluster: a}}}}]
clusters: [{{name: a, cluster: {{server: "https://127.0.0.1:{port}"}}}}]
"""


def is_in(name, state):
    return REGISTRY.get_sample_value("ctrlpy_member_state", {"cluster": name, "state": state})


async def reaches(name, state):
    await eventually(lambda: is_in(name, state))


async def events(client, namespace, reason):
    found = await client.list(Event, namespace=namespace)
    return [event.message for event in found if event.reason == reason]


async def fetch(operator, endpoint, path):
    url = f"http://{operator.manager.addresses[endpoint]}{path}"
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return response.status, await response.text()


async def ask(operator, *args):
    args = [*args, f"--address={operator.manager.addresses['debug']}"]
    result = await asyncio.to_thread(CliRunner().invoke, commands.main, args)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())
