"""The API server's own record of the requests it served."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class AuditRecord:
    """One request. Parts that it did not have, such as a list's `name`, are empty strings."""

    verb: str
    """As RBAC names it: get, list, watch, create, update, patch, delete or deletecollection."""
    group: str
    """The API group, which is empty for the core group."""
    resource: str
    """The kind's plural, such as "configmaps"."""
    subresource: str
    """Such as "status" or "scale"."""
    namespace: str
    """That of the object, or the one to which a list or watch was limited."""
    name: str
    """That of the object."""
    uri: str
    """The path and the query."""
    user: str
    """Who made it or, with impersonation, in whose name."""
    user_agent: str
    """The client's User-Agent header."""
    code: int
    """The HTTP status of the response."""
    received: datetime
    """When the request reached the server."""
    answered: datetime
    """When the response ended; for a watch, when it began."""

    @property
    def is_write(self) -> bool:
        """Whether its verb is one that changes objects, even if it failed or was a dry run."""
        return self.verb in {"create", "update", "patch", "delete", "deletecollection"}


def policy(*, ignored_users: Sequence[str]) -> str:
    rules = [{"level": "None", "users": ignored_users}, {"level": "Metadata"}]
    return json.dumps(
        {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": rules,
        }
    )


class AuditLog:
    """Reads a growing audit file, each line once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._records: dict[str, AuditRecord] = {}
        self._lock = threading.Lock()

    def read(self) -> list[AuditRecord]:
        with self._lock, self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                # A server that was killed in mid-line leaves a stump before the next record.
                event = json.loads(line[line.rfind(b'{"kind":"Event"') :])
                # A watch is logged when it starts and again when it ends.
                self._records.setdefault(event["auditID"], _record(event))
            return list(self._records.values())


def _record(event: dict[str, Any]) -> AuditRecord:
    target = event.get("objectRef", {})
    return AuditRecord(
        verb=event["verb"],
        group=target.get("apiGroup", ""),
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        uri=event["requestURI"],
        user=(event.get("impersonatedUser") or event["user"]).get("username", ""),
        user_agent=event.get("userAgent", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        received=datetime.fromisoformat(event["requestReceivedTimestamp"]),
        answered=datetime.fromisoformat(event["stageTimestamp"]),
    )
