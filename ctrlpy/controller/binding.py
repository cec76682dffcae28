"""Gives a reconciler its client, Events and logger, and calls its `setup`."""

from typing import NamedTuple

from ctrlpy.client import Client, SyncClient
from ctrlpy.client.client import backend_of
from ctrlpy.client.sync import LoopAccess
from ctrlpy.controller.declaration import Declaration, declare
from ctrlpy.controller.reconciler import AnyReconciler, SyncReconciler
from ctrlpy.events import Events, EventSink
from ctrlpy.telemetry.logs import get_logger


class Binding(NamedTuple):
    """A reconciler that is ready to run. Its controllers in several clusters share one."""

    declaration: Declaration
    loop_access: LoopAccess
    field_manager: str
    """`setup` may choose another than the reconciler's name, and edits are then saved under it."""


def bind(reconciler: AnyReconciler, client: Client, events: EventSink) -> Binding:
    name, loop_access = reconciler.name, LoopAccess()
    reconciler.log = get_logger(type(reconciler).__module__, controller=name)
    if isinstance(reconciler, SyncReconciler):
        reconciler.client = SyncClient(client, loop_access)
    else:
        reconciler.client = client
    reconciler.events = Events(events, name)
    declaration = declare(reconciler)
    if isinstance(reconciler.client, Client):
        name = backend_of(reconciler.client).writer.field_manager
    return Binding(declaration, loop_access, name)
