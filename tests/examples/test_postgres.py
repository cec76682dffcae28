import asyncio
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import pytest

from ctrlpy import Duration, Invalid, RetryError, TerminalError, conditions
from ctrlpy.api.core_v1 import Secret
from ctrlpy.testing import eventually, eventually_gone
from examples.postgres import ISSUED, Database, DatabaseReconciler, PostgresOptions
from tests.examples.postgres_server import PostgresServer
from tests.widgets import named


@pytest.fixture(scope="module")
def installation():
    # pytest's own folders are private to their user, and too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = PostgresServer(Path(folder))
        yield server
        server.stop()


@pytest.fixture
async def server(installation):
    if not installation.process:
        installation.start()
    await eventually(installation.ready)
    return installation


@pytest.fixture
async def admin(server):
    connection = await asyncpg.connect(server.url)
    yield connection
    await connection.close()


@pytest.fixture
def start(server, operate):
    def start(reconciler=None, *, check_every="5m", **settings):
        options = PostgresOptions(
            postgres_url=server.url, check_every=Duration(check_every), outage_delay=Duration("1s")
        )
        return operate(reconciler or DatabaseReconciler(), options=options, **settings)

    return start


def database(namespace, name=None, *, called="a"):
    return named(Database, called, namespace, spec={"name": name or namespace})


async def readiness(client, db):
    return conditions.get(await client.get(Database, db.name, db.namespace), "Ready")


async def becomes(client, db, status):
    async def check():
        ready = await readiness(client, db)
        return ready if ready and ready.status == status else None

    return await eventually(check)


async def password_of(client, db):
    return (await client.get(Secret, f"{db.name}-postgres", db.namespace)).data["password"].decode()


async def edit_secret(client, db, patch):
    await client.patch(await client.get(Secret, f"{db.name}-postgres", db.namespace), patch)


def log_in(server, db, password):
    return asyncpg.connect(server.url, user=db.spec.name, database=db.spec.name, password=password)


async def can_log_in(server, db, password):
    try:
        await (await log_in(server, db, password)).close()
    except asyncpg.PostgresError:
        return False
    return True


async def names(admin):
    rows = await admin.fetch(
        "SELECT rolname FROM pg_roles UNION ALL SELECT datname FROM pg_database"
    )
    return sorted(row[0] for row in rows)


async def test_a_database_is_made_repaired_rotated_and_dropped_and_odd_text_stays_text(
    start, server, admin, client, namespace
):
    before = await names(admin)
    operator = await start(manual=True, least_privilege=True)
    db = await client.create(database(namespace, """a"; CREATE ROLE b; --'%s\\"""))
    assert (await operator.reconcile(db)).requeue_after == 300
    assert await names(admin) == sorted([*before, db.spec.name, db.spec.name])

    chosen = "é'; CREATE ROLE c; --\\ %L $1"
    await edit_secret(client, db, {"stringData": {"password": chosen}})
    quoted = await admin.fetchval("SELECT quote_ident($1)", db.spec.name)
    await admin.execute(f"ALTER ROLE {quoted} NOLOGIN PASSWORD 'drifted'")
    await admin.execute(f"ALTER DATABASE {quoted} ALLOW_CONNECTIONS false CONNECTION LIMIT 0")
    await operator.reconcile(db)
    session = await log_in(server, db, chosen)
    await operator.reconcile(db)
    await session.execute("CREATE TABLE kept ()")

    await client.patch(db, {"spec": {"rotateEvery": "1ms"}})
    assert (await operator.reconcile(db)).requeue_after == 1
    await eventually(session.is_closed)
    assert not await can_log_in(server, db, chosen)
    session = await log_in(server, db, await password_of(client, db))
    await session.execute("TABLE kept")

    await client.delete(db)
    await operator.reconcile(db)
    await eventually_gone(client, db)
    await eventually(session.is_closed)
    assert await names(admin) == before


