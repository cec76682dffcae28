import asyncio
import gc
import json
import ssl
import threading
import time

import aiohttp
import pytest

from ctrlpy.testing import FaultProxy, eventually


class Api:
    """Plain HTTP through the proxy, on the ConfigMaps of one namespace."""

    def __init__(self, session, namespace):
        self.session = session
        self.watches = []
        self.path = f"/api/v1/namespaces/{namespace}/configmaps"

    async def create(self, name, **data):
        body = {"metadata": {"name": name}, "data": data}
        async with self.session.post(self.path, json=body) as response:
            await response.read()
            return response.status

    async def names(self):
        async with self.session.get(self.path) as response:
            return [item["metadata"]["name"] for item in (await response.json())["items"]]

    async def watch(self, **query):
        query = {"watch": "true", "resourceVersion": "0", **query}
        self.watches.append(response := await self.session.get(self.path, params=query))
        return response

    async def close(self):
        await self.session.close()
        for watch in self.watches:
            watch.close()


def connect(sandbox, proxy):
    return aiohttp.ClientSession(
        proxy.url,
        connector=aiohttp.TCPConnector(
            ssl=ssl.create_default_context(cafile=sandbox.ca_cert), limit=0
        ),
        headers={"Authorization": f"Bearer {sandbox.token}"},
        read_bufsize=1 << 22,
    )


@pytest.fixture
async def api(sandbox, proxy, namespace, caplog):
    api = Api(connect(sandbox, proxy), namespace)
    yield api
    await api.close()
    assert not [r.getMessage() for r in caplog.get_records("call") if r.levelname == "ERROR"]


async def next_name(watch):
    return json.loads(await watch.content.readline())["object"]["metadata"]["name"]


async def is_pending(task):
    await asyncio.wait([task], timeout=0.1)
    return not task.done()


async def test_requests_and_large_events_pass_unchanged_and_are_logged(api, proxy):
    watch = await api.watch()
    assert await api.create("big", text="<" * 500_000) == 201
    assert json.loads(await watch.content.readline())["object"]["data"] == {"text": "<" * 500_000}
    assert await api.names() == ["big"]
    assert [(r.method, r.path, r.query, r.watch, r.status) for r in proxy.requests] == [
        ("GET", api.path, {"watch": "true", "resourceVersion": "0"}, True, 200),
        ("POST", api.path, {}, False, 201),
        ("GET", api.path, {}, False, 200),
    ]


async def test_a_watch_that_the_server_ends_ends_cleanly(api):
    assert await (await api.watch(timeoutSeconds="1")).read() == b""


def test_another_process_can_use_the_kubeconfig(sandbox, proxy, namespace):
    output = sandbox.kubectl(f"--kubeconfig={proxy.kubeconfig}", "get", "ns", namespace, "-oname")
    assert output == f"namespace/{namespace}\n"
    assert proxy.requests[-1].path == f"/api/v1/namespaces/{namespace}"


async def test_the_proxy_lends_no_credentials(api):
    del api.session.headers["Authorization"]
    assert await api.create("a") == 401


async def test_many_watches_do_not_hold_up_a_write(api):
    watches = await asyncio.gather(*(api.watch() for _ in range(120)))
    await api.create("a")
    assert {await next_name(watch) for watch in watches} == {"a"}


async def test_stall_silences_open_connections_but_not_new_ones(api, proxy):
    watch = await api.watch()
    await api.names()
    stall = proxy.stall()
    assert stall.hits == 2
    on_old_connection = asyncio.create_task(api.create("old"))
    await eventually(lambda: len(proxy.requests) == 3)
    assert await api.create("new") == 201
    event = asyncio.create_task(next_name(watch))
    assert await is_pending(event)
    assert await api.names() == ["new"]
    stall.heal()
    assert (await event, await on_old_connection) == ("new", 201)


async def test_reset_breaks_only_the_chosen_connections(api, proxy):
    chosen, other = await api.watch(fieldSelector="metadata.name=a"), await api.watch()
    await api.names()
    assert proxy.reset(path="metadata.name=a").hits == 1
    with pytest.raises(aiohttp.ClientError):
        await chosen.read()
    await api.create("a")
    assert await next_name(other) == "a"


async def test_refuse_plays_a_server_that_is_away_until_healed(api, proxy):
    watch = await api.watch()
    with proxy.refuse():
        with pytest.raises(aiohttp.ClientError):
            await watch.read()
        with pytest.raises(aiohttp.ClientConnectorError) as raised:
            await api.names()
        assert isinstance(raised.value.os_error, ConnectionRefusedError)
    assert await api.names() == []


async def test_a_hung_request_does_not_reach_the_server_until_healed(api, proxy):
    hang = proxy.hang(method="post", count=1)
    hung = asyncio.create_task(api.create("hung"))
    await eventually(lambda: hang.hits)
    await api.create("next")
    assert await api.names() == ["next"]
    proxy.heal()
    assert await hung == 201


