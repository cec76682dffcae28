"""Clients that write all the time, try the next server after an error, and read everything back.

A slow answer is no failure, because containers on a busy machine are slow. A write fails if no
server takes it within two minutes, or if too few servers accept a connection at all. The kernel
answers that for a process, however slow the process is.
"""

import asyncio
import base64
import contextlib
import itertools
import time

import aiohttp

from ctrlpy.api.core_v1 import Pod
from ctrlpy.testing import eventually

_ERRORS = (aiohttp.ClientError, OSError)


class _Writer:
    port: int

    def __init__(self, client, namespace, labels, tls=None):
        self._client, self._namespace, self._labels = client, namespace, labels
        self._tls = tls
        self._keys = (f"key-{number}" for number in itertools.count())
        self._hosts, self._needed = [], 1
        self.acknowledged, self.failures = [], []

    @contextlib.asynccontextmanager
    async def writing(self):
        """At the end, no write has failed, and each server has every key that was acknowledged."""
        connector = aiohttp.TCPConnector(ssl=self._tls or True, force_close=True)
        async with aiohttp.ClientSession(connector=connector) as self._http:
            task = asyncio.create_task(self._write_for_ever())
            try:
                await self._has_written(task)
                yield self
                await self._has_written(task)
            finally:
                task.cancel()
                await asyncio.wait([task])
            assert not self.failures, "\n".join(self.failures)
            await eventually(self._read_back, timeout=120, interval=1)

    async def _has_written(self, task):
        before = len(self.acknowledged)
        await eventually(
            lambda: task.result() if task.done() else len(self.acknowledged) > before, timeout=150
        )

    async def _write_for_ever(self):
        for key in self._keys:
            if failure := await self._write(key):
                self.failures.append(f"{time.strftime('%X')} {key}: {failure}")
            else:
                self.acknowledged.append(key)
            await asyncio.sleep(0.2)

    async def _write(self, key):
        deadline, patience = time.monotonic() + 120, 2
        while time.monotonic() < deadline:
            for host in self._hosts:
                with contextlib.suppress(*_ERRORS):
                    await asyncio.wait_for(self._put(host, key), patience)
                    self._hosts = [*self._hosts[1:], self._hosts[0]]
                    return None
                patience = min(patience + 2, 20)
                hosts = await self._find_hosts()
                alive = sum(await asyncio.gather(*map(self._accepts, hosts)))
                if alive < self._needed:
                    return f"{alive} servers are up, and {self._needed} are needed"
            self._hosts = await self._find_hosts()
            await asyncio.sleep(0.1)
        return "no server has taken it"

    async def _read_back(self):
        hosts = await self._find_hosts()
        assert hosts
        for host in hosts:
            try:
                stored = await asyncio.wait_for(self._stored(host), 30)
            except _ERRORS as error:
                raise AssertionError(f"{host}: {error!r}") from error
            assert set(self.acknowledged) - stored == set(), f"{host} has lost keys"

    async def _find_hosts(self):
        pods = await self._client.list(Pod, namespace=self._namespace, labels=self._labels)
        return [pod.status.pod_ip for pod in pods if pod.status.pod_ip]

    async def _accepts(self, host):
        try:
            _, stream = await asyncio.wait_for(asyncio.open_connection(host, self.port), 10)
        except OSError:
            return False
        stream.close()
        return True

    async def _request(self, method, host, path, body=None, *, also=None):
        url = f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"
        async with self._http.request(method, url, json=body) as response:
            if response.status != also:
                response.raise_for_status()
            return await response.json()


class EtcdWriter(_Writer):
    port = 2379

    async def _put(self, host, key):
        await self._request("POST", host, "/v3/kv/put", {"key": _encoded(key), "value": "eA=="})
        self.members = (await self._request("POST", host, "/v3/cluster/member/list", {}))["members"]
        self._needed = sum(not each.get("isLearner") for each in self.members) // 2 + 1

    async def _stored(self, host):
        keys = {"key": _encoded("key-"), "range_end": _encoded("key."), "keys_only": True}
        found = await self._request("POST", host, "/v3/kv/range", keys)
        return {base64.b64decode(each["key"]).decode() for each in found.get("kvs", ())}


class KubernetesWriter(_Writer):
    port = 6443
    _PATH = "/api/v1/namespaces/default/configmaps"

    async def _put(self, host, key):
        # An attempt that got no answer may have landed.
        await self._request("POST", host, self._PATH, {"metadata": {"name": key}}, also=409)

    async def _stored(self, host):
        listed = await self._request("GET", host, self._PATH)
        return {each["metadata"]["name"] for each in listed["items"]}


def _encoded(text):
    return base64.b64encode(text.encode()).decode()
