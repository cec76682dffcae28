"""The operator that the tests run as a process: `python -m tests.faults.program FLAGS`."""

import functools
import json
import os

import anyio

import ctrlpy
from ctrlpy import LeaseTimers, Manager, Plugin, get_logger
from tests.faults.mirror import Mirror
from tests.faults.vault import Misfit, Vault

log = get_logger(__name__)


async def announce(role):
    log.info(f"{role} runnable started")
    try:
        await anyio.sleep_forever()
    finally:
        log.info(f"{role} runnable ended")


async def crash():
    raise ZeroDivisionError("a runnable's bug")


class Mirrors(Plugin):
    name = "mirror"

    def setup(self, manager):
        manager.add(Mirror())
        manager.add_runnable(functools.partial(announce, "leader-only"))
        manager.add_runnable(functools.partial(announce, "every-replica"), leader_only=False)


class Vaults(Plugin):
    name = "vault"
    opt_in = True

    def setup(self, manager):
        manager.add(Vault())
        manager.add(Misfit())


class Crashing(Plugin):
    name = "crashing"
    opt_in = True

    def setup(self, manager):
        manager.add_runnable(crash)


if __name__ == "__main__":
    # Not all options have flags, so they are slipped in beneath the real command line.
    options = json.loads(os.environ["MANAGER_OPTIONS"])
    if "lease_timers" in options:
        options["lease_timers"] = LeaseTimers(**options["lease_timers"])
    Manager.__init__ = functools.partialmethod(Manager.__init__, **options)
    ctrlpy.main(Mirrors(), Vaults(), Crashing())
