"""How long a connection waits for what."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True, kw_only=True)
class Timers:
    """All in seconds. Time in which the event loop is blocked does not count as silence.

    Attributes:
        connect: For name lookup, the TCP connection, a proxy's tunnel and the TLS handshake.
        request: For one attempt at a request. The server itself gives up after 60.
        read_silence: A GET that hears nothing for this long on a pooled connection is sent again.
        silence: Any request that hears nothing for this long fails, unless a watch on a
            connection from before it shows that such connections still work.
        watch: The server is asked to end each watch after 1 to 1.6 times this, in whole seconds.
        watch_grace: A watch that is this much overdue, and quiet, is dead.
        retry: The first wait between attempts, which then doubles.
        credentials: Token, certificate and CA files are read again this often.
        exec_plugin: For one run of a credential plugin.
    """

    connect: float = 8
    request: float = 65
    read_silence: float = 10
    silence: float = 27
    watch: float = 10
    watch_grace: float = 4
    retry: float = 0.2
    credentials: float = 60
    exec_plugin: float = 60

    def __post_init__(self) -> None:
        for name, seconds in asdict(self).items():
            if not seconds > 0:
                raise ValueError(f"Timers.{name} must be above zero, got {seconds}")
