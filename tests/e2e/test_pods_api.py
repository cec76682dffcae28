"""Logs, exec, port-forwarding and Jobs, on real containers."""

import asyncio
import contextlib
import random
import urllib.request
from urllib.parse import urlsplit

import pytest
import yaml

import ctrlpy
from checks.node.base_images import PYTHON
from ctrlpy import Client, Config, ExecError, Reconciler, SyncClient, Timers, workloads
from ctrlpy.api.batch_v1 import Job
from ctrlpy.api.core_v1 import ConfigMap, Pod
from ctrlpy.client.sync import LoopAccess
from ctrlpy.context import write_guard
from ctrlpy.testing import eventually
from tests.e2e.pods import pod
from tests.test_doc_samples import ON_A_NODE, Samples

ECHO, WEB, CLOSED = 7000, 8080, 9999
SERVERS = f"""
import http.server, socketserver, threading

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)

echo = socketserver.ThreadingTCPServer(("127.0.0.1", {ECHO}), Echo)
web = http.server.ThreadingHTTPServer(("127.0.0.1", {WEB}), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=echo.serve_forever).start()
print("listening", flush=True)
web.serve_forever()
"""
BLOB = random.Random(1).randbytes(5 << 20)


async def started(client, wanted):
    created = await client.create(wanted)

    async def has_started():
        return (await client.get(Pod, *created.key)).status.phase != "Pending"

    await eventually(has_started, timeout=120, interval=0.1)
    return created


@pytest.fixture
async def shell(client, namespace):
    return await started(client, pod("shell", namespace, "sleep", "600"))


@pytest.fixture
async def server(client, namespace):
    options = {"image": PYTHON, "container": {"workingDir": "/tmp"}}
    made = await started(client, pod("server", namespace, "python", "-c", SERVERS, **options))

    async def listens():
        return "listening" in await client.logs(made)

    await eventually(listens, timeout=60, interval=0.1)
    return made


async def echoed(address, data):
    reader, writer = await asyncio.open_connection(*address)
    try:
        writer.write(data)
        return await reader.readexactly(len(data))
    finally:
        writer.close()


async def test_exec_tells_the_exit_code_and_keeps_the_streams_apart(client, shell):
    words = ["a b", "", "&x=é+%20", "$HOME"]
    result = await client.exec(shell, ["printf", "%s|", *words])
    assert result and (result.stdout, result.stderr) == ("a b||&x=é+%20|$HOME|", "")

    failing = ["sh", "-c", "echo out; echo err >&2; exit 3"]
    with pytest.raises(ExecError, match=r"/shell: sh exited with 3: err$") as raised:
        await client.exec(shell, failing)
    result = await client.exec(shell, failing, check=False)
    assert not result and result == raised.value.result
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")

    with pytest.raises(ctrlpy.ApiError, match="executable file not found"):
        await client.exec(shell, ["no-such-program"], check=False)
    with pytest.raises(ctrlpy.BadRequest, match="container other is not valid"):
        await client.exec(shell, ["true"], container="other")


async def test_stdin_arrives_whole_and_ends(client, shell):
    for data in (b"", b"\xff\x00", BLOB):
        assert (await client.exec(shell, ["cat"], stdin=data, timeout=30)).stdout_bytes == data
    assert (await client.exec(shell, ["cat"], stdin="é", timeout=30)).stdout == "é"
    assert (await client.exec(shell, ["cat"], timeout=30)).stdout == ""
    assert await client.exec(shell, ["true"], stdin="never read", timeout=30)


async def test_output_is_bounded_or_streamed(client, shell):
    with pytest.raises(ctrlpy.TooLarge, match="on_stdout"):
        await client.exec(shell, ["yes"], max_bytes=1 << 20)
    pieces = []
    zeros = ["head", "-c", "3000000", "/dev/zero"]
    result = await client.exec(shell, zeros, on_stdout=pieces.append, max_bytes=10)
    assert b"".join(pieces) == bytes(3000000) and result.stdout == ""

    def full_disk(_):
        raise OSError("no space left")

    with pytest.raises(OSError, match="no space left"):
        await client.exec(shell, zeros, on_stdout=full_disk)

    pieces.clear()
    result = await client.exec(shell, ["sh", "-c", "echo a; echo b >&2"], on_stderr=pieces.append)
    assert (pieces, result.stdout, result.stderr) == ([b"b\n"], "a\n", "")
    with pytest.raises(TimeoutError, match="may still be running"):
        await client.exec(shell, ["sleep", "60"], timeout=1)


