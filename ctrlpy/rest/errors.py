"""What a request can raise.

ConfigError
ApiError
├── BadRequest
├── Unauthorized
├── Forbidden
├── NotFound
│   └── KindNotServed
├── Conflict
├── AlreadyExists
├── Expired
├── Invalid
├── TooLarge
└── Unavailable
    └── ConnectionFailed
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ctrlpy.telemetry.tracebacks import SelfExplanatory


class ConfigError(Exception):
    """No cluster is configured, or its configuration cannot be used."""


class ApiError(Exception, SelfExplanatory):
    """A request failed. A status that has no subclass, such as 405, raises this class itself."""

    _origin: str | None = None

    def __init__(
        self,
        message: str,
        *,
        code: int = 0,
        reason: str = "",
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message: str = message
        """What was tried and why it failed. The wording may change between releases."""
        self.code: int = code
        """The HTTP status, or 0 if there was no answer."""
        self.reason: str = reason
        """The server's one-word reason, such as `NotFound`, or empty."""
        self.details: Mapping[str, Any] = details or {}
        """The `details` of the server's Status, such as `causes`, under their wire names."""
        self.may_have_landed: bool = False
        """Whether the request was a write that the server may have carried out."""
        self.retry_after: float | None = None
        """The seconds that the server asked us to wait, if it did."""


class BadRequest(ApiError):
    """The server could not make sense of the request (400)."""


class Unauthorized(ApiError):
    """The credentials were rejected (401), or could not be obtained."""


class Forbidden(ApiError):
    """RBAC or admission refused the request (403)."""


class NotFound(ApiError):
    """The object does not exist (404)."""


class KindNotServed(NotFound):
    """The server does not serve the kind in that version, or that subresource of it (404)."""


class Conflict(ApiError):
    """The object changed since it was read, or a precondition does not hold (409)."""


class AlreadyExists(ApiError):
    """An object of that name exists (409). This is not a `Conflict`."""


class Expired(ApiError):
    """The server cannot serve that resource version or continue token: list again."""


class Invalid(ApiError):
    """The object failed validation (422), or is one that the server cannot parse (500)."""


class TooLarge(ApiError):
    """The request or its answer is over a size limit."""


class Unavailable(ApiError):
    """The server is overloaded (429) or failing (5xx), or something else answered in its place."""


class ConnectionFailed(Unavailable):
    """The server could not be reached, or the connection broke or went silent."""


@contextmanager
def ignore_not_found() -> Iterator[None]:
    """Like `suppress(NotFound)`, but raises `KindNotServed`, since the object may still exist."""
    try:
        yield
    except KindNotServed:
        raise
    except NotFound:
        pass


def origin_of(error: ApiError) -> str | None:
    """The `origin` of the connection whose request failed, if that is known."""
    return error._origin


def with_origin(error: ApiError, origin: str | None) -> ApiError:
    error._origin = origin
    return error
