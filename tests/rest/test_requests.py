import asyncio
import gc
import json
import logging
import os
import time
from itertools import pairwise

import pytest
from aiohttp.client_proto import ResponseHandler
from kubernetes_asyncio.client import CustomObjectsApi
from prometheus_client import REGISTRY

from ctrlpy import rest
from ctrlpy.rest import Config, Connection, attempts
from ctrlpy.testing import eventually
from tests.rest.clusters import account_token, connect, get, named, post, username
from tests.widgets import Gadget, install


async def test_refusals_become_typed_errors_that_name_action_and_reason(direct, maps):
    await post(direct, maps, named("a"))
    stale = json.dumps({"metadata": {"name": "a", "resourceVersion": "1"}}).encode()
    cases = [
        (rest.AlreadyExists, post(direct, maps, named("a")), 'create it: configmaps "a" already'),
        (rest.NotFound, get(direct, f"{maps}/b"), 'get it: configmaps "b" not found'),
        (rest.KindNotServed, get(direct, "/apis/no.example.com/v1/things"), "could not find"),
        (rest.KindNotServed, get(direct, "/api/v1/things"), "could not find"),
        (rest.Invalid, post(direct, maps, named("A!")), "metadata.name"),
        (rest.BadRequest, post(direct, maps, named("c", data=3)), "cannot unmarshal"),
        (rest.TooLarge, post(direct, maps, named("d", data={"k": "x" * (4 << 20)})), "limit"),
        (rest.Conflict, direct.request("PUT", f"{maps}/a", action="put", body=stale), "modified"),
    ]
    errors = await asyncio.gather(*(call for _, call, _ in cases), return_exceptions=True)
    for (expected, _, text), error in zip(cases, errors, strict=True):
        assert type(error) is expected, error
        assert text in error.message
        assert not error.may_have_landed


async def test_a_version_from_the_future_is_expired(direct, maps):
    with pytest.raises(rest.Expired, match="Too large resource version"):
        await get(direct, maps, params={"resourceVersion": "99999999999"})


async def test_a_missing_verb_is_named_and_granting_it_needs_no_reconnect(
    direct, sandbox, namespace, maps, tmp_path
):
    token = await account_token(direct, namespace, "reader")
    async with connect(tmp_path, sandbox, user={"token": token}) as reader:
        with pytest.raises(rest.Forbidden, match='cannot create resource "configmaps"'):
            await post(reader, maps, named("a"), sensitive=True)
        binding = named(
            "reader",
            roleRef={"kind": "ClusterRole", "name": "cluster-admin"},
            subjects=[{"kind": "ServiceAccount", "name": "reader"}],
        )
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
        await post(direct, f"{rbac}/rolebindings", binding)

        async def allowed():
            try:
                return await post(reader, maps, named("a"))
            except rest.Forbidden:
                return None

        await eventually(allowed)


async def test_a_throttled_write_waits_as_told(proxied, proxy, maps):
    proxy.respond(429, headers={"Retry-After": "1"}, count=1)
    await post(proxied, maps, named("a"))
    first, second = proxy.requests
    assert second.received - first.received >= 1


@pytest.mark.parametrize("told", ["3600", "Fri, 31 Dec 2100 00:00:00 GMT"])
async def test_a_long_wait_is_left_to_the_caller(proxied, proxy, maps, told):
    proxy.respond(429, headers={"Retry-After": told})
    with pytest.raises(rest.Unavailable) as caught:
        await get(proxied, maps)
    assert caught.value.retry_after >= 3600
    assert len(proxy.requests) == 1


async def test_reads_are_retried_with_growing_waits_but_not_for_ever(proxied, proxy, maps):
    proxy.respond(503, count=2)
    assert (await get(proxied, maps))["kind"] == "ConfigMapList"
    proxy.respond(500)
    with pytest.raises(rest.Unavailable):
        await get(proxied, maps)
    times = [request.received for request in proxy.requests[3:]]
    assert len(times) == 5
    assert all(b - a >= 0.005 * 2**n for n, (a, b) in enumerate(pairwise(times)))


