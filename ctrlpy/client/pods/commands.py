"""Runs a command in a container. Only the server's final Status says how it ended."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec

from ctrlpy.client.pods.access import PodAccess
from ctrlpy.rest import ApiError, ConnectionFailed, TooLarge, error_from_status
from ctrlpy.rest.pod_streams import Channels, open_channels

_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_CHUNK_BYTES = 32 << 10
_QUOTED_CHARACTERS = 1000


@dataclass(frozen=True, kw_only=True)
class ExecResult:
    """How a command ended. It is true, as in `if`, when the exit code is 0."""

    exit_code: int
    stdout_bytes: bytes = field(default=b"", repr=False)
    stderr_bytes: bytes = field(default=b"", repr=False)

    @property
    def stdout(self) -> str:
        """`stdout_bytes` as UTF-8, with U+FFFD for what is not."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """`stderr_bytes` as UTF-8, with U+FFFD for what is not."""
        return self.stderr_bytes.decode(errors="replace")

    def __bool__(self) -> bool:
        return self.exit_code == 0


class ExecError(Exception):
    """A command in a container exited with a code other than 0."""

    def __init__(self, message: str, result: ExecResult) -> None:
        super().__init__(message)
        self.result: ExecResult = result
        """The exit code and the output."""


async def execute(
    pod: PodAccess,
    command: Sequence[str],
    *,
    container: str | None,
    stdin: str | bytes | None,
    check: bool,
    on_stdout: Callable[[bytes], object] | None,
    on_stderr: Callable[[bytes], object] | None,
    max_bytes: int,
    timeout: float | timedelta | None,
) -> ExecResult:
    if isinstance(command, str) or not command or not all(isinstance(w, str) for w in command):
        raise TypeError(
            f'{pod.action}: the command must be a list of strings, such as ["sh", "-c", "date"]'
        )
    if not isinstance(stdin, str | bytes | None):
        raise TypeError(f"{pod.action}: `stdin` must be str or bytes, not {type(stdin).__name__}")
    pod.require_plain(on_stdout=on_stdout, on_stderr=on_stderr)
    pod.guard()
    data = stdin.encode() if isinstance(stdin, str) else stdin
    streams = {"stdin": data is not None, "stdout": True, "stderr": True}
    options = {**pod.address, **streams, "command": list(command), "container": container}
    stdout, stderr = bytearray(), bytearray()

    def keep(output: bytearray, chunk: bytes) -> None:
        output.extend(chunk)
        if len(stdout) + len(stderr) > max_bytes:
            raise TooLarge(
                f"{pod.action}: the output is over {max_bytes} bytes; "
                "pass `on_stdout` and `on_stderr`, or raise `max_bytes`"
            )

    sinks = {
        _STDOUT: (lambda chunk: keep(stdout, chunk)) if on_stdout is None else on_stdout,
        _STDERR: (lambda chunk: keep(stderr, chunk)) if on_stderr is None else on_stderr,
    }
    async with pod.within(timeout, "; the command may still be running"):
        await pod.require_same_pod()
        opened = False
        try:
            async with open_channels(
                pod.connection, "exec", options, action=pod.action, before_send=pod.guard
            ) as channels:
                opened = True
                # The Pod can have been replaced between the first check and the upgrade.
                await pod.require_same_pod(or_gone=True)
                exit_code = await _converse(channels, data, sinks, pod.action)
        except ApiError as error:
            error.may_have_landed = opened or isinstance(error, ConnectionFailed)
            raise
    result = ExecResult(exit_code=exit_code, stdout_bytes=bytes(stdout), stderr_bytes=bytes(stderr))
    if check and exit_code:
        # The arguments are left out, because they may hold a password.
        message = f"{pod.action}: {command[0]} exited with {exit_code}"
        said = result.stderr.strip()[-_QUOTED_CHARACTERS:]
        raise ExecError(f"{message}: {said}" if said else message, result)
    return result


async def _converse(
    channels: Channels,
    stdin: bytes | None,
    sinks: Mapping[int, Callable[[bytes], object]],
    action: str,
) -> int:
    """Input is sent while output is read, or a command such as `cat` would block."""
    feeding = asyncio.create_task(_feed(channels, stdin))
    try:
        while message := await channels.receive():
            channel, data = message
            if channel == _STATUS:
                return _exit_code(data, action)
            if channel in sinks:
                sinks[channel](data)
    finally:
        feeding.cancel()
    raise ConnectionFailed(f"{action}: the connection was closed before the exit code came")


async def _feed(channels: Channels, stdin: bytes | None) -> None:
    if stdin is None:
        return
    # A command may end without reading all of it. The reading side reports a broken connection.
    with suppress(ConnectionFailed):
        for start in range(0, len(stdin), _CHUNK_BYTES):
            await channels.send(_STDIN, stdin[start : start + _CHUNK_BYTES])
            await asyncio.sleep(0)
        await channels.end(_STDIN)


def _exit_code(raw: bytes, action: str) -> int:
    status = msgspec.json.decode(raw)
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise error_from_status(status, action)
