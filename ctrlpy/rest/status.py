"""From the server's answers to errors."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import msgspec

from ctrlpy.rest import errors
from ctrlpy.rest.redaction import redact_status

_BY_CODE: dict[int, type[errors.ApiError]] = {
    400: errors.BadRequest,
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    410: errors.Expired,
    413: errors.TooLarge,
    422: errors.Invalid,
    429: errors.Unavailable,
    501: errors.ApiError,
}
# etcd's refusals of a large object reach us as plain 500s.
_TOO_LARGE_TO_STORE = ("etcdserver: request is too large", "trying to send message larger than max")
# The server has no status code for these faults of a request, so it answers 500.
_MALFORMED = re.compile(
    r"""
      failed\ to\ create\ typed\ (?:patch|live|new)\ object
    | failed\ to\ convert\ new\ object\ .*unable\ to\ convert\ unstructured\ object
    | resourceVersion\ should\ not\ be\ set\ on\ objects\ to\ be\ created
    | map:\ .*does\ not\ contain\ declared\ merge\ key
    | unknown\ patch\ type | list\ element\ types\ are\ not\ identical
    | The\ order\ in\ patch\ list | invalid\ patch\ format | unable\ to\ find\ api\ field
    | cannot\ (?:merge|restore)\ | This\ pod\ has\ more\ than\ one\ PodDisruptionBudget
    """,
    re.VERBOSE | re.DOTALL,
)
_DENIED = re.compile(r'admission webhook "[^"]*" denied the request')
_MAX_MESSAGE = 4096


class _Cause(msgspec.Struct):
    """One cause in a Status."""

    reason: str = ""
    message: str = ""
    field: str = ""


class _Details(msgspec.Struct, rename="camel"):
    """The details of a Status."""

    causes: list[_Cause] | None = None
    retry_after_seconds: int = 0


class _Status(msgspec.Struct):
    """The shape that the server's error must have."""

    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def error_from_status(
    status: Mapping[str, Any], action: str, *, sensitive: bool = False
) -> errors.ApiError:
    """The error that a Status object stands for, such as the one in a watch's ERROR event.

    If the request was `sensitive`, the error quotes nothing that could be a Secret's value.
    """
    if not _is_well_formed(status):
        return errors.Unavailable(f"{action}: the server sent a malformed Status")
    code, reason = status.get("code", 0), status.get("reason", "")
    message = status.get("message") or reason or f"HTTP {code}"
    details = status.get("details") or {}
    error_class = _classify(code, reason, message, details)
    if sensitive:
        redacted, too_large = redact_status(status), _is_too_large_to_store(code, message)
        message = _TOO_LARGE_TO_STORE[0] if too_large else redacted["message"]
        details = redacted["details"]
    if len(message) > _MAX_MESSAGE:
        # A long value sits in the middle, between the field and the complaint about it.
        message = f"{message[: _MAX_MESSAGE // 2]} [...] {message[-_MAX_MESSAGE // 2 :]}"
    error = error_class(f"{action}: {message}", code=code, reason=reason, details=details)
    if details.get("retryAfterSeconds", 0) > 0:
        error.retry_after = float(details["retryAfterSeconds"])
    return error


def error_from_response(
    code: int, headers: Mapping[str, str], body: bytes, action: str, *, sensitive: bool
) -> errors.ApiError:
    """The error for an HTTP answer that is not the success we asked for."""
    try:
        status = msgspec.json.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        status = None
    if isinstance(status, dict) and status.get("kind") == "Status" and _is_well_formed(status):
        status["code"] = code
        error = error_from_status(status, action, sensitive=sensitive)
    else:
        error = _error_from_page(code, headers, action)
    told = _retry_after(headers.get("Retry-After", ""))
    if told is not None:
        error.retry_after = told
    return error


def is_refusal(error: errors.ApiError) -> bool:
    """Whether the server has certainly not carried out the request."""
    server_failed = isinstance(error, errors.Unavailable) and error.code >= 500
    return error.code >= 400 and not server_failed


def is_transient(error: errors.ApiError) -> bool:
    """Whether to send the request again without asking the caller.

    A disruption budget refuses an eviction with 429, but what to do then is up to the caller.
    """
    return isinstance(error, errors.Unavailable) and "DisruptionBudget" not in _causes(
        error.details
    )


def _causes(details: Mapping[str, Any]) -> set[str]:
    return {cause.get("reason") for cause in details.get("causes") or ()}


def _is_well_formed(status: object) -> bool:
    try:
        msgspec.convert(status, _Status)
    except msgspec.ValidationError:
        return False
    return True


def _is_too_large_to_store(code: int, message: str) -> bool:
    return code == 500 and any(text in message for text in _TOO_LARGE_TO_STORE)


def _classify(
    code: int, reason: str, message: str, details: Mapping[str, Any]
) -> type[errors.ApiError]:
    if reason == "AlreadyExists":
        return errors.AlreadyExists
    if code == 404 and not details and message.startswith("the server could not find"):
        return errors.KindNotServed
    if (code in (404, 429) or code >= 500) and _DENIED.match(message):
        # A webhook picks its own code, which says nothing about the object or the server.
        return errors.Forbidden
    if code == 500 and _MALFORMED.match(message):
        return errors.Invalid
    if "ResourceVersionTooLarge" in _causes(details) or (
        code == 504 and "Too large resource version" in message
    ):
        return errors.Expired
    if _is_too_large_to_store(code, message):
        return errors.TooLarge
    return _BY_CODE.get(code, errors.Unavailable if code >= 500 else errors.ApiError)


def _error_from_page(code: int, headers: Mapping[str, str], action: str) -> errors.ApiError:
    # The page is never quoted: proxies echo request headers, and so tokens, into theirs.
    if 300 <= code < 400:
        return errors.ApiError(
            f"{action}: the server answered with a redirect (HTTP {code}), which is never "
            "followed; check the server's URL",
            code=code,
        )
    # Only the API server stamps an Audit-Id. A load balancer's 404 must not look like a deletion.
    if code == 404 and "Audit-Id" in headers:
        return errors.KindNotServed(
            f"{action}: the server could not find the requested resource",
            code=code,
            reason="NotFound",
        )
    # The server's own throttling answers in plain text.
    if code == 429:
        return errors.Unavailable(
            f"{action}: too many requests (HTTP 429); try again later",
            code=code,
            reason="TooManyRequests",
        )
    error_class = _BY_CODE[code] if code in (401, 403, 413) else errors.Unavailable
    content_type = headers.get("Content-Type", "").partition(";")[0][:60] or "untyped"
    return error_class(f"{action}: HTTP {code} with a {content_type} page, not a Status", code=code)


def _retry_after(header: str) -> float | None:
    if header.isdecimal():
        return float(header)
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
