"""Leader election on a `coordination.k8s.io` Lease, in which client-go candidates can take part.

Why two never lead at once: every write carries the version it was based on; a leader counts its
deadline from before it sent its last successful write; and a standby counts the longer lease
duration from after it received that write. No two machines' clocks are ever compared.

A renewal needs the answer to the one before it, so a leader lasts while each answer takes less than
half of the renew deadline. That is also how long Kubernetes' own components wait for one.
"""

import json
import math
import random
import re
import socket
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio

from ctrlpy.context import LeadershipLost
from ctrlpy.manager import lease as records
from ctrlpy.manager.hedging import hedged
from ctrlpy.manager.lease import Lease, LeaseTimers, clock
from ctrlpy.rest import AlreadyExists, Conflict, Connection, KindNotServed, NotFound
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_POLL_SECONDS = 1.0
_RELEASE_SECONDS = 10.0
_HURRIED_RELEASE_SECONDS = 3.0
_DEFAULT_TIMERS = LeaseTimers()


def release_seconds(by: float) -> float:
    """How long to wait for a Lease to be given up, when that should be over `by` the `clock`."""
    return min(_RELEASE_SECONDS, max(by - clock(), _HURRIED_RELEASE_SECONDS))


class Elector:
    """One candidate for one Lease: `acquire`, then `keep` while working, then `release`.

    `identity` defaults to the host name and a random suffix. `observer` may already have seen
    the Lease. A `quiet` one stays out of the leader metric, and logs only its failures.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        name: str,
        namespace: str,
        identity: str | None = None,
        timers: LeaseTimers = _DEFAULT_TIMERS,
        observer: records.Observer | None = None,
        quiet: bool = False,
    ) -> None:
        if len(name) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
            raise ValueError(
                f"{name!r} cannot name a Lease: use up to 253 lower-case letters, digits, "
                "'-' and '.', with a letter or digit at each end"
            )
        if len(namespace) > 63 or not re.fullmatch(_LABEL, namespace):
            raise ValueError(f"{namespace!r} is not a valid namespace for the Lease {name}")
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self.error: str | None = None
        """Why the last attempt failed, or None if the API server answered as it should."""
        self.inherited_note = ""
        """What the holder before this one left when it released the Lease."""
        self._connection = connection
        self._name = name
        self._title = f"Lease {namespace}/{name}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._timers = timers
        self._log = get_logger(__name__, lease=f"{namespace}/{name}", identity=self.identity)
        self._logged: deque[str] = deque(maxlen=16)
        self._observer = observer or records.Observer(timers.lease_duration)
        self._lease: Lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {},
        }
        # The acquire times we sent. They tell our record from that of a twin with our identity.
        self._claims: deque[str] = deque(maxlen=16)
        self._renewed_at = -math.inf
        self._renewing = anyio.Lock()
        self._overdue = False
        self._lost: str | None = "it has not been acquired"
        self._gauge = None if quiet else metrics.LEADER.labels(name)
        self._tell = self._log.debug if quiet else self._log.info

    @property
    def leading(self) -> bool:
        """Whether this candidate holds the Lease and is within its deadline."""
        return self._lost is None and clock() < self._deadline

    @property
    def record(self) -> Lease:
        """The Lease as last seen."""
        return self._lease

    def check(self) -> None:
        """Raise `LeadershipLost` unless leading. Call it just before each write."""
        if self.leading:
            return
        if self._lost is None:
            silent = self._overdue and "the API server did not answer in time"
            cause = self.error or silent or "the process was frozen, or its event loop blocked"
            self._lost = f"it was not renewed within {self._timers.renew_deadline:g} s: {cause}"
        raise LeadershipLost(f"this replica does not hold the {self._title}: {self._lost}")

    async def acquire(self) -> None:
        """Return once leading. Errors are retried for ever, and shown in `error` meanwhile."""
        announced = ""
        while True:
            started = clock()
            if await self.try_acquire():
                return
            if (holder := records.holder(self._lease)) not in ("", announced):
                announced = holder
                self._log.info("Standing by", leader=holder)
            period = self._timers.retry_period
            if self.error is None:
                period = min(period, _POLL_SECONDS)
            wake = started + period * random.uniform(0.8, 1)
            if self._observer.free_at > started:
                wake = min(wake, self._observer.free_at)
            await anyio.sleep(max(wake - clock(), period / 20))

    async def try_acquire(self) -> bool:
        """Make one attempt, and say whether this candidate now leads. See `error` for a failure."""
        try:
            await (self._renew() if self.leading else self._claim())
        except LeadershipLost:
            return False
        except Exception as error:
            self._note(error)
        else:
            self.error = None
            self._logged.clear()
        return self.leading

    async def keep(self) -> None:
        """Renew until cancelled. Raises `LeadershipLost` at the deadline, or on seeing a rival."""
        period = self._timers.retry_period
        wake = self._renewed_at + period
        while True:
            self.check()
            await anyio.sleep(max(min(wake, self._deadline) - clock(), 0))
            started = clock()
            try:
                await self._renew()
            except LeadershipLost:
                raise
            except Exception as error:
                self._note(error)
                wake = started + period * random.uniform(0.2, 0.3)
            else:
                wake = started + period

    async def annotate(self, name: str, value: str) -> None:
        """Set an annotation of the Lease, or remove it if `value` is empty.

        It is sent with a renewal. On a slow server, a write of its own would always conflict
        with one.
        """
        await self._renew({name: value})

    async def release(self, *, by: float = math.inf, note: str = "") -> None:
        """Stop leading, and free the Lease if it is still ours. Call it once all work has ended.

        A failure is only logged, since the Lease then expires by itself. See `release_seconds`
        for `by`. `note` is for the next holder.
        """
        self._lost = self._lost or "it was released"
        if not self._claims:
            return
        seconds = release_seconds(min(by, self._renewed_at + self._timers.lease_duration))
        failure = f"no answer within {seconds:.1f} s"
        with anyio.move_on_after(seconds, shield=True):
            for _ in range(3):  # A cancelled renewal may still land, or the connection be dead.
                try:
                    lease = await hedged(
                        self._read,
                        after=_HURRIED_RELEASE_SECONDS / 2,
                        when_overdue=self._connection.drop_idle,
                    )
                    if lease is not None and self._is_ours(lease):
                        await self._request("PUT", records.released(lease, note))
                        self._tell("Released the Lease")
                except Exception as error:
                    failure = str(error) or type(error).__name__
                else:
                    self._claims.clear()
                    return
        self._log.warning("Could not release the Lease, so it has to expire", error=failure)

    @property
    def _deadline(self) -> float:
        return self._renewed_at + self._timers.renew_deadline

    def _is_ours(self, lease: Lease) -> bool:
        ours = records.holder(lease) == self.identity
        return ours and lease["spec"].get("acquireTime") in self._claims

    async def _claim(self) -> None:
        lease = await self._read()
        if lease is not None and self._is_ours(lease):
            wanted = records.renewed(lease, self._timers)
        elif clock() >= self._observer.free_at:
            self._claims.append(at := records.micro_time())
            self.inherited_note = records.note_of(lease) if lease else ""
            base = lease or records.recreated(self._lease)
            wanted = records.claimed(base, self.identity, at, self._timers)
        else:
            self._claims.clear()
            return
        sent = clock()
        with suppress(Conflict, AlreadyExists):  # Another candidate was quicker.
            await self._request("POST" if lease is None else "PUT", wanted)
            self._renewed_at, self._lost = sent, None
            reference = weakref.ref(self)
            if self._gauge:
                self._gauge.set_function(lambda: bool((live := reference()) and live.leading))
            self._tell("Acquired the Lease")

    async def _renew(self, annotations: Mapping[str, str] | None = None) -> None:
        timers = self._timers
        async with self._renewing:
            while True:
                self.check()
                with anyio.move_on_after(self._deadline - clock()):
                    return await hedged(
                        lambda: self._renew_once(annotations or {}),
                        # Short enough that two more attempts start before the deadline.
                        after=0.4 * (timers.renew_deadline - timers.retry_period),
                        when_overdue=self._note_overdue,
                    )

    async def _renew_once(self, annotations: Mapping[str, str]) -> None:
        async def write(method: str, lease: Lease) -> None:
            wanted = records.annotated(records.renewed(lease, self._timers), annotations)
            await self._request(method, wanted, self.check, timeout=self._timers.renew_deadline)

        sent = clock()
        try:
            await write("PUT", self._lease)
        except KindNotServed:
            raise
        except (Conflict, NotFound):
            # A renewal landed unanswered, or somebody edited, deleted or took the Lease.
            lease = await self._read()
            if lease is not None and not self._is_ours(lease):
                rival = records.holder(lease)
                self._lost = f"{rival} has taken it" if rival else "somebody cleared its holder"
                self.check()
            sent = clock()
            await write("POST" if lease is None else "PUT", lease or records.recreated(self._lease))
        self.check()  # An answer after the deadline revives nothing.
        self._renewed_at, self.error, self._overdue = sent, None, False
        self._logged.clear()

    async def _read(self) -> Lease | None:
        try:
            return await self._request("GET")
        except KindNotServed:
            raise  # It says nothing about this Lease, which somebody may well hold.
        except NotFound:
            self._observer.see(None, clock())
            return None

    async def _request(
        self,
        method: str,
        lease: Lease | None = None,
        before_send: Callable[[], None] | None = None,
        *,
        timeout: float | None = None,
    ) -> Lease:
        verb = {"GET": "get", "PUT": "update", "POST": "create"}[method]
        response = await self._connection.request(
            method,
            self._collection if method == "POST" else f"{self._collection}/{self._name}",
            action=f"{verb} {self._title}",
            body=None if lease is None else json.dumps(lease).encode(),
            lane="lease",
            before_send=before_send,
            timeout=timeout or records.request_timeout(self._timers),
        )
        answer: Lease = {"spec": {}} | json.loads(response.body)
        self._observer.see(answer, clock())
        self._lease = answer
        return answer

    def _note_overdue(self) -> None:
        self._overdue = True
        self._connection.drop_idle()

    def _note(self, error: Exception) -> None:
        self.error = str(error) or type(error).__name__
        if self.error not in self._logged:
            self._logged.append(self.error)
            self._log.warning("Leader election failed and keeps trying", error=self.error)