async def test_a_quiet_command_outlasts_the_timers_of_a_request(kubeconfig, shell):
    async with Client.connect(
        Config.load(kubeconfig=kubeconfig), timers=Timers(request=4)
    ) as client:
        assert (await client.exec(shell, ["sh", "-c", "sleep 5; echo ok"])).stdout == "ok\n"


async def test_a_command_whose_pod_is_deleted_is_no_success(client, shell):
    begun = asyncio.Event()
    slow = ["sh", "-c", "echo begun; sleep 60"]
    running = asyncio.create_task(client.exec(shell, slow, on_stdout=lambda _: begun.set()))
    await begun.wait()
    await client.delete(shell)
    with pytest.raises((ExecError, ctrlpy.ApiError)):
        await running


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_cut_connection_is_no_success(kubectl, tmp_path, server, ending):
    document = yaml.safe_load(kubectl("config", "view", "--minify", "--flatten"))
    cluster = document["clusters"][0]["cluster"]
    real, ends = urlsplit(cluster["server"]), []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        ends.append(writer.transport)
        back, forth = await asyncio.open_connection(real.hostname, real.port)
        await asyncio.gather(copy(reader, forth), copy(back, writer))

    def cut(_):
        for end in ends:
            getattr(end, ending)()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as middle:
        cluster["server"] = f"https://127.0.0.1:{middle.sockets[0].getsockname()[1]}"
        cluster["tls-server-name"] = real.hostname
        (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(document))
        async with Client.connect(Config.load(kubeconfig=path)) as client:
            slow = ["sh", "-c", "echo begun; sleep 60"]
            with pytest.raises(ctrlpy.ConnectionFailed) as raised:
                await client.exec(server, slow, on_stdout=cut, check=False, timeout=20)
            assert raised.value.may_have_landed
            with pytest.raises(ctrlpy.ConnectionFailed):
                await client.logs(server, follow=True, on_line=cut, timeout=20)


async def test_the_samples_of_the_manual_run(client, operate, namespace, monkeypatch):
    script = "echo hi >/tmp/index.html; httpd -p 8080 -h /tmp; echo up; sleep 600"
    web = await started(client, pod("web", namespace, "sh", "-c", script))
    ended = await started(client, pod("ended", namespace, "echo", "bye"))
    await eventually(lambda: client.logs(web))
    samples = Samples(ON_A_NODE, monkeypatch, client=client, namespace=namespace)

    class Declaring(Reconciler[ConfigMap]):
        def setup(self, builder):
            samples.give(builder=builder)

        async def reconcile(self, _):
            pass

    async def choose(chosen):
        samples.give(pod=chosen)

    await operate(Declaring(), manual=True)
    samples.before = {"(pod, ": lambda: choose(web), "follow=True": lambda: choose(ended)}
    await samples.run()
    assert not samples.not_run
    assert (samples.names.text, samples.names.page) == ("bye\n", "hi\n")


async def test_logs(client, namespace):
    script = r"seq 3; echo; until [ -e /tmp/go ]; do sleep 0.1; done; printf 'caf\303\251 \377'"
    talker = await started(client, pod("talker", namespace, "sh", "-c", script))
    lines = []
    following = asyncio.create_task(client.logs(talker, follow=True, on_line=lines.append))
    await eventually(lambda: lines == ["1", "2", "3", ""])
    assert await client.logs(talker, since=3600) == "1\n2\n3\n\n"
    assert await client.logs(talker, tail=2) == "3\n\n"
    assert await client.logs(talker, tail=0) == ""
    assert (await client.logs(talker, timestamps=True)).splitlines()[0].endswith("Z 1")
    with pytest.raises(ctrlpy.TooLarge, match="`tail`"):
        await client.logs(talker, max_bytes=3)
    with pytest.raises(ctrlpy.BadRequest, match="previous terminated container"):
        await client.logs(talker, previous=True)
    with pytest.raises(TimeoutError, match="read the log of Pod"):
        await client.logs(talker, follow=True, timeout=0.5)
    await client.exec(talker, ["sh", "-c", "(sleep 0.5; touch /tmp/go) >/dev/null 2>&1 &"])
    assert await following == ""
    assert lines[4:] == ["café \ufffd"]


