"""Keeps the garbage collector cheap in a busy operator, and memory flat in a quiet one."""

import gc
import sys
import time

import anyio

_INTERVAL = 15.0
_LONGEST_SWEEP = 0.02
"""CPU seconds. A heap that takes longer is too large for a few spare megabytes to matter."""


def calm_collector() -> None:
    # Modules and schemas live as long as the process, so no collection needs to visit them. And
    # at the default threshold, the objects of running passes are swept again and again.
    gc.freeze()
    gc.set_threshold(10_000, *gc.get_threshold()[1:])


async def keep_tidy() -> None:
    """The collector counts objects, not bytes, so a broken connection's buffers would linger."""
    while True:
        await anyio.sleep(_INTERVAL)
        if sweep() > _LONGEST_SWEEP:
            return


def sweep() -> float:
    """Free what is unreachable, and give it back to the system. Returns the collector's time."""
    began = time.thread_time()
    gc.collect()
    took = time.thread_time() - began
    if sys.platform == "linux":
        import ctypes

        # Only glibc has this, and only glibc needs it.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
    return took
