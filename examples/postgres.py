"""Databases on a PostgreSQL server, each with a role of the same name and a password Secret.

    pip install asyncpg
    PGPASSWORD=... python postgres.py --postgres-url postgresql://postgres@db.example.com/postgres

The URL names a superuser. A server with `log_statement = ddl` writes the passwords to its log.
"""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Annotated

import asyncpg
from pydantic import Field

import ctrlpy
from ctrlpy import (
    Builder,
    Condition,
    Duration,
    Model,
    ObjectMeta,
    Options,
    Reconciler,
    Resource,
    Result,
    RetryError,
    Rule,
    TerminalError,
    conditions,
    owners,
)
from ctrlpy.api.core_v1 import Secret

ISSUED = "example.com/issued"
OUTAGES = (OSError, asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError)


class DatabaseSpec(Model):
    # PostgreSQL would cut a longer name short, and so reach another database.
    name: Annotated[
        str, Field(pattern=r"^[ -~]+$", max_length=63), Rule("self == oldSelf", message="immutable")
    ]
    connection_limit: Annotated[int, Field(ge=0, le=10_000)] = 20
    rotate_every: Duration = Duration("720h")


class DatabaseStatus(Model):
    observed_generation: int | None = None
    password_issued: str | None = None
    conditions: list[Condition] = []


class Database(Resource, group="example.com", version="v1"):
    spec: DatabaseSpec
    status: DatabaseStatus = DatabaseStatus()


class PostgresOptions(Options):
    postgres_url: str = "postgresql:///postgres"
    """The server and its superuser. The password can be in PGPASSWORD."""
    check_every: Duration = Duration("5m")
    """How often to look for changes that were made on the server."""
    outage_delay: Duration = Duration("30s")
    """How long to wait when the server is down."""


class DatabaseReconciler(Reconciler[Database]):
    finalizer = "example.com/database"
    timeout = 60
    options: PostgresOptions

    def setup(self, builder: Builder) -> None:
        builder.owns(Secret)
        builder.backoff(first=1, longest=120)
        builder.rate_limit(per_second=20)
        builder.mark_failures()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        # An empty pool lets the operator start, and report the outage, while the server is down.
        url = self.options.postgres_url
        async with asyncpg.create_pool(url, min_size=0, timeout=10) as self.pool:
            yield

    async def reconcile(self, db: Database) -> Result:
        name = db.spec.name
        await self.create(db)
        password, issued = await self.password(db)
        # The Secret is written first and the status last, so the next pass ends a broken rotation.
        rotating = db.status.password_issued != issued.isoformat()
        async with self.closed(name) if rotating else nullcontext():
            await self.run("ALTER ROLE %I LOGIN VALID UNTIL 'infinity' PASSWORD %L", name, password)
        limit = str(db.spec.connection_limit)
        await self.run("ALTER DATABASE %I ALLOW_CONNECTIONS true CONNECTION LIMIT %s", name, limit)
        db.status.password_issued = issued.isoformat()
        conditions.mark_true(db, "Ready", reason="Provisioned")
        due_in = issued + db.spec.rotate_every - datetime.now(UTC)
        return Result(requeue_after=max(1, min(due_in, self.options.check_every).total_seconds()))

    async def finalize(self, db: Database) -> None:
        role, database = await self.is_ours(db)
        if database:
            await self.run("DROP DATABASE %I WITH (FORCE)", db.spec.name)
        if role:
            await self.run("DROP ROLE %I", db.spec.name)

    async def is_ours(self, db: Database) -> tuple[bool | None, bool | None]:
        """Whether this object made the role, and the database. None for one that does not exist.

        A role has the object's UID as its comment, and a database has that role as its owner. Each
        gets its mark in the step that creates it, so a crash leaves nothing unmarked.
        """
        query = """
            WITH ours AS (SELECT oid FROM pg_roles WHERE shobj_description(oid, 'pg_authid') = $2)
            SELECT (SELECT oid IN (TABLE ours) FROM pg_roles WHERE rolname = $1),
                   (SELECT datdba IN (TABLE ours) FROM pg_database WHERE datname = $1)"""
        with self.explaining_errors():
            [row] = await self.pool.fetch(query, db.spec.name, db.metadata.uid)
        return row[0], row[1]

    async def create(self, db: Database) -> None:
        name = db.spec.name
        role, database = await self.is_ours(db)
        if role is False or database is False:
            raise RetryError(f"a role or database {name!r} exists, and this object did not make it")
        if role is None:
            # Statements that are sent together are one transaction.
            await self.run("CREATE ROLE %1$I; COMMENT ON ROLE %1$I IS %2$L", name, db.metadata.uid)
        if database is None:
            await self.run("CREATE DATABASE %1$I OWNER %1$I ALLOW_CONNECTIONS false", name)
        await self.run("REVOKE ALL ON DATABASE %I FROM PUBLIC", name)

    async def password(self, db: Database) -> tuple[str, datetime]:
        """The Secret's password and its time of issue. A missing or old one is replaced first."""
        name, now = f"{db.name}-postgres", datetime.now(UTC)
        if secret := await self.client.find(Secret, name, db.namespace):
            if not owners.is_controlled_by(secret, db):
                raise RetryError(f"the Secret {name} exists, and this object did not make it")
            stamp, password = secret.metadata.annotations.get(ISSUED), secret.data.get("password")
            if stamp and password and now - datetime.fromisoformat(stamp) < db.spec.rotate_every:
                return password.decode(), datetime.fromisoformat(stamp)
        new = secrets.token_urlsafe(24)
        data = {"username": db.spec.name.encode(), "password": new.encode()}
        metadata = ObjectMeta(name=name, annotations={ISSUED: now.isoformat()})
        await self.client.apply(Secret(metadata=metadata, data=data), owner=db)
        return new, now

    @asynccontextmanager
    async def closed(self, name: str) -> AsyncIterator[None]:
        """Keep new sessions out during the block, and then end those of the old password."""
        try:
            await self.run("ALTER DATABASE %I ALLOW_CONNECTIONS false", name)
            yield
            await self.run(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %L", name
            )
        finally:
            # This also runs when the pass times out, or the operator stops.
            await self.run("ALTER DATABASE %I ALLOW_CONNECTIONS true", name)

    async def run(self, template: str, *values: str) -> None:
        """These statements take no parameters, so the server quotes names (%I) and text (%L)."""
        with self.explaining_errors():
            sql = await self.pool.fetchval(
                "SELECT format($1, VARIADIC $2::text[])", template, values
            )
            await self.pool.execute(sql)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OUTAGES as error:
            delay = self.options.outage_delay
            raise RetryError(f"PostgreSQL is unavailable: {error}", delay=delay) from error
        except asyncpg.ReservedNameError as error:
            raise TerminalError(f"choose another spec.name: {error}") from error


if __name__ == "__main__":
    ctrlpy.main(DatabaseReconciler(), options=PostgresOptions)
