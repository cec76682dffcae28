"""The contract that a reconciler's author sees, and the machinery that runs it."""

from ctrlpy.controller.builder import Builder
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.reconciler import (
    Reconciler,
    Result,
    RetryError,
    SyncReconciler,
    TerminalError,
)

__all__ = [
    "Builder",
    "Reconciler",
    "Result",
    "RetryError",
    "SetupError",
    "SyncReconciler",
    "TerminalError",
]