@pytest.mark.parametrize("code", [200, 404, 409, 410, 502])
async def test_an_html_page_is_never_taken_for_the_servers_answer(proxied, proxy, maps, code):
    proxy.respond(code, body="<html>Authorization: Bearer hunter2</html>")
    with pytest.raises(rest.Unavailable, match="text/html") as caught:
        await get(proxied, maps)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("fault", ["lost answer", "500"])
async def test_a_write_that_may_have_landed_is_sent_once(proxied, proxy, maps, method, fault):
    await get(proxied, maps)
    proxy.respond(500, count=1) if fault == "500" else proxy.drop_responses(count=1)
    with pytest.raises(rest.Unavailable) as caught:
        await proxied.request(method, f"{maps}/a", action="write", body=b"{}")
    assert caught.value.may_have_landed
    assert [request.method for request in proxy.requests] == ["GET", method]


async def test_a_repeated_write_remembers_that_it_may_have_landed(proxied, proxy, maps):
    proxy.drop_responses(count=1)
    with pytest.raises(rest.AlreadyExists) as caught:
        await post(proxied, maps, named("a"), repeatable=True)
    assert caught.value.may_have_landed


async def test_a_write_to_an_absent_server_surely_did_not_land(proxied, proxy, maps):
    with proxy.refuse(), pytest.raises(rest.ConnectionFailed, match="cannot connect") as caught:
        await post(proxied, maps, named("a"))
    assert not caught.value.may_have_landed
    await post(proxied, maps, named("a"))


async def test_redirects_are_not_followed(proxied, proxy, maps):
    proxy.respond(307, body="", headers={"Location": f"{proxy.url}/version"}, count=1)
    with pytest.raises(rest.ApiError, match="redirect"):
        await get(proxied, maps)
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("body", [None, b"{}"])
@pytest.mark.parametrize("veto", [TimeoutError(), OSError(), rest.Unavailable("not the leader")])
async def test_before_send_can_stop_any_attempt(proxied, proxy, maps, body, veto):
    proxy.respond(429, count=1)
    calls = []

    def before_send():
        calls.append(None)
        if len(calls) == 2:
            raise veto

    with pytest.raises(type(veto)) as caught:
        await proxied.request("DELETE", maps, action="clear", body=body, before_send=before_send)
    assert caught.value is veto
    await get(proxied, maps)
    assert [request.method for request in proxy.requests] == ["DELETE", "GET"]


async def test_a_full_lane_delays_neither_leases_nor_the_last_check(proxied, proxy, maps):
    hang = proxy.hang(path="/version")
    held = [asyncio.create_task(get(proxied, "/version", timeout=200)) for _ in range(64)]
    await eventually(lambda: hang.hits >= 64)
    checked = []
    queued = asyncio.create_task(
        post(proxied, maps, named("a"), before_send=lambda: checked.append(time.monotonic()))
    )
    await post(proxied, maps, named("b"), lane="lease", timeout=8)
    assert not checked
    hang.heal()
    await asyncio.gather(queued, *held)
    assert len(checked) == 1


async def test_timeout_bounds_the_whole_call(proxied, proxy, maps):
    await get(proxied, maps)
    proxy.hang()
    with pytest.raises(rest.ConnectionFailed, match=r"within 0\.3 s") as caught:
        await post(proxied, maps, named("a"), timeout=0.3)
    assert caught.value.may_have_landed


async def test_an_answer_over_the_limit_is_refused(direct, maps, monkeypatch):
    await post(direct, maps, named("a", data={"k": "<" * 1_000_000}))
    assert len((await get(direct, f"{maps}/a"))["data"]["k"]) == 1_000_000
    monkeypatch.setattr(attempts, "MAX_BODY_BYTES", 1 << 20)
    with pytest.raises(rest.TooLarge, match="over 1 MiB"):
        await get(direct, f"{maps}/a")


async def test_each_warning_is_logged_once(direct, maps, caplog):
    with caplog.at_level(logging.WARNING):
        for name in "ab":
            await post(direct, maps, named(name, colour="red"))
    assert caplog.text.count('unknown field "colour"') == 1


