"""A blocking library in a SyncReconciler: each PortClaim gets a port from a SQLite ledger.

    python port_ledger.py --ledger /data/ports.db

The port is published in a ConfigMap. Other programs may take ports from the same ledger.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import ctrlpy
from ctrlpy import (
    Builder,
    Condition,
    Model,
    ObjectMeta,
    Options,
    Resource,
    RetryError,
    SyncReconciler,
    conditions,
)
from ctrlpy.api.core_v1 import ConfigMap


class PortClaimStatus(Model):
    port: int | None = None
    conditions: list[Condition] = []


class PortClaim(Resource, group="example.com", version="v1"):
    status: PortClaimStatus = PortClaimStatus()


class LedgerOptions(Options):
    ledger: Path = Path("ports.db")
    """The SQLite file."""
    first_port: int = 20000
    last_port: int = 20999


class PortClaimReconciler(SyncReconciler[PortClaim]):
    finalizer = "example.com/port"
    options: LedgerOptions

    def setup(self, builder: Builder) -> None:
        builder.owns(ConfigMap)
        builder.backoff(first=1, longest=60)
        builder.mark_failures()

    @contextmanager
    def lifespan(self) -> Iterator[None]:
        with self.transaction() as ledger:
            ledger.execute("CREATE TABLE IF NOT EXISTS ports (port INT UNIQUE, holder TEXT UNIQUE)")
        yield

    def reconcile(self, claim: PortClaim) -> None:
        claim.status.port = port = self.take_port(claim.metadata.uid)
        config = ConfigMap(metadata=ObjectMeta(name=f"{claim.name}-port"), data={"port": str(port)})
        self.client.apply(config, owner=claim)
        conditions.mark_true(claim, "Ready", reason="Assigned")

    def finalize(self, claim: PortClaim) -> None:
        with self.transaction() as ledger:
            ledger.execute("DELETE FROM ports WHERE holder = ?", [claim.metadata.uid])

    def take_port(self, holder: str) -> int:
        with self.transaction() as ledger:
            ports: dict[str, int] = dict(ledger.execute("SELECT holder, port FROM ports"))
            if holder not in ports:
                free = {*range(self.options.first_port, self.options.last_port + 1)}
                free -= {*ports.values()}
                if not free:
                    raise RetryError("every port is taken")
                ports[holder] = min(free)
                ledger.execute("INSERT INTO ports VALUES (?, ?)", [ports[holder], holder])
            return ports[holder]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        # Passes run in several threads, so each has a connection of its own. A thread cannot be
        # cancelled, so the wait for the lock has a timeout.
        with closing(sqlite3.connect(self.options.ledger, timeout=30)) as ledger, ledger:
            ledger.execute("BEGIN IMMEDIATE")
            yield ledger


if __name__ == "__main__":
    ctrlpy.main(PortClaimReconciler(), options=LedgerOptions)
