"""What only the operator's own process can count. Each scrape reads it on the event loop."""

import asyncio
import contextlib
import os
import weakref
from pathlib import Path
from typing import Any

import aiohttp
from prometheus_client import Gauge

_pools: weakref.WeakSet[aiohttp.BaseConnector] = weakref.WeakSet()


def export_gauges() -> None:
    """Call it before the first pool is made."""
    _track_pools()
    Gauge("soak_tasks", "Tasks on the event loop.").set_function(lambda: len(asyncio.all_tasks()))
    Gauge("soak_pooled", "Sockets in HTTP pools.").set_function(lambda: len(_pooled()))
    Gauge("soak_unpooled", "All other sockets.").set_function(lambda: len(_sockets() - _pooled()))


def _track_pools() -> None:
    initialize = aiohttp.BaseConnector.__init__

    def tracked(self: aiohttp.BaseConnector, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        _pools.add(self)

    aiohttp.BaseConnector.__init__ = tracked  # type: ignore[method-assign]


def _pooled() -> set[int]:
    idle = [protocol for pool in _pools for each in pool._conns.values() for protocol, _ in each]  # noqa: SLF001 - aiohttp has no count
    in_use = [protocol for pool in _pools for protocol in pool._acquired]  # noqa: SLF001 - aiohttp has no count
    # One that is connecting has no transport yet, and one that broke stays listed for a while.
    transports = (getattr(protocol, "transport", None) for protocol in idle + in_use)
    return {
        transport.get_extra_info("socket").fileno()
        for transport in transports
        if transport and not transport.is_closing()
    }


def _sockets() -> set[int]:
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor).startswith("socket:"):
                found.add(int(descriptor.name))
    return found
