"""Which replicas are alive, and how many shards each should hold."""

import contextlib
import re
import secrets
from collections.abc import Collection, Mapping

import anyio

from ctrlpy.context import LeadershipLost
from ctrlpy.manager.election import Elector, release_seconds
from ctrlpy.manager.lease import Lease, Observer, clock
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.rest import ApiError


def quota(member: str, members: Collection[str], count: int) -> int:
    """The shares differ by one at most, and add up to `count`."""
    ranked = sorted({*members, member})
    share, extra = divmod(count, len(ranked))
    return share + (ranked.index(member) < extra)


class Members:
    """Holds a Lease that shows this replica to be alive, and finds the other replicas by theirs."""

    def __init__(self, leases: Leases, layout: str, identity: str) -> None:
        self._leases = leases
        self._peer_prefix = f"{leases.member_prefix}{layout}-"
        self._pattern = re.compile(rf"{re.escape(leases.member_prefix)}\d+(-[0-9a-f]{{8}}){{2}}")
        self.name = self._peer_prefix + secrets.token_hex(4)
        self._identity = identity
        self._elector = self._new_elector()
        self._observers: dict[str, Observer] = {}

    @property
    def error(self) -> str | None:
        return self._elector.error

    async def attend(self) -> None:
        """Hold this replica's own Lease until cancelled, and then remove it."""
        try:
            while True:
                await self._elector.acquire()
                with contextlib.suppress(LeadershipLost):
                    await self._elector.keep()
                # Nobody else holds this name, so there is no expiry to wait for.
                await self._remove(self.name)
                self._elector = self._new_elector()
        finally:
            self._elector = self._new_elector()
            with anyio.move_on_after(release_seconds(self._leases.release_by), shield=True):
                await self._remove(self.name)

    async def peers(self, listed: Mapping[str, Lease], asked: float) -> list[str]:
        """The live members with our layout. The Leases of dead ones are removed."""
        duration = self._leases.timers.lease_duration
        names = [name for name in listed if self._pattern.fullmatch(name)]
        self._observers = {n: self._observers.get(n) or Observer(duration) for n in names}
        for name, observer in self._observers.items():
            observer.see(listed[name], clock())
        dead = [
            n for n, seen in self._observers.items() if seen.free_at <= asked and n != self.name
        ]
        for name in dead:
            await self._remove(name)
        return [name for name in names if name.startswith(self._peer_prefix) and name not in dead]

    def _new_elector(self) -> Elector:
        return Elector(
            self._leases.connection,
            name=self.name,
            namespace=self._leases.leader.namespace,
            identity=self._identity,
            timers=self._leases.timers,
            quiet=True,
        )

    async def _remove(self, name: str) -> None:
        # One that stays behind only expires, and another replica removes it.
        with contextlib.suppress(ApiError):
            await self._leases.delete(name)
