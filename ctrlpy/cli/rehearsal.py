"""Putting a manager together with no cluster, to learn what its plugins add."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ctrlpy.cli.flags import Settings
from ctrlpy.manager import Manager
from ctrlpy.manager.assembly import Part
from ctrlpy.rest import Config, ConfigError
from ctrlpy.rest.settings import Cluster, User

_NOWHERE = Config(Cluster(server="https://rehearsal.invalid"), User())


def rehearse(parts: Sequence[Part], config: Config = _NOWHERE, **options: Any) -> Manager | None:
    """A manager that must never run. None if it cannot be built, which a real start reports."""
    try:
        return Manager(*parts, config=config, **options)
    except Exception:
        return None


def offline_config(settings: Settings) -> Config:
    """The configuration that the run will have, as far as that is known before it starts."""
    try:
        return _NOWHERE if settings.sandbox else settings.load_config()
    except ConfigError:
        return dataclasses.replace(_NOWHERE, in_cluster=True)
