"""How long a connection waits for what."""

import math
from dataclasses import asdict, dataclass


@dataclass(frozen=True, kw_only=True)
class Timers:
    """How long a connection waits, for `Manager(timers=...)` and `Client.connect(timers=...)`.

    All are in seconds. Time in which the event loop is blocked does not count as silence.
    """

    connect: float = 8
    """For name lookup, the TCP connection, a proxy's tunnel and the TLS handshake."""
    request: float = 65
    """For one attempt at a request. By default the server itself gives up after 60."""
    read_silence: float = 10
    """A read that hears nothing for this long on a pooled connection is sent again."""
    silence: float = 27
    """Any request that hears nothing for this long fails, unless a watch on a connection from
    before it shows that such connections still work."""
    watch: float = 10
    """The server is asked to end each watch after 1.8 to 2 times this, in whole seconds. A kind
    that cannot be watched is listed this often."""
    watch_grace: float = 4
    """A watch that is this much overdue, and quiet, is dead."""
    retry: float = 0.2
    """The first wait between attempts at a request, which then doubles."""
    credentials: float = 60
    """Token, certificate and CA files are read again this often."""
    exec_plugin: float = 60
    """For one run of a credential plugin, or of a `Configuration`'s refresh hook."""

    def __post_init__(self) -> None:
        for name, seconds in asdict(self).items():
            if not 0 < seconds < math.inf:
                raise ValueError(f"Timers.{name} must be finite and above zero, got {seconds}")
