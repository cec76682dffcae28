import asyncio
import logging
import socket
import subprocess
import sys

import aiohttp
import anyio
import pytest
from prometheus_client import REGISTRY, Counter

from ctrlpy.manager.endpoints import parse_address, serve_metrics, serve_probes
from ctrlpy.manager.health import Health


async def get(bound, path):
    async with aiohttp.request("GET", f"http://{bound}{path}") as response:
        return response.status, await response.text()


@pytest.mark.parametrize(
    ("address", "parsed"),
    [
        (":8080", ("", 8080)),
        ("127.0.0.1:0", ("127.0.0.1", 0)),
        ("localhost:65535", ("localhost", 65535)),
        ("[::1]:80", ("::1", 80)),
    ],
)
def test_addresses_are_read_as_go_writes_them(address, parsed):
    assert parse_address(address) == parsed


@pytest.mark.parametrize(
    "address", ["", "8080", "host", ":", ":65536", ":-1", "::1:80", "[::1]", "http://a:1", ":80\n"]
)
def test_a_bad_address_is_refused_with_an_example(address):
    with pytest.raises(ValueError, match=r"write HOST:PORT.*:8080"):
        parse_address(address)


async def test_probes_answer_as_controller_runtimes_do_and_log_nothing(caplog):
    def unsynced():
        raise RuntimeError("Pods are not listed yet")

    caplog.set_level(logging.INFO)
    health = Health(timeout=60)
    async with serve_probes(health, "127.0.0.1:0") as bound:
        assert await get(bound, "/readyz") == (200, "ok")
        health.add_readiness("cache", unsynced)
        health.add_readiness("db/main", lambda: None)
        failed = "[-]cache failed: Pods are not listed yet\n[+]db/main ok\nreadyz check failed\n"
        expected = {
            "/healthz": (200, "ok"),
            "/healthz/": (200, "ok"),
            "/healthz/ping": (200, "ok"),
            "/healthz?verbose": (200, "[+]ping ok\nhealthz check passed\n"),
            "/healthz/cache": (404, "no such check; there are: ['ping']\n"),
            "/readyz": (500, failed),
            "/readyz/cache": (500, "internal server error: Pods are not listed yet\n"),
            "/readyz/db/main": (200, "ok"),
            "/readyz?exclude=cache": (200, "ok"),
            "/readyz?exclude=cache&exclude=typo&verbose": (
                200,
                "[+]cache excluded: ok\n[+]db/main ok\n"
                'warn: some health checks cannot be excluded: no matches for "typo"\n'
                "readyz check passed\n",
            ),
        }
        assert {path: await get(bound, path) for path in expected} == expected
    assert not caplog.records


async def test_metrics_include_the_users_own():
    counter = Counter("widgets_polished", "Widgets polished.")
    try:
        counter.inc(3)
        async with serve_metrics("localhost:0") as bound:
            status, text = await get(bound, "/metrics")
    finally:
        REGISTRY.unregister(counter)
    assert status == 200
    assert "widgets_polished_total 3.0\n" in text
    assert "# TYPE workqueue_depth gauge\n" in text


async def test_an_ipv6_address_is_reported_in_brackets():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with serve_probes(Health(), "[::1]:0") as bound:
        assert bound.startswith("[::1]:")
        assert await get(bound, "/healthz") == (200, "ok")


async def test_a_port_in_use_is_named():
    async with serve_probes(Health(), "127.0.0.1:0") as bound:
        with pytest.raises(OSError, match=f"cannot serve metrics on {bound}: the port is in use"):
            async with serve_metrics(bound):
                pass


async def test_cancellation_frees_the_port_even_with_a_check_running():
    health, started = Health(timeout=600), asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    health.add_readiness("hangs", hang)
    with anyio.CancelScope() as scope:
        async with serve_probes(health, "127.0.0.1:0") as bound:
            request = asyncio.create_task(get(bound, "/readyz"))
            await started.wait()
            scope.cancel()
            await anyio.sleep_forever()
    with pytest.raises(aiohttp.ClientError):
        await request
    async with serve_probes(Health(), bound):
        assert await get(bound, "/readyz") == (200, "ok")


def test_the_web_server_is_not_imported_until_it_serves():
    program = "import sys, ctrlpy.manager.endpoints; assert 'aiohttp.web' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
