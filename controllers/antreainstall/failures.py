"""What makes an installation Degraded. The class says what follows."""

from collections.abc import Iterator
from contextlib import contextmanager

from ctrlpy import ApiError, OwnershipError, TerminalError, conditions


class Failure(Exception):
    """Retried with backoff."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Absent(Failure):
    """An input does not exist yet. Its creation starts the next pass."""


class Rejected(Failure, TerminalError):
    """An input is wrong, and only a change to it can help."""


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    """Names the failures of one step. Unreadable manifests and objects raise `ValueError`."""
    try:
        yield
    except (ApiError, OwnershipError, ValueError) as error:
        raise Failure(reason, conditions.message_for(error)) from error
