"""The Leases of one operator, read and written on the connections kept for Leases."""

import json
from typing import Any
from urllib.parse import quote

from ctrlpy.manager.lease import Lease, LeaseTimers
from ctrlpy.model import Request
from ctrlpy.rest import ApiError, Connection, NotFound


class Leases:
    def __init__(self, connection: Connection, leader: Request, timers: LeaseTimers) -> None:
        self.connection = connection
        self.leader = leader
        self.timers = timers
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
        except NotFound:
            return None

    async def update(self, lease: Lease) -> None:
        await self._request("update", "PUT", lease["metadata"]["name"], lease)

    async def delete(self, name: str) -> None:
        try:
            await self._request("delete", "DELETE", name)
        except NotFound:
            return

    async def _request(
        self, verb: str, method: str, name: str, body: Lease | None = None
    ) -> dict[str, Any]:
        action = f"{verb} Lease {self.leader.namespace}/{name}"
        response = await self.connection.request(
            method,
            f"{self._path}/{name}".rstrip("/"),
            action=action,
            body=None if body is None else json.dumps(body).encode(),
            lane="lease",
            timeout=self.timers.renew_deadline / 2,
        )
        try:
            answer: dict[str, Any] = json.loads(response.body)
        except ValueError:
            raise ApiError(f"{action}: the answer is not JSON") from None
        return answer
