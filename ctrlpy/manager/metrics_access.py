"""Decides who may read the metrics, by asking the API server about the caller's bearer token."""

import hashlib
import json
import time
from http import HTTPStatus
from typing import Any

import anyio

from ctrlpy.rest import ApiError, Connection
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_ALLOWED_SECONDS = 60.0
_REFUSED_SECONDS = 10.0
_REVIEW_SECONDS = 10.0
_MOST_REMEMBERED = 1024
_REVIEWS_AT_ONCE = 4
"""Anyone can ask for a review, and must not use up the connections that passes need."""


class MetricsAccess:
    """Admits those who may `get` the non-resource URL /metrics, and briefly remembers answers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reviewing = anyio.Semaphore(_REVIEWS_AT_ONCE)
        self._answers: dict[bytes, tuple[HTTPStatus, float]] = {}
        """By the token's digest, each with the time at which it expires. The oldest is first."""

    async def status_for(self, authorization: str) -> HTTPStatus:
        """The status that a request with this Authorization header deserves."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token or not token.isascii():
            return HTTPStatus.UNAUTHORIZED
        digest = hashlib.sha256(token.encode()).digest()
        if (known := self._answers.get(digest)) and time.monotonic() < known[1]:
            return known[0]
        try:
            async with self._reviewing:
                status = await self._review(token)
        except ApiError as error:
            log.warning("cannot check who asks for the metrics", error=error)
            return HTTPStatus.INTERNAL_SERVER_ERROR
        seconds = _ALLOWED_SECONDS if status is HTTPStatus.OK else _REFUSED_SECONDS
        self._answers.pop(digest, None)
        self._answers[digest] = status, time.monotonic() + seconds
        if len(self._answers) > _MOST_REMEMBERED:
            del self._answers[next(iter(self._answers))]
        return status

    async def _review(self, token: str) -> HTTPStatus:
        caller = await self._ask("authentication.k8s.io/v1", "TokenReview", {"token": token})
        if not caller.get("authenticated"):
            return HTTPStatus.UNAUTHORIZED
        user = caller["user"]
        question = {
            "user": user.get("username"),
            **{name: user.get(name) for name in ("uid", "groups", "extra")},
            "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
        }
        access = await self._ask("authorization.k8s.io/v1", "SubjectAccessReview", question)
        return HTTPStatus.OK if access.get("allowed") else HTTPStatus.FORBIDDEN

    async def _ask(self, api_version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        # A review stores nothing, so it bypasses the client, which would count it as a write.
        response = await self._connection.request(
            "POST",
            f"/apis/{api_version}/{kind.lower()}s",
            action=f"create {kind}",
            body=json.dumps({"apiVersion": api_version, "kind": kind, "spec": spec}).encode(),
            repeatable=True,
            sensitive="token" in spec,
            timeout=_REVIEW_SECONDS,
        )
        status: dict[str, Any] = json.loads(response.body)["status"]
        return status
