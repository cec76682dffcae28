"""The operator as the checker holds it: a process that it starts, asks and kills."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from ctrlpy.check.errors import CheckError
from ctrlpy.check.forks import ForkServer
from ctrlpy.check.messages import Arm, Ask, Fault, Launch, Refused, Role, Started, Status, Write

_MOST_EXITS = 3
_LINES_OF_LOG = 6


class Exited(Exception):
    """The operator ends by itself, again and again. The text is the end of its output."""


class OperatorProcess:
    """Like a kubelet, it starts an operator again that has ended."""

    def __init__(
        self,
        servers: Sequence[ForkServer],
        launch: Launch,
        timeout: float,
        on_write: Callable[[Write], None] = lambda _: None,
        first_server: int = 0,
    ) -> None:
        self._servers, self._launch, self._on_write = servers, launch, on_write
        self._timeout = timeout
        self._turn = first_server
        self._fork: tuple[ForkServer, int, Connection] | None = None
        self._answers: asyncio.Queue[object] = asyncio.Queue()
        self._role: Role | None = None
        self._fault: Fault | None = None
        self._ended = self._crashed = False
        self._exits = self._unanswered = 0
        self.started: Started | None = None

    async def start(self, role: Role = "operator") -> None:
        """Kill the process, if there is one, and start another with the next hash seed."""
        while True:
            await self.stop()
            server = self._servers[self._turn % len(self._servers)]
            self._turn += 1
            pid, line = await asyncio.to_thread(server.fork)
            self._fork, self._role = (server, pid, line), role
            self._answers, self._unanswered = asyncio.Queue(), 0
            self._ended = self._crashed = False
            asyncio.get_running_loop().add_reader(line, self._receive, line)
            line.send(dataclasses.replace(self._launch, role=role, fault=self._fault))
            try:
                answer = await asyncio.wait_for(self._answers.get(), self._timeout)
            except TimeoutError:
                raise CheckError(
                    f"{self._launch.target} has not started within {self._timeout:g} s. It must "
                    "call ctrlpy.main; if it only needs longer, raise the timeout.\n"
                    + self._output()
                ) from None
            if isinstance(answer, Refused):
                raise CheckError(answer.reason)
            if isinstance(answer, Started):
                self.started = answer
                return
            self._count_exit()

    async def stop(self) -> None:
        fork, self._fork, self._role = self._fork, None, None
        if fork:
            server, pid, line = fork
            asyncio.get_running_loop().remove_reader(line)
            with line:
                await asyncio.to_thread(server.kill, pid)

    async def revive(self) -> None:
        if self._ended and self._role:
            self._count_exit()
            await self.start(self._role)

    async def arm(self, fault: Fault | None) -> None:
        """Returns once the fault is in force, also for a process that starts later."""
        if fault or self._fault:
            self._fault = fault
            await self._call(Arm(fault))

    async def status(self, *, hasten: bool = False) -> Status:
        await self.revive()
        if self._fork is None:
            return Status()
        answer = await self._call(Ask(hasten))
        return (
            answer
            if isinstance(answer, Status)
            else Status(busy=["the process, which does not answer"])
        )

    async def _call(self, message: object) -> object:
        """None if the process has ended, or its event loop is blocked."""
        if self._fork is None or self._ended:
            return None
        answer = None
        try:
            self._fork[2].send(message)
            self._unanswered += 1
            async with asyncio.timeout(self._timeout):
                while self._unanswered and not self._ended:
                    answer = await self._answers.get()
                    self._unanswered -= 1
        except (TimeoutError, ConnectionError):
            return None
        return answer

    def _receive(self, line: Connection) -> None:
        try:
            message = line.recv()
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(line)
            self._ended, message = True, None
        if not isinstance(message, Write):
            self._answers.put_nowait(message)
            return
        if message.struck and self._fault:
            self._crashed, self._fault = self._fault.action != "lose", None
        self._on_write(message)

    def _count_exit(self) -> None:
        self._exits += not self._crashed
        if self._exits >= _MOST_EXITS:
            raise Exited(self._output())

    def _output(self) -> str:
        lines = Path(self._launch.log).read_text(errors="replace").splitlines()
        return "\n".join(lines[-_LINES_OF_LOG:])
