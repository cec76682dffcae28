"""The Leases of one operator, read and written on the connections kept for Leases."""

import json
import math
from typing import Any
from urllib.parse import quote

from ctrlpy.manager.lease import Lease, LeaseTimers, request_timeout
from ctrlpy.model import Request
from ctrlpy.rest import ApiError, Connection, KindNotServed, NotFound


class Leases:
    """Names, lists and deletes the Leases of one operator."""

    def __init__(self, connection: Connection, leader: Request, timers: LeaseTimers) -> None:
        self.connection = connection
        self.leader = leader
        self.timers = timers
        self.release_by = math.inf
        """Once the operator is stopping: when, by the `clock`, its Leases should be given up."""
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{quote(leader.namespace)}/leases"

    def shard_name(self, count: int, shard: int) -> str:
        return f"{self.leader.name}-shard-{count}-{shard}"

    @property
    def member_prefix(self) -> str:
        return f"{self.leader.name}-member-"

    async def all(self) -> dict[str, Lease]:
        items = (await self._request("list", "GET", ""))["items"] or ()
        return {lease["metadata"]["name"]: {"spec": {}} | lease for lease in items}

    async def find(self, name: str) -> Lease | None:
        try:
            return {"spec": {}} | await self._request("get", "GET", name)
        except KindNotServed:
            raise  # It says nothing about this Lease, which somebody may well hold.
        except NotFound:
            return None

    async def delete(self, name: str) -> None:
        try:
            await self._request("delete", "DELETE", name)
        except KindNotServed:
            raise
        except NotFound:
            return

    async def _request(self, verb: str, method: str, name: str) -> dict[str, Any]:
        action = f"{verb} Lease {self.leader.namespace}/{name}"
        response = await self.connection.request(
            method,
            f"{self._path}/{name}".rstrip("/"),
            action=action,
            lane="lease",
            timeout=request_timeout(self.timers),
        )
        try:
            answer: dict[str, Any] = json.loads(response.body)
        except ValueError:
            raise ApiError(f"{action}: the answer is not JSON") from None
        return answer
