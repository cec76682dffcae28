"""Talks to one member through a forwarded port and etcd's JSON gateway."""

import contextlib
import re
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import anyio

from ctrlpy import ApiError, Client
from ctrlpy.api.core_v1 import Container, Pod, PodSpec

_SECONDS = 15
_ACTIVE_PEER = re.compile(r'^etcd_network_active_peers\{.*Remote="(\w+)".*\} [1-9]', re.MULTILINE)


class MemberError(Exception):
    """A member could not be reached, or refused a request."""


@dataclass(frozen=True)
class Credentials:
    ca: bytes
    certificate: bytes
    key: bytes = field(repr=False)


CredentialsFor = Callable[[Pod], Awaitable[Credentials | None]]
"""Returns None for a Pod that serves its clients without TLS."""


def etcd_container(pod: PodSpec) -> Container:
    """An adopted Pod may have sidecars."""
    return next((each for each in pod.containers if each.name == "etcd"), pod.containers[0])


class Gateway:
    def __init__(self, client: Client, credentials: CredentialsFor) -> None:
        self._client = client
        self._credentials = credentials

    async def is_healthy(self, pod: Pod) -> bool:
        """Whether the member can serve a read that needs the quorum."""
        async with self._session(pod, metrics=True) as http:
            # A full database must not hold up the restart that raises its quota.
            response = await http.get("/health?exclude=NOSPACE")
            await response.read()
            return response.status == 200

    async def peers(self, pod: Pod) -> set[str]:
        """The IDs of the members that this one is connected to."""
        async with self._session(pod, metrics=True) as http:
            return active_peers(await (await http.get("/metrics")).text())

    async def call(self, pod: Pod, method: str, **request: object) -> dict[str, Any]:
        async with self._session(pod, metrics=False) as http:
            response = await http.post(f"/v3/{method}", json=request)
            answer: dict[str, Any] = await response.json()
        if response.status != 200:
            raise MemberError(f"{pod.name} answers: {answer.get('message', response.status)}")
        return answer

    @contextlib.asynccontextmanager
    async def _session(self, pod: Pod, *, metrics: bool) -> AsyncIterator[aiohttp.ClientSession]:
        if self._client.dry_run:
            raise MemberError("no member is contacted in a dry run")
        ports = {each.name: each.container_port for each in etcd_container(pod.spec).ports}
        try:
            if metrics and "metrics" in ports:
                number, credentials = ports["metrics"], None
            else:
                number, credentials = ports.get("client", 2379), await self._credentials(pod)
            connector = aiohttp.TCPConnector(ssl=_context(credentials) if credentials else True)
            scheme = "https" if credentials else "http"
            with anyio.fail_after(_SECONDS):
                async with (
                    connector,
                    self._client.port_forward(pod, number) as (host, port),
                    aiohttp.ClientSession(f"{scheme}://{host}:{port}", connector=connector) as http,
                ):
                    yield http
        except (ApiError, aiohttp.ClientError, OSError) as error:
            raise MemberError(f"{pod.name}: {_cause(error)}") from error


def active_peers(metrics: str) -> set[str]:
    """A member that has joined counts a peer twice, if it spoke to it before it had caught up."""
    return {str(int(remote, 16)) for remote in _ACTIVE_PEER.findall(metrics)}


def _cause(error: Exception) -> str:
    """In words that stay the same from pass to pass, unlike the forwarded port."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ContentTypeError):
        return f"its JSON gateway answers with status {error.status}"
    if isinstance(error, ApiError | ssl.SSLError):
        return str(error)
    return "no answer in time" if isinstance(error, TimeoutError) else "the connection failed"


def _context(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The API server leads the connection to the Pod, so there is no host name to check.
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    with tempfile.NamedTemporaryFile() as ca, tempfile.NamedTemporaryFile() as pair:
        ca.write(credentials.ca)
        pair.write(credentials.certificate + b"\n" + credentials.key)
        ca.flush()
        pair.flush()
        context.load_verify_locations(ca.name)
        context.load_cert_chain(pair.name, password="")
    return context
