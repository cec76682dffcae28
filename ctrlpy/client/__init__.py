"""The client, which joins the cache and the server."""

from ctrlpy.client.client import Client
from ctrlpy.client.plan import PlannedWrite
from ctrlpy.client.pods.commands import ExecError, ExecResult
from ctrlpy.client.readonly import ReadOnlyClient
from ctrlpy.client.subresource import Subresource
from ctrlpy.client.sync import SyncClient

__all__ = [
    "Client",
    "ExecError",
    "ExecResult",
    "PlannedWrite",
    "ReadOnlyClient",
    "Subresource",
    "SyncClient",
]
