import asyncio
import socket
import time

import pytest

from ctrlpy.rest import Config, Connection, ConnectionFailed, Timers
from ctrlpy.testing import eventually
from tests.rest.clusters import connect, get, named, post

# Far below the timers that a test leaves at their defaults, and far above those it shortens.
PATIENCE = 9


def through(proxy, **timers):
    config = Config.load(kubeconfig=proxy.kubeconfig)
    return Connection(config, timers=Timers(retry=0.01, **timers))


async def fill_pool(connection, proxy):
    with proxy.hang() as hang:
        reads = asyncio.gather(*(get(connection, "/version") for _ in range(8)))
        await eventually(lambda: hang.hits >= 8)
    await reads


async def drain(stream):
    return [line async for lines in stream for line in lines]


def test_the_default_timers_notice_silence_within_30_seconds():
    timers = Timers()
    assert timers.watch * 1.6 + timers.watch_grace < 25 < timers.silence < 28


@pytest.mark.parametrize("seconds", [0, -1, float("inf"), float("nan")])
def test_a_timer_is_a_finite_time_above_zero(seconds):
    with pytest.raises(ValueError, match=r"Timers\.watch must be"):
        Timers(watch=seconds)


async def test_a_dead_watch_takes_requests_and_the_pool_with_it(proxy, maps, watch):
    async with through(proxy, watch=0.5, watch_grace=0.4) as connection:
        await fill_pool(connection, proxy)
        async with asyncio.timeout(PATIENCE), watch(connection) as stream:
            proxy.stall()
            write = asyncio.create_task(post(connection, maps, named("a")))
            with pytest.raises(ConnectionFailed, match="silent"):
                await drain(stream)
            with pytest.raises(ConnectionFailed, match="silent") as caught:
                await write
            assert caught.value.may_have_landed
            await post(connection, maps, named("b"))


async def test_a_watch_opened_on_a_dead_pooled_connection_fails(proxy, maps, watch):
    async with through(proxy, watch=0.5, watch_grace=0.4) as connection:
        await get(connection, maps)
        proxy.stall()
        with pytest.raises(ConnectionFailed, match="silent"):
            async with asyncio.timeout(PATIENCE), watch(connection):
                pass


async def test_a_read_meets_only_one_of_many_dead_connections(proxy, maps):
    async with through(proxy, read_silence=0.4) as connection:
        await fill_pool(connection, proxy)
        proxy.stall()
        async with asyncio.timeout(PATIENCE):
            assert (await get(connection, maps))["items"] == []


async def test_a_lease_that_times_out_gets_a_new_connection_next_time(proxy, maps):
    async with through(proxy) as connection:
        await fill_pool(connection, proxy)
        proxy.stall()
        with pytest.raises(ConnectionFailed):
            await post(connection, maps, named("a"), lane="lease", timeout=0.2)
        await post(connection, maps, named("b"), lane="lease", timeout=PATIENCE)


async def test_a_write_notices_silence_without_any_watch(proxy, maps):
    async with through(proxy, silence=0.3, watch_grace=0.4) as connection:
        proxy.hang(count=1)
        with pytest.raises(ConnectionFailed, match="silent"):
            await post(connection, maps, named("a"), timeout=PATIENCE)


async def test_slow_requests_succeed_beside_a_healthy_watch(proxy, maps, watch):
    async with (
        through(proxy, watch=60, read_silence=0.2, silence=0.3) as connection,
        watch(connection),
    ):
        await get(connection, maps)
        proxy.delay_responses(0.8)
        await asyncio.gather(get(connection, maps), post(connection, maps, named("a")))


async def test_one_hung_watch_spares_a_slow_write_while_old_connections_work(proxy, maps, watch):
    async with through(proxy, watch=0.5, watch_grace=2) as connection:
        await fill_pool(connection, proxy)

        async def keep_reading():
            while True:
                await get(connection, "/version")
                await asyncio.sleep(0.05)

        async with watch(connection) as stream:
            proxy.stall(watch=True)
            with proxy.hold_responses(method="POST"):
                write = asyncio.create_task(post(connection, maps, named("a")))
                reader = asyncio.create_task(keep_reading())
                with pytest.raises(ConnectionFailed):
                    await drain(stream)
        reader.cancel()
        assert (await write)["metadata"]["name"] == "a"


async def test_a_blocked_event_loop_is_not_silence(proxy, maps):
    async with through(proxy, silence=1.5, watch_grace=0.2) as connection:
        with proxy.hold_responses() as held:
            write = asyncio.create_task(post(connection, maps, named("a")))
            await eventually(lambda: held.hits)
            time.sleep(1.6)  # noqa: ASYNC251
            # The ticker is overdue, and gets its turn while there is still no answer.
            await asyncio.sleep(0.01)
        assert (await write)["metadata"]["name"] == "a"


async def test_a_quiet_watch_ends_normally(proxy, watch):
    async with (
        through(proxy, watch=0.5) as connection,
        watch(connection) as stream,
    ):
        assert all(b'"BOOKMARK"' in line for line in await drain(stream))
    expected = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": "1"}
    assert proxy.requests[0].query.items() >= expected.items()


async def test_a_handshake_that_is_never_answered_times_out(sandbox, tmp_path, maps):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        cluster = {"server": f"https://127.0.0.1:{mute.getsockname()[1]}"}
        timers = Timers(connect=0.1, watch_grace=0.2, retry=0.01)
        async with connect(tmp_path, sandbox, cluster=cluster, timers=timers) as connection:
            with pytest.raises(ConnectionFailed, match="no connection within") as caught:
                await post(connection, maps, named("a"), timeout=PATIENCE)
    assert not caught.value.may_have_landed
