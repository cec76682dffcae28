"""Describing an operator with no cluster at hand, to check its flags or to generate its files."""

from collections.abc import Sequence
from typing import Any

from ctrlpy.manager import Manager
from ctrlpy.manager.manager import Part, describe
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.rest import Config
from ctrlpy.rest.settings import Endpoint, User


def offline_config(namespace: str = "default", *, in_cluster: bool = False) -> Config:
    """A configuration that leads to no server."""
    nowhere = Endpoint(server="https://offline.invalid")
    return Config(nowhere, User(), namespace=namespace, in_cluster=in_cluster)


def describe_offline(parts: Sequence[Part], config: Config, **options: Any) -> OperatorSpec:
    """Calls each plugin's `setup`, with a manager that never runs."""
    return describe(Manager(*parts, config=config, **options))