async def test_requests_are_counted_and_name_their_sender(direct, sandbox, maps):
    labels = {"code": "201", "method": "POST", "host": sandbox.url.removeprefix("https://")}
    before = REGISTRY.get_sample_value("rest_client_requests_total", labels) or 0
    stored = await post(direct, maps, named("a", data={"k": "v"}))
    assert REGISTRY.get_sample_value("rest_client_requests_total", labels) == before + 1
    assert stored["metadata"]["managedFields"][0]["manager"] == "ctrlpy"


async def test_a_connection_opens_and_closes_in_different_tasks(proxy):
    connection = Connection(Config.load(kubeconfig=proxy.kubeconfig))
    await asyncio.create_task(connection.__aenter__())
    assert await username(connection) == "admin"
    hang = proxy.hang()
    pending = asyncio.create_task(get(connection, "/version"))
    await eventually(lambda: hang.hits)
    await asyncio.create_task(connection.__aexit__(None, None, None))
    with pytest.raises(rest.ConnectionFailed, match="closed"):
        await pending
    with pytest.raises(RuntimeError, match="not connected"):
        await username(connection)


async def test_a_request_cancelled_as_its_handshake_ends_leaves_no_socket_open(
    sandbox, monkeypatch
):
    sockets, connection_made = [], ResponseHandler.connection_made

    def cancel(protocol, transport):
        connection_made(protocol, transport)
        sockets.append(transport.get_extra_info("socket"))
        # As if the server never answered the goodbye.
        transport._ssl_protocol._transport.pause_reading()
        request.cancel()

    monkeypatch.setattr(ResponseHandler, "connection_made", cancel)
    async with Connection(Config.load(kubeconfig=sandbox.kubeconfig)) as connection:
        request = asyncio.create_task(get(connection, "/version"))
        await asyncio.wait([request])
    assert [each.fileno() for each in sockets] == [-1]


async def test_abandoned_requests_and_watches_leave_no_socket_open(sandbox, maps, watch, tmp_path):
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    async with connect(tmp_path, sandbox) as connection:
        async with watch(connection):
            await get(connection, maps)
        with pytest.raises(rest.ConnectionFailed):
            # The server waits some seconds for this version to come.
            await get(connection, maps, params={"resourceVersion": "99999999999"}, timeout=0.1)
    assert len(os.listdir("/dev/fd")) <= before


async def test_a_write_succeeds_however_many_warnings_it_earns(direct, namespace, client):
    await install(client, Gadget)
    gadgets = f"/apis/test.example.com/v1/namespaces/{namespace}/gadgets"
    unknown = {f"x{number}": 0 for number in range(200)}
    gadget = named("a", apiVersion="test.example.com/v1", kind="Gadget", **unknown)
    assert (await post(direct, gadgets, gadget))["metadata"]["name"] == "a"
    async with direct.api_client() as api:
        create = CustomObjectsApi(api).create_namespaced_custom_object
        stored = await create("test.example.com", "v1", namespace, "gadgets", gadget | named("b"))
    assert stored["metadata"]["name"] == "b"


async def test_the_servers_plain_text_throttling_is_named_as_such(proxied, proxy, maps):
    headers = {"Content-Type": "text/plain; charset=utf-8", "Retry-After": "100"}
    proxy.respond(429, body="Too many requests, please try again later.\n", headers=headers)
    with pytest.raises(rest.Unavailable, match="get it: too many requests") as caught:
        await get(proxied, maps)
    assert (caught.value.reason, caught.value.retry_after) == ("TooManyRequests", 100)


@pytest.mark.parametrize("size", [1_800_000, 2_500_000])
async def test_an_object_that_etcd_refuses_is_too_large(direct, namespace, client, size):
    await install(client, Gadget)
    gadgets = f"/apis/test.example.com/v1/namespaces/{namespace}/gadgets"
    spec = {"data": {"k": "x" * size}}
    gadget = named("a", apiVersion="test.example.com/v1", kind="Gadget", spec=spec)
    with pytest.raises(rest.TooLarge):
        await post(direct, gadgets, gadget)