async def test_a_forwarded_port_carries_several_connections_at_once(client, server):
    await client.exec(server, ["sh", "-c", "cat >/tmp/blob; exit $?"], stdin=BLOB)
    async with client.port_forward(server, ECHO) as address:
        messages = [BLOB, *(bytes([n]) * 100_000 for n in range(4))]
        assert await asyncio.gather(*(echoed(address, each) for each in messages)) == messages

        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"last words")
        writer.write_eof()
        assert await reader.read() == b"last words"
        writer.close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*address)

    async with client.port_forward(server, WEB) as (host, port):

        def download():
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://{host}:{port}/blob") as response:
                return response.read()

        assert await asyncio.to_thread(download) == BLOB

        reader, writer = await asyncio.open_connection(host, port)
        writer.write(b"GET /blob HTTP/1.0\r\n\r\n")
        assert (await reader.read()).endswith(BLOB)
        writer.close()


async def test_a_closed_port_is_named_as_the_cause(client, shell):
    with pytest.raises(ctrlpy.ConnectionFailed, match=f"port {CLOSED} of Pod .*refused") as raised:
        async with client.port_forward(shell, CLOSED) as address:
            await echoed(address, b"hello")
    assert isinstance(raised.value.__cause__, ConnectionError)


async def test_the_blocking_client_names_a_closed_port_too(client, shell):
    (access := LoopAccess()).open()

    def connect():
        with SyncClient(client, access).port_forward(shell, CLOSED) as (host, port):
            urllib.request.urlopen(f"http://{host}:{port}/").close()

    with pytest.raises(ctrlpy.ConnectionFailed, match=f"port {CLOSED} of Pod .*refused") as raised:
        await asyncio.to_thread(connect)
    assert isinstance(raised.value.__cause__, OSError)


async def test_an_open_connection_carries_nothing_once_the_lease_is_lost(client, server):
    leading = True

    def guard():
        if not leading:
            raise ctrlpy.LeadershipLost

    token = write_guard.set(guard)
    forward = client.port_forward(server, ECHO)
    write_guard.reset(token)
    with pytest.raises(ctrlpy.LeadershipLost):
        async with forward as address:
            reader, writer = await asyncio.open_connection(*address)
            writer.write(b"a")
            assert await reader.read(1) == b"a"
            leading = False
            writer.write(b"b")
            await reader.read(1)


async def test_a_forwarded_port_never_leads_to_a_namesake(client, namespace, shell):
    with pytest.raises(ctrlpy.NotFound, match="replaced"):
        async with client.port_forward(shell, ECHO) as address:
            await client.delete(shell, grace_period=0)
            await started(client, pod("shell", namespace, "sleep", "600"))
            await echoed(address, b"hello")


async def test_the_declared_rights_are_enough(client, operate, namespace, server):
    seen = []

    class Visitor(Reconciler[ConfigMap]):
        def setup(self, builder):
            builder.needs(Pod, "get")
            builder.needs(Pod, "get", subresource="log")
            builder.needs(Pod, "get", "create", subresource="exec")
            builder.needs(Pod, "get", "create", subresource="portforward")

        async def reconcile(self, _):
            async with self.client.port_forward(server, ECHO) as address:
                answer = await echoed(address, b"hello")
            result = await self.client.exec(server, ["echo", "ran"])
            seen.append((answer, result.stdout, await self.client.logs(server)))

    await client.create(ConfigMap.from_dict({"metadata": {"name": "a", "namespace": namespace}}))
    await operate(Visitor(), least_privilege=True, namespaces=[namespace])
    await eventually(lambda: seen, timeout=30)
    assert seen[0] == (b"hello", "ran\n", "listening\n")


async def test_readiness_follows_real_jobs(client, namespace):
    async def says(name, words):
        async def judged():
            return words in workloads.readiness(await client.get(Job, name, namespace)).message

        await eventually(judged, timeout=60, interval=0.2)
        return await client.get(Job, name, namespace)

    for name in ("true", "false"):
        template = {"spec": pod(name, namespace, name).to_dict()["spec"]}
        spec = {"template": template, "backoffLimit": 0, "suspend": name == "true"}
        metadata = {"name": name, "namespace": namespace}
        await client.create(Job.from_dict({"metadata": metadata, "spec": spec}))
    await client.patch(await says("true", "suspended"), {"spec": {"suspend": False}})
    assert workloads.has_failed(
        await says("false", "failed: Job has reached the specified backoff")
    )

    async def complete():
        return workloads.readiness(await client.get(Job, "true", namespace))

    await eventually(complete, timeout=60, interval=0.2)
