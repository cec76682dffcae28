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
    """One request. Parts that it did not have, such as a list's ``name``, are empty strings."""

    verb: str
    """As RBAC names it: get, list, watch, create, update, patch, delete or deletecollection."""
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str
    uri: str
    user: str
    user_agent: str
    code: int
    received: datetime
    answered: datetime
    """When the response ended; for a watch, when it began."""

    @property
    def is_write(self) -> bool:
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
