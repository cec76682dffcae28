"""Faults, in an order that the seed fixes."""

import random
from collections import Counter
from collections.abc import Sequence

import anyio

from benchmarks.soak.deployment import Deployment
from benchmarks.soak.servers import ApiServers
from ctrlpy.sandbox import Sandbox

_DECK = [
    *("reset", "reset", "stall", "kill leader", "kill any", "restart server"),
    *("lose answers", "expire watches", "lag events"),
]
"""Dealt whole and then shuffled again, so that a run of a minute or two meets every fault."""
_SHARDED_DECK = [*_DECK, "freeze", "freeze", "leave and join", "leave and join"]
_FROZEN_SECONDS = 20.0
"""Past the 15 s of a Lease."""
_ABSENT_SECONDS = 8.0


class Chaos:
    def __init__(
        self,
        sandbox: Sandbox,
        servers: ApiServers | None,
        deployments: Sequence[Deployment],
        *,
        seed: int,
    ) -> None:
        """`servers` are those that have replaced the sandbox's own, if any."""
        self._servers = servers
        self.faults: Counter[str] = Counter()
        self._sandbox = sandbox
        self._dice = random.Random(seed)
        self._proxies = [replica.proxy for each in deployments for replica in each.replicas]
        self._killable = [each.replicas for each in deployments if each.layout.killable]
        self._sharded = [r for each in deployments if each.layout.shards for r in each.replicas]

    async def run(self) -> None:
        """Until cancelled, which leaves the API server running."""
        deck = _SHARDED_DECK if self._sharded else _DECK
        if self._servers:
            deck = [*deck, "lag server"]
        while True:
            for fault in self._dice.sample(deck, len(deck)):
                await anyio.sleep(self._dice.uniform(4, 12))
                self.faults[fault] += 1
                await self._strike(fault, self._dice.random())

    async def _strike(self, fault: str, roll: float) -> None:
        if self._servers and fault == "restart server":
            await self._servers.restart_in_turn(kill=roll < 0.5)
        elif self._servers and fault == "lag server":
            await self._servers.lag_far_behind()
        elif fault == "restart server":
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._sandbox.stop_api_server)
                await anyio.sleep(roll * 8)
                await anyio.to_thread.run_sync(self._sandbox.start_api_server)
        elif fault.startswith("kill"):
            for replicas in self._killable:
                leaders = [each for each in replicas if each.leading and fault == "kill leader"]
                victims = leaders or replicas
                victims[int(roll * len(victims))].kill()
        elif fault in ("freeze", "leave and join"):
            present = [each for each in self._sharded if each.present] or self._sharded
            victim = present[int(roll * len(present))]
            if fault == "freeze":
                victim.freeze(_FROZEN_SECONDS)
            else:
                victim.leave(_ABSENT_SECONDS)
        else:
            self._disturb_networks(fault)

    def _disturb_networks(self, fault: str) -> None:
        # Each of these runs out by itself: a stalled connection stays so until it is given up.
        for proxy in self._proxies:
            if fault == "reset":
                proxy.reset()
            elif fault == "stall":
                proxy.stall()
            elif fault == "lose answers":
                for method in ("POST", "PATCH", "DELETE"):
                    proxy.drop_responses(method=method, count=2)
            elif fault == "expire watches":
                proxy.expire_watches(count=3)
            else:
                proxy.delay_events(2, count=3)
