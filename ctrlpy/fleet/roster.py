"""The present members. It follows what the provider publishes, and keeps a session for each."""

import contextvars
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from anyio.abc import TaskGroup

from ctrlpy.cache.signal import Signal
from ctrlpy.client.cluster import Cluster
from ctrlpy.fleet.provider import Member
from ctrlpy.fleet.session import Session, State
from ctrlpy.rest import Config, ConfigError
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_DRAIN_SECONDS = 5.0
"""What running passes get to end when the credentials change. On leaving they get none."""
_RESTART_SECONDS = 10.0


@dataclass(eq=False)
class Seat:
    """One member, for as long as it is in the fleet."""

    member: Member
    config: Config | State
    """A state says why there is none."""
    session: Session | None = None
    since: float = 0.0

    @property
    def state(self) -> State:
        if isinstance(self.config, State):
            return self.config
        return self.session.state if self.session else State("connecting")


class Roster:
    """Starts, replaces and ends sessions. `furnish` adds the controllers to each new one."""

    def __init__(self, home: Cluster, furnish: Callable[[Session], None]) -> None:
        self.seats: dict[str, Seat] = {}
        self.known = False
        """False until the provider has published for the first time."""
        self.changed = Signal()
        self.listeners: list[Callable[[str], None]] = []
        """Told the name of a member that has joined, left, or got other credentials or labels."""
        self._home = home
        self._furnish = furnish
        self._latest: dict[str, Session] = {}
        """The last session of each name that has not ended, also if its member has left."""
        self._doubled: set[str] = set()

    @property
    def sessions(self) -> list[Session]:
        return [seat.session for seat in list(self.seats.values()) if seat.session]

    def open(self, tasks: TaskGroup) -> None:
        self._tasks, self._context = tasks, contextvars.copy_context()

    def publish(self, members: Iterable[Member]) -> None:
        # A provider may call this from a pass, whose context the sessions must not inherit.
        self._context.copy().run(self._take, self._by_name(members))

    def restart_broken(self) -> None:
        for seat in self.seats.values():
            broken = seat.session and seat.session.broken
            due = time.monotonic() - seat.since > _RESTART_SECONDS
            if broken and broken.name != "invalid" and due:
                self._connect(seat)
                self._tell(seat.member.name)

    def _by_name(self, members: Iterable[Member]) -> dict[str, Member]:
        by_name: dict[str, Member] = {}
        doubled = set()
        for member in members:
            if not isinstance(member, Member):
                raise TypeError(f"publish takes Members, not {type(member).__name__}")
            if by_name.setdefault(member.name, member) is not member:
                doubled.add(member.name)
        for name in doubled - self._doubled:
            log.warning("two members have one name; using the first", cluster=name)
        self._doubled = doubled
        return by_name

    def _take(self, members: dict[str, Member]) -> None:
        for name in self.seats.keys() - members.keys():
            del self.seats[name]
            if session := self._latest.get(name):
                session.end(grace=0)
            log.info("a member left", cluster=name)
            self._tell(name)
        for name, member in members.items():
            if (seat := self.seats.get(name)) is None:
                log.info("a member joined", cluster=name)
                seat = self.seats[name] = Seat(member, _config_of(member))
                self._connect(seat)
                self._tell(name)
            else:
                self._update(seat, member)
        self.known = True
        self.changed.notify()

    def _update(self, seat: Seat, member: Member) -> None:
        old, seat.member = seat.member, member
        config = seat.config if member.config == old.config else _config_of(member)
        if config != seat.config or [*member.namespaces] != [*old.namespaces]:
            log.info("a member's configuration changed", cluster=member.name)
            seat.config = config
            self._connect(seat)
        elif member.labels == old.labels:
            return
        self._tell(member.name)

    def _connect(self, seat: Seat) -> None:
        name = seat.member.name
        if previous := self._latest.get(name):
            previous.end(grace=_DRAIN_SECONDS)
        seat.session, seat.since = None, time.monotonic()
        if isinstance(seat.config, Config):
            session = Session(name, seat.config, seat.member.namespaces, self._home)
            self._furnish(session)
            seat.session = self._latest[name] = session
            session.follows = previous
            self._tasks.start_soon(self._run, session, name=f"member {name}")

    async def _run(self, session: Session) -> None:
        await session.run()
        if self._latest[session.name] is session:
            del self._latest[session.name]

    def _tell(self, name: str) -> None:
        for listener in self.listeners:
            listener(name)
        self.changed.notify()


def _config_of(member: Member) -> Config | State:
    given = member.config
    if isinstance(given, bytes | str):
        try:
            return Config.from_kubeconfig(given)
        except ConfigError as error:
            given = error
        except Exception as error:
            # Whatever one kubeconfig does to the parser must not keep the others from joining.
            given = ConfigError(f"kubeconfig cannot be read ({type(error).__name__})")
    return (
        given if isinstance(given, Config) else State("invalid", f"member {member.name}: {given}")
    )
