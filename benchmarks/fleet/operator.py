"""The operator under test. It answers a ConfigMap's `ask` with the same `answer`.

Each line of standard input is a JSON list of members. It prints a line once it has reconciled as
many objects as the line says.
"""

import asyncio
import json
import sys
from collections.abc import Callable, Iterable

import ctrlpy
from ctrlpy import Builder, Client, Reconciler
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.fleet import Member, MemberProvider, Members

HOME = "hub"

reconciled: set[str] = set()


class FromInput(MemberProvider):
    async def run(self, client: Client, publish: Callable[[Iterable[Member]], None]) -> None:
        lines = asyncio.StreamReader(limit=1 << 24)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), sys.stdin
        )
        async for line in lines:
            kubeconfigs, objects = json.loads(line)
            publish(Member(name, text, namespaces=[name]) for name, text in kubeconfigs.items())
            while len(reconciled) < objects:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            print("settled", flush=True)


class InEachMember(Reconciler[ConfigMap]):
    async def reconcile(self, config: ConfigMap) -> None:
        reconciled.add(config.metadata.uid)
        config.data["answer"] = config.data["ask"]


class Hub(Reconciler[ConfigMap]):
    """The object `MEMBER.NAME` at home is answered in the ConfigMap `NAME` of that member."""

    def setup(self, builder: Builder) -> None:
        builder.reconciles(ConfigMap, namespace=HOME)
        self.members = Members(self, builder)
        self.members.caches(ConfigMap)

    async def reconcile(self, config: ConfigMap) -> None:
        member, name = config.name.split(".")
        client = self.members.client(member)
        there = await client.get(ConfigMap, name, member)
        if there.data["answer"] != config.data["ask"]:
            await client.patch(there, {"data": {"answer": config.data["ask"]}})
        reconciled.add(config.metadata.uid)


if __name__ == "__main__":
    ctrlpy.main(
        Hub() if sys.argv[1] == "hub" else InEachMember(), args=sys.argv[2:], members=FromInput()
    )
