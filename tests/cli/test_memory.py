import asyncio
import gc
import weakref

from ctrlpy.cli import memory
from ctrlpy.testing import eventually


class Cycle:
    def __init__(self):
        self.itself = self


async def test_garbage_is_freed_although_too_little_is_allocated_to_wake_the_collector(monkeypatch):
    monkeypatch.setattr(memory, "_INTERVAL", 0.01)
    gc.disable()
    tidying = asyncio.create_task(memory.keep_tidy())
    try:
        garbage = weakref.ref(Cycle())
        assert garbage() is not None
        await eventually(lambda: garbage() is None)
    finally:
        gc.enable()
        tidying.cancel()
        await asyncio.wait([tidying])
