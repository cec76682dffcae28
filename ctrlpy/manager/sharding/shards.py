"""Takes this replica's share of the shards, and gives up what is more than that."""

import random
import time
from collections.abc import Awaitable, Callable, Sequence

import anyio
from anyio.abc import TaskGroup

from ctrlpy.cache import marks
from ctrlpy.cache.cache import Cache
from ctrlpy.context import LeadershipLost
from ctrlpy.controller.shards import HeldShard, HeldShards
from ctrlpy.controller.work import Work
from ctrlpy.manager import handover
from ctrlpy.manager.election import Elector
from ctrlpy.manager.lease import Lease, Observer, clock
from ctrlpy.manager.sharding import layout
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.manager.sharding.members import Members, quota
from ctrlpy.rest import ApiError
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

MOST_SHARDS = 256


class Shards:
    """Acquires and releases shards' Leases until this replica holds its fair share."""

    def __init__(
        self,
        leases: Leases,
        count: int,
        identity: str,
        cache: Cache,
        controllers: Sequence[Work],
        flush_events: Callable[[], Awaitable[None]],
    ) -> None:
        self.share = HeldShards(count)
        self.layout = layout.name_of(count, (controller.name for controller in controllers))
        self.balanced = False
        """Whether this replica works on exactly its share."""
        self._error: str | None = None
        self._leases = leases
        self._identity = identity
        self._cache = cache
        self._controllers = controllers
        self._flush_events = flush_events
        self._flushing = anyio.Lock()
        self._announced = self.layout
        self._members = Members(leases, self.layout, identity)
        self._observers = [Observer(leases.timers.lease_duration) for _ in range(count)]
        self._held: dict[int, anyio.Event] = {}
        """Each shard whose Lease is ours, with the event that makes its task give it up."""
        self._started: set[int] = set()
        """Those for which the cache has caught up with their earlier holders."""
        self._leader: Lease = {}
        """The leader's Lease as last seen with our layout in force."""
        self._attending: anyio.CancelScope | None = None
        """Set while the others are to leave a share to this replica."""
        self._leaving = anyio.Event()
        for controller in controllers:
            controller.intake.shards = self.share
        metrics.SHARDS_HELD.set_function(self.share.held.__len__)

    @property
    def error(self) -> str | None:
        return self._error or self._members.error

    async def run(self) -> None:
        """After `leave`, returns once the running passes have ended and the Leases are free."""
        period = min(self._leases.timers.retry_period, 1.0)
        succeeded_at = clock()
        async with anyio.create_task_group() as tasks:
            while not self._leaving.is_set():
                try:
                    await self._rebalance(tasks)
                    self._error, succeeded_at = None, clock()
                except ApiError as error:
                    if self._error is None:
                        log.warning("cannot share out the shards", error=error)
                    self._error = str(error)
                    if clock() - succeeded_at > self._leases.timers.lease_duration:
                        self._resign()
                with anyio.move_on_after(period * random.uniform(0.8, 1)):
                    await self._leaving.wait()
            self._give_up(list(self._held))

    def leave(self) -> None:
        self._leaving.set()
        self._resign()

    def _resign(self) -> None:
        if self._attending:
            self._attending.cancel()

    async def _attend(self, scope: anyio.CancelScope) -> None:
        with scope:
            await self._members.attend()
        self._attending = None

    def _fit(self, *, alone: bool) -> bool:
        """A replica that cannot fill its cache must take no work away from those that can."""
        unsynced = [watch for watch in self._cache.watches if not (watch.synced or watch.absent)]
        return not unsynced or (alone and any(watch.error for watch in unsynced))

    def _in_force(self, announced: str) -> bool:
        if announced not in (self._announced, self.layout):
            log.info("another layout of shards is in force", ours=self.layout, theirs=announced)
        self._announced = announced
        return announced == self.layout

    async def _rebalance(self, tasks: TaskGroup) -> None:
        count, asked = self.share.count, clock()
        listed = await self._leases.all()
        for shard, observer in enumerate(self._observers):
            observer.see(listed.get(self._leases.shard_name(count, shard)), clock())
        peers = await self._members.peers(listed, asked)
        if not (self._attending or self._leaving.is_set()) and self._fit(alone=not peers):
            self._attending = anyio.CancelScope()
            tasks.start_soon(self._attend, self._attending)
        if in_force := self._in_force(layout.announced(listed.get(self._leases.leader.name))):
            self._leader = listed[self._leases.leader.name]
        sharing = in_force and self._attending is not None
        wanted, held = quota(self._members.name, peers, count) * sharing, self.share.held
        # No pass starts in a shard that is being drained, so those with slow passes stay.
        self._give_up(sorted(held, key=lambda shard: held[shard].busy_since)[wanted:])
        await self._take(tasks, wanted - len(held))
        self.balanced = sharing and len(held) == wanted

    async def _take(self, tasks: TaskGroup, number: int) -> None:
        count, now = self.share.count, clock()
        free = [
            s for s in range(count) if s not in self._held and self._observers[s].free_at <= now
        ]
        taken: dict[int, HeldShard] = {}
        notes = []
        # In random order, or replicas that start together would all try for the same ones.
        for shard in random.sample(free, min(len(free), number)):
            if self._leaving.is_set():
                return
            elector = self._elector(shard)
            if await elector.try_acquire():
                taken[shard], self._held[shard] = HeldShard(elector.check), anyio.Event()
                notes.append(elector.inherited_note)
                tasks.start_soon(self._hold, shard, elector, taken[shard])
            elif elector.error:
                self._give_up(list(taken))
                # The claim may have landed with its answer lost.
                await elector.release(by=self._leases.release_by)
                raise ApiError(elector.error)
        if taken:
            await self._start(taken, notes)

    async def _start(self, taken: dict[int, HeldShard], notes: Sequence[str]) -> None:
        stops = {shard: self._held.get(shard) for shard in taken}
        confirmed = False
        try:
            leader = await self._leases.find(self._leases.leader.name)
            confirmed = layout.announced(leader) == self.layout
        finally:
            if not confirmed:
                self._give_up(list(taken))
        if leader and confirmed:
            # The first passes must see the last writes of the shards' earlier holders.
            await marks.catch_up(
                self._cache, [handover.marks_in(note, self.layout, leader) for note in notes]
            )
        ours = {s: taken[s] for s, stop in stops.items() if stop and not stop.is_set()}
        if not ours or self._leaving.is_set():
            return
        self._started |= ours.keys()
        self.share.held.update(ours)
        log.info("took shards", shards=sorted(ours), holding=len(self.share.held))
        for controller in self._controllers:
            await controller.intake.take_over(ours)

    async def _hold(self, shard: int, elector: Elector, held: HeldShard) -> None:
        stop, note = self._held[shard], ""
        try:
            async with anyio.create_task_group() as renewing:
                renewing.start_soon(elector.keep)
                await stop.wait()
                await held.drain()
                # The guard would refuse the last passes' Events once the Lease is released.
                async with self._flushing:
                    await self._flush_events()
                if shard in self._started:
                    note = await handover.note_for_successor(self._cache, self.layout, self._leader)
                renewing.cancel_scope.cancel()
            log.info("gave up a shard", shard=shard)
        except* LeadershipLost as lost:
            log.warning("lost a shard", shard=shard, error=lost.exceptions[0])
        finally:
            self._give_up([shard])
            held.abort()
            # A pass that was cut short may have a write under way, so its Lease has to run out.
            if time.monotonic() - held.interrupted_at > self._leases.timers.lease_duration:
                await elector.release(by=self._leases.release_by, note=note)
            for controller in self._controllers:
                controller.forget_foreign()
            self._started.discard(shard)
            del self._held[shard]

    def _give_up(self, shards: Sequence[int]) -> None:
        for shard in shards:
            self.share.held.pop(shard, None)
            if stop := self._held.get(shard):
                stop.set()

    def _elector(self, shard: int) -> Elector:
        """A new one each time that a shard is taken, so that earlier passes stay locked out."""
        return Elector(
            self._leases.connection,
            name=self._leases.shard_name(self.share.count, shard),
            namespace=self._leases.leader.namespace,
            identity=self._identity,
            timers=self._leases.timers,
            observer=self._observers[shard],
            quiet=True,
        )
