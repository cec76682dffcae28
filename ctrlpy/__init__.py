"""Kubernetes operators in Python, in the style of controller-runtime.

The names are imported on first use, so that the `ctrlpy` command and pytest start quickly.
"""

import contextlib
import gc
import importlib
import os
import signal
import sys
from typing import TYPE_CHECKING

# The kernel drops a signal for which a container's first process has no handler. This one ends
# that process as any other would end, until `ctrlpy.main` or the program installs its own.
if os.getpid() == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
    with contextlib.suppress(ValueError):  # Only the main thread may install a handler.
        signal.signal(signal.SIGTERM, lambda number, _frame: os._exit(128 + number))

if TYPE_CHECKING:
    from ctrlpy import conditions, finalizers, owners, predicates
    from ctrlpy.cli.operator import main
    from ctrlpy.client import (
        Client,
        ExecError,
        ExecResult,
        PlannedWrite,
        ReadOnlyClient,
        Subresource,
        SyncClient,
    )
    from ctrlpy.controller import (
        Builder,
        Reconciler,
        Result,
        RetryError,
        SetupError,
        SyncReconciler,
        TerminalError,
    )
    from ctrlpy.events import Events
    from ctrlpy.manager import (
        Flag,
        Health,
        Kopf,
        LeadershipLost,
        LeaseTimers,
        Manager,
        ObjectState,
        Options,
        Plugin,
    )
    from ctrlpy.migration import StorageMigration
    from ctrlpy.model import (
        Column,
        Condition,
        DecodeError,
        Definition,
        Duration,
        GroupVersionKind,
        IntOrString,
        KeepUnknown,
        Labels,
        LabelSelector,
        LabelSelectorRequirement,
        ListKeys,
        ManagedFieldsEntry,
        MetadataOnly,
        MicroTime,
        Model,
        NoSubresource,
        ObjectMeta,
        OwnerReference,
        Quantity,
        Request,
        Resource,
        Rule,
        Scalable,
        Schema,
        Selector,
        SelectorError,
        Unstructured,
        parse_quantity,
    )
    from ctrlpy.owners import OwnershipError
    from ctrlpy.ownership import ByAnnotations, ByReference, Ownership
    from ctrlpy.patch import PatchHelper
    from ctrlpy.refmanager import ClaimError, RefManager
    from ctrlpy.rest import (
        AlreadyExists,
        ApiError,
        BadRequest,
        Config,
        ConfigError,
        Conflict,
        ConnectionFailed,
        Expired,
        Forbidden,
        Invalid,
        KindNotServed,
        NotFound,
        Timers,
        TooLarge,
        Unauthorized,
        Unavailable,
        ignore_not_found,
    )
    from ctrlpy.telemetry.logs import configure_logging, get_logger
    from ctrlpy.workqueue import QueueClosed, WorkItem, WorkQueue

__all__ = [
    "AlreadyExists",
    "ApiError",
    "BadRequest",
    "Builder",
    "ByAnnotations",
    "ByReference",
    "ClaimError",
    "Client",
    "Column",
    "Condition",
    "Config",
    "ConfigError",
    "Conflict",
    "ConnectionFailed",
    "DecodeError",
    "Definition",
    "Duration",
    "Events",
    "ExecError",
    "ExecResult",
    "Expired",
    "Flag",
    "Forbidden",
    "GroupVersionKind",
    "Health",
    "IntOrString",
    "Invalid",
    "KeepUnknown",
    "KindNotServed",
    "Kopf",
    "LabelSelector",
    "LabelSelectorRequirement",
    "Labels",
    "LeadershipLost",
    "LeaseTimers",
    "ListKeys",
    "ManagedFieldsEntry",
    "Manager",
    "MetadataOnly",
    "MicroTime",
    "Model",
    "NoSubresource",
    "NotFound",
    "ObjectMeta",
    "ObjectState",
    "Options",
    "OwnerReference",
    "Ownership",
    "OwnershipError",
    "PatchHelper",
    "PlannedWrite",
    "Plugin",
    "Quantity",
    "QueueClosed",
    "ReadOnlyClient",
    "Reconciler",
    "RefManager",
    "Request",
    "Resource",
    "Result",
    "RetryError",
    "Rule",
    "Scalable",
    "Schema",
    "Selector",
    "SelectorError",
    "SetupError",
    "StorageMigration",
    "Subresource",
    "SyncClient",
    "SyncReconciler",
    "TerminalError",
    "Timers",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Unstructured",
    "WorkItem",
    "WorkQueue",
    "conditions",
    "configure_logging",
    "finalizers",
    "get_logger",
    "ignore_not_found",
    "main",
    "owners",
    "parse_quantity",
    "predicates",
]

_MODULES = ("conditions", "finalizers", "owners", "predicates")
_HOMES = (
    *("model", "telemetry.logs", "workqueue", "owners", "ownership", "rest", "client", "patch"),
    *("events", "refmanager", "controller", "manager", "cli.operator", "migration"),
)
"""Searched in this order, lowest layer first."""

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.

    def __getattr__(name):
        if name in _MODULES:
            return importlib.import_module(f"ctrlpy.{name}")
        for home in _HOMES if name in __all__ else ():
            if name in (found := vars(_import(home))):
                return globals().setdefault(name, found[name])
        raise AttributeError(f"module 'ctrlpy' has no attribute {name!r}")

    def _import(home):
        # Counting the frozen objects visits each of them, so it is not done for every name.
        if f"ctrlpy.{home}" in sys.modules:
            return importlib.import_module(f"ctrlpy.{home}")
        # Importing makes many objects and little garbage, so collections would only slow it down.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return importlib.import_module(f"ctrlpy.{home}")
        finally:
            if not gc.get_freeze_count():
                # This moves them to the oldest generation, which is seldom visited.
                gc.freeze()
                gc.unfreeze()
            if collecting:
                gc.enable()

    def __dir__():
        return sorted({*globals(), *__all__})