async def test_an_object_neither_takes_over_nor_drops_what_it_did_not_make(
    start, server, admin, client, namespace
):
    operator = await start(manual=True)
    first = await client.create(database(namespace))
    await operator.reconcile(first)
    await admin.execute("CREATE ROLE only_a_role")
    before = await names(admin)
    for name in (namespace, "only_a_role", "template1", "postgres", "public", "pg_mine"):
        other = await client.create(database(namespace, name, called="other"))
        with pytest.raises((RetryError, TerminalError), match=r"did not make it|is reserved"):
            await operator.reconcile(other)
        assert name in (await readiness(client, other)).message
        await client.delete(other)
        await operator.reconcile(other)
        await eventually_gone(client, other)
    assert await names(admin) == before
    assert await can_log_in(server, first, await password_of(client, first))

    with pytest.raises(Invalid, match="immutable"):
        await client.patch(first, {"spec": {"name": "postgres"}})
    await client.create(named(Secret, "b-postgres", namespace, string_data={"password": "theirs"}))
    second = await client.create(database(namespace, f"{namespace}-b", called="b"))
    with pytest.raises(RetryError, match="the Secret b-postgres exists"):
        await operator.reconcile(second)
    assert await password_of(client, second) == "theirs"


async def test_an_outage_shows_in_ready_costs_few_passes_and_heals(
    start, server, client, namespace, caplog
):
    passes = []

    class Counted(DatabaseReconciler):
        async def reconcile(self, db):
            passes.append(time.monotonic())
            return await super().reconcile(db)

    operator = await start(Counted(), check_every="1s", least_privilege=True)
    db = await client.create(database(namespace))
    await becomes(client, db, "True")
    await asyncio.to_thread(server.stop)
    assert "PostgreSQL is unavailable" in (await becomes(client, db, "False")).message
    await operator.settle(quiet=0.1)
    passes.clear()
    await eventually(lambda: len(passes) >= 2)
    assert passes[1] - passes[0] > 0.9
    assert "PostgreSQL is unavailable" in caplog.text
    assert not [record for record in caplog.records if record.exc_info]

    server.start()
    await becomes(client, db, "True")
    assert await can_log_in(server, db, await password_of(client, db))


@asynccontextmanager
async def a_rotation_that_hangs(admin, client, db):
    """An open transaction holds the role, so the pass waits with the database closed."""
    async with admin.transaction():
        await admin.execute(f'ALTER ROLE "{db.spec.name}" CONNECTION LIMIT 99')
        await edit_secret(client, db, {"metadata": {"annotations": {ISSUED: None}}})
        yield


async def hanging(admin, db):
    query = """SELECT NOT datallowconn AND EXISTS (SELECT FROM pg_locks WHERE NOT granted)
        FROM pg_database WHERE datname = $1"""
    return await admin.fetchval(query, db.spec.name)


async def test_a_pass_that_times_out_leaves_the_database_open(
    start, server, admin, client, namespace
):
    reconciler = DatabaseReconciler()
    operator = await start(reconciler, manual=True)
    db = await client.create(database(namespace))
    await operator.reconcile(db)
    old = await password_of(client, db)
    reconciler.timeout = 2
    async with a_rotation_that_hangs(admin, client, db):
        running = asyncio.create_task(operator.reconcile(db))
        await eventually(lambda: hanging(admin, db))
        with pytest.raises(TimeoutError, match="cancelled after 2 s"):
            await running
    assert await can_log_in(server, db, old)
    assert (await readiness(client, db)).status == "False"


async def test_a_stop_in_mid_pass_leaves_the_database_open_and_the_next_operator_goes_on(
    start, server, admin, client, namespace
):
    reconciler = DatabaseReconciler()
    operator = await start(reconciler, shutdown_timeout=0.1)
    db = await client.create(database(namespace))
    await becomes(client, db, "True")
    await operator.settle(quiet=0.1)
    old = await password_of(client, db)
    async with a_rotation_that_hangs(admin, client, db):
        await eventually(lambda: hanging(admin, db))
        await operator.stop()
    assert reconciler.pool.is_closing()
    assert await can_log_in(server, db, old)

    new = await password_of(client, db)
    assert not await can_log_in(server, db, new)
    await start()
    await eventually(lambda: can_log_in(server, db, new))
    assert not await can_log_in(server, db, old)