async def test_respond_answers_in_the_servers_place_in_the_order_given(api, proxy):
    proxy.respond(429, headers={"Retry-After": "3"}, method="POST", count=1)
    proxy.respond(502, body="<h1>Bad Gateway</h1>", method="POST", count=1)
    assert await api.names() == []
    async with api.session.post(api.path) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "3")
        assert (await response.json())["reason"] == "TooManyRequests"
    async with api.session.post(api.path) as response:
        assert (response.status, response.content_type) == (502, "text/html")
        assert await response.text() == "<h1>Bad Gateway</h1>"
    assert await api.create("a") == 201


async def test_filters_tell_watches_and_continued_lists_from_other_reads(api, proxy):
    proxy.respond(410, path="continue=")
    proxy.respond(504, body={"code": 504}, watch=True)
    assert await api.names() == []
    assert await (await api.watch()).json() == {"code": 504}
    async with api.session.get(api.path, params={"continue": "x"}) as response:
        assert (await response.json())["reason"] == "Expired"


async def test_a_write_whose_response_is_dropped_has_landed(api, proxy):
    proxy.drop_responses(method="POST", count=1)
    with pytest.raises(aiohttp.ClientConnectionError):
        await api.create("a")
    assert await api.create("a") == 409


async def test_the_echo_overtakes_a_held_response(api, proxy):
    watch = await api.watch()
    with proxy.hold_responses(method="POST"):
        write = asyncio.create_task(api.create("a"))
        assert await next_name(watch) == "a"
        assert await is_pending(write)
    assert await write == 201


async def test_a_delayed_response_comes_late(api, proxy):
    proxy.delay_responses(0.3)
    start = time.monotonic()
    assert await api.create("a") == 201
    assert time.monotonic() - start >= 0.3


async def test_delayed_events_come_late_and_in_order(api, proxy):
    watch = await api.watch()
    proxy.delay_events(0.3)
    start = time.monotonic()
    for name in "abc":
        await api.create(name)
    assert await next_name(watch) == "a"
    assert time.monotonic() - start >= 0.3
    assert [await next_name(watch), await next_name(watch)] == ["b", "c"]


async def test_held_events_are_released_by_healing(api, proxy):
    with proxy.hold_events() as hold:
        watch = await api.watch()
        await api.create("a")
        await eventually(lambda: hold.hits)
        event = asyncio.create_task(next_name(watch))
        assert await is_pending(event)
    assert await event == "a"


async def test_a_cut_watch_ends_in_the_middle_of_an_event(api, proxy):
    watch = await api.watch()
    proxy.cut_watches(count=1)
    reading = asyncio.create_task(watch.content.readany())
    await api.create("a")
    half = await reading
    assert half.startswith(b'{"type":"ADDED"')
    assert not half.endswith(b"\n")
    with pytest.raises(aiohttp.ClientPayloadError):
        await watch.read()
    assert await next_name(await api.watch()) == "a"


async def test_an_expired_watch_loses_its_held_events_and_ends_with_410(api, proxy):
    watch = await api.watch()
    hold = proxy.hold_events()
    await api.create("a")
    await eventually(lambda: hold.hits)
    proxy.expire_watches()
    proxy.heal()
    event = json.loads(await watch.read())
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


async def test_closing_in_mid_request_leaves_nothing_open(sandbox, namespace):
    threads = {thread for thread in threading.enumerate() if thread.name == "fault-proxy"}
    with FaultProxy(sandbox) as proxy:
        kubeconfig = proxy.kubeconfig
        api = Api(connect(sandbox, proxy), namespace)
        (await api.watch()).close()
        watch = await api.watch()
        hold = proxy.hold_responses()
        write = asyncio.create_task(api.create("a"))
        await eventually(lambda: hold.hits)
        _, silent = await asyncio.open_connection("127.0.0.1", proxy.url.rpartition(":")[2])
    silent.close()
    for pending in (write, watch.read()):
        with pytest.raises(aiohttp.ClientError):
            await pending
    await api.close()
    gc.collect()
    assert not kubeconfig.exists()
    assert {thread for thread in threading.enumerate() if thread.name == "fault-proxy"} == threads


def test_bad_arguments_are_refused(sandbox, proxy):
    with pytest.raises(TypeError, match="unknown filter verb"):
        proxy.hang(verb="GET")
    with pytest.raises(ValueError, match="count"):
        proxy.hang(count=0)
    with pytest.raises(ValueError, match="seconds"):
        proxy.delay_events(-1)
    with pytest.raises(ValueError, match="status"):
        proxy.respond(42)
    with pytest.raises(RuntimeError, match="`with` block"):
        FaultProxy(sandbox).stall()
