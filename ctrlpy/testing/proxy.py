"""A proxy in front of the sandbox that stages the faults of real networks and servers."""

import asyncio
import contextlib
import json
import ssl
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from ctrlpy.sandbox import Sandbox
from ctrlpy.testing.faults import Answer, Fault, FaultKind, FaultRule, Match, ProxiedRequest

if TYPE_CHECKING:
    from ctrlpy.testing.relay import Relay


class FaultProxy:
    """An HTTPS proxy on loopback, with a thread of its own. Use it in a `with` block.

    Each fault is in force when its method returns, and stays until it is healed or has struck
    `count` requests. `method`, `path` (a part of the path and query) and `watch` choose
    the requests. Clients authenticate with bearer tokens; a client certificate is not passed on.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._log: list[ProxiedRequest] = []
        self._running: Relay | None = None
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        from ctrlpy.sandbox.credentials import write_kubeconfig
        from ctrlpy.testing.relay import Relay

        if self._running:
            raise RuntimeError("the proxy is already running")
        sandbox = self._sandbox
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(
            sandbox.directory / "serving.crt", sandbox.directory / "serving.key"
        )
        trust = ssl.create_default_context(cafile=sandbox.ca_cert)

        async def open_relay() -> Relay:
            return Relay(server=sandbox.url, serving=serving, trust=trust, log=self._log)

        with contextlib.ExitStack() as resources:
            loop = self._loop = asyncio.SelectorEventLoop()
            thread = threading.Thread(target=_run, args=[loop], name="fault-proxy", daemon=True)
            thread.start()
            resources.callback(thread.join)
            resources.callback(loop.call_soon_threadsafe, loop.stop)
            relay = self._running = asyncio.run_coroutine_threadsafe(open_relay(), loop).result()
            resources.callback(self._close, relay)
            write_kubeconfig(
                self.kubeconfig, url=self.url, ca_cert=sandbox.ca_cert, token=sandbox.token
            )
            resources.callback(self.kubeconfig.unlink, missing_ok=True)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def url(self) -> str:
        """Where it listens."""
        return f"https://127.0.0.1:{self._relay.port}"

    @property
    def kubeconfig(self) -> Path:
        """The sandbox's admin kubeconfig, leading through the proxy."""
        return self._sandbox.directory / f"proxy-{self._relay.port}.kubeconfig"

    @property
    def requests(self) -> list[ProxiedRequest]:
        """Every request so far, in order of arrival."""
        return list(self._log)

    def heal(self) -> None:
        """End every fault, and let through what they were holding back."""
        self._heal(None)

    def stall(self, **match: Unpack[Match]) -> Fault:
        """Silence the connections that are open now. New ones work.

        With a filter, only connections on which such a request is in flight are chosen.
        """
        return self._add(FaultRule(FaultKind.STALL, match))

    def reset(self, **match: Unpack[Match]) -> Fault:
        """Reset the connections that are open now, chosen as for `stall`."""
        return self._add(FaultRule(FaultKind.RESET, match))

    def refuse(self) -> Fault:
        """Play a server that is away: reset the open connections and refuse new ones."""
        return self._add(FaultRule(FaultKind.REFUSE, {}))

    def hang(self, **match: Unpack[Match]) -> Fault:
        """Neither forward nor answer requests. Healing forwards those whose client still waits."""
        return self._add(FaultRule(FaultKind.HANG, match))

    def respond(
        self,
        status: int,
        *,
        body: str | bytes | Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        **match: Unpack[Match],
    ) -> Fault:
        """Answer requests in the server's place.

        The body defaults to the Status object for the code. A mapping is sent as JSON; text and
        bytes are sent as HTML, unless `headers` names another type.
        """
        from ctrlpy.testing.forwarding import failure

        if not 200 <= status <= 599:
            raise ValueError(f"status must be from 200 to 599, not {status}")
        if isinstance(body, str | bytes):
            kind, content = "text/html", body.encode() if isinstance(body, str) else body
        else:
            document = failure(status) if body is None else dict(body)
            kind, content = "application/json", json.dumps(document).encode()
        given = {name.title(): str(value) for name, value in (headers or {}).items()}
        answer = Answer(status, {"Content-Type": kind, **given}, content)
        return self._add(FaultRule(FaultKind.RESPOND, match, answer=answer))

    def drop_responses(self, **match: Unpack[Match]) -> Fault:
        """Forward requests, and reset the connection in place of the response: a write lands."""
        return self._add(FaultRule(FaultKind.DROP, match))

    def delay_responses(self, seconds: float, **match: Unpack[Match]) -> Fault:
        """Forward requests at once, and pass their responses on late."""
        return self._add(FaultRule(FaultKind.DELAY, match, seconds))

    def hold_responses(self, **match: Unpack[Match]) -> Fault:
        """Forward requests at once, and keep their responses until healed."""
        return self._add(FaultRule(FaultKind.DELAY, match))

    def delay_events(self, seconds: float, **match: Unpack[Match]) -> Fault:
        """Pass each event on late, on open watches and on new ones."""
        return self._add(FaultRule(FaultKind.LAG, match, seconds))

    def hold_events(self, **match: Unpack[Match]) -> Fault:
        """Keep events until healed, on open watches and on new ones."""
        return self._add(FaultRule(FaultKind.LAG, match))

    def cut_watches(self, **match: Unpack[Match]) -> Fault:
        """Close open and new watches in the middle of their next event."""
        return self._add(FaultRule(FaultKind.CUT, match))

    def expire_watches(self, **match: Unpack[Match]) -> Fault:
        """End open and new watches with an ERROR event of code 410. Held events are lost."""
        return self._add(FaultRule(FaultKind.EXPIRE, match))

    @property
    def _relay(self) -> "Relay":
        if self._running is None:
            raise RuntimeError("the proxy is not running; use it in a `with` block")
        return self._running

    def _add(self, rule: FaultRule) -> Fault:
        relay = self._relay
        self._on_loop(lambda: relay.add(rule))
        return Fault(hits=lambda: rule.hits, heal=lambda: self._heal(rule))

    def _heal(self, rule: FaultRule | None) -> None:
        if relay := self._running:
            self._on_loop(lambda: relay.heal(rule))

    def _on_loop(self, change: Callable[[], None]) -> None:
        async def apply() -> None:
            change()
            # The exchanges that the change woke act on it before the caller makes the next one.
            await asyncio.sleep(0)

        asyncio.run_coroutine_threadsafe(apply(), self._loop).result()

    def _close(self, relay: "Relay") -> None:
        self._running = None
        asyncio.run_coroutine_threadsafe(relay.close(), self._loop).result()


def _run(loop: asyncio.AbstractEventLoop) -> None:
    # The runner ends the remaining tasks and closes the loop.
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
