"""Talking to an API server: configuration, credentials, HTTP, discovery and errors."""

from ctrlpy.rest import system_authorities  # noqa: F401 - it must be the first to import aiohttp
from ctrlpy.rest.attempts import Response
from ctrlpy.rest.backoff import Backoff
from ctrlpy.rest.config import Config
from ctrlpy.rest.connection import Connection
from ctrlpy.rest.discovery import ApiResource, Discovery
from ctrlpy.rest.errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    ConfigError,
    Conflict,
    ConnectionFailed,
    Expired,
    Forbidden,
    Invalid,
    KindNotServed,
    NotFound,
    TooLarge,
    Unauthorized,
    Unavailable,
    ignore_not_found,
)
from ctrlpy.rest.foreign_models import to_wire
from ctrlpy.rest.status import error_from_status
from ctrlpy.rest.timers import Timers

__all__ = [
    "AlreadyExists",
    "ApiError",
    "ApiResource",
    "Backoff",
    "BadRequest",
    "Config",
    "ConfigError",
    "Conflict",
    "Connection",
    "ConnectionFailed",
    "Discovery",
    "Expired",
    "Forbidden",
    "Invalid",
    "KindNotServed",
    "NotFound",
    "Response",
    "Timers",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "error_from_status",
    "ignore_not_found",
    "to_wire",
]
