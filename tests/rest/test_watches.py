import asyncio
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy import rest
from ctrlpy.rest.lines import LineSplitter
from tests.rest.clusters import get, named, post


async def first_event(stream):
    return json.loads((await anext(stream))[0])


async def test_an_event_of_six_megabytes_arrives_whole(direct, maps, watch):
    await post(direct, maps, named("a", data={"k": "<" * 1_000_000}))
    async with watch(direct) as stream:
        (line,) = await anext(stream)
    assert len(line) > 6_000_000
    assert json.loads(line)["object"]["data"]["k"] == "<" * 1_000_000


@pytest.mark.parametrize("fault", ["reset", "cut_watches"])
async def test_a_broken_watch_fails_and_yields_no_partial_event(
    direct, proxied, proxy, maps, fault, watch
):
    async with watch(proxied) as stream:
        await post(direct, maps, named("a"))
        assert (await first_event(stream))["type"] == "ADDED"
        getattr(proxy, fault)()
        await post(direct, maps, named("b"))
        with pytest.raises(rest.ConnectionFailed, match="watch maps: "):
            await anext(stream)


async def test_a_clean_end_in_the_middle_of_an_event_is_a_failure(proxied, proxy, watch):
    proxy.respond(200, body='{"a":1}\n{"b"', headers={"Content-Type": "application/json"})
    seen = []
    with pytest.raises(rest.ConnectionFailed, match="middle of an event"):
        async with watch(proxied) as stream:
            async for lines in stream:
                seen += lines
    assert seen == [b'{"a":1}']


async def test_an_error_event_becomes_an_error(proxied, proxy, watch):
    async with watch(proxied) as stream:
        proxy.expire_watches()
        event = await first_event(stream)
    assert isinstance(rest.error_from_status(event["object"], "watch"), rest.Expired)


async def test_a_throttled_watch_hands_the_wait_to_its_caller(proxied, proxy, watch):
    proxy.respond(429, headers={"Retry-After": "7"})
    with pytest.raises(rest.Unavailable) as caught:
        async with watch(proxied):
            pass
    assert caught.value.retry_after == 7
    assert len(proxy.requests) == 1


async def test_an_error_in_the_body_of_a_watch_passes_through(direct, maps, watch):
    with pytest.raises(OSError, match="mine"):
        async with watch(direct):
            raise OSError("mine")
    # The half-read connection must not have gone back to the pool.
    assert (await get(direct, maps))["items"] == []


async def test_120_watches_hold_up_no_write(direct, maps, watch):
    async with asyncio.timeout(60), contextlib.AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(watch(direct)) for _ in range(120)]
        await post(direct, maps, named("a"))
        await post(direct, maps, named("b"), lane="lease")
        assert (await first_event(streams[-1]))["object"]["metadata"]["name"] == "a"


@given(st.lists(st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r"])).map(b"".join)))
def test_lines_do_not_depend_on_where_chunks_fall(chunks):
    splitter = LineSplitter("watch")
    *whole, rest_of_line = b"".join(chunks).split(b"\n")
    assert [line for chunk in chunks for line in splitter.feed(chunk)] == list(filter(None, whole))
    assert splitter.in_mid_line == bool(rest_of_line)


def test_a_line_is_refused_as_soon_as_it_passes_the_limit():
    splitter, megabyte = LineSplitter("watch"), b"x" * (1 << 20)
    for _ in range(64):
        assert splitter.feed(megabyte) == []
    with pytest.raises(rest.TooLarge, match="64 MiB"):
        splitter.feed(b"x")
