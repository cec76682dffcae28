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

from collections.abc import Mapping
from typing import Any


class ConfigError(Exception):
    """No cluster is configured, or its configuration cannot be used."""


class ApiError(Exception):
    """A request failed.

    Attributes:
        message: What was tried and why it failed.
        code: The HTTP status, or 0 if there was no answer.
        reason: The server's one-word reason, such as `NotFound`.
        details: The `details` of the server's Status.
        may_have_landed: The request was a write that the server may have carried out.
        retry_after: The seconds the server asked us to wait, if it did.
    """

    def __init__(
        self,
        message: str,
        *,
        code: int = 0,
        reason: str = "",
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.reason = reason
        self.details: Mapping[str, Any] = details or {}
        self.may_have_landed = False
        self.retry_after: float | None = None


class BadRequest(ApiError):
    """The server could not make sense of the request."""


class Unauthorized(ApiError):
    """The credentials were rejected, or could not be obtained."""


class Forbidden(ApiError):
    """RBAC or admission refused the request."""


class NotFound(ApiError):
    """The object does not exist."""


class KindNotServed(NotFound):
    """The server does not know the kind."""


class Conflict(ApiError):
    """The object changed since it was read, or a precondition does not hold."""


class AlreadyExists(ApiError):
    """An object of that name exists."""


class Expired(ApiError):
    """The server cannot serve that resource version or continue token: list again."""


class Invalid(ApiError):
    """The object failed validation."""


class TooLarge(ApiError):
    """The request or its answer is over a size limit."""


class Unavailable(ApiError):
    """The server is overloaded or failing, or something else answered in its place."""


class ConnectionFailed(Unavailable):
    """The server could not be reached, or the connection broke or went silent."""
