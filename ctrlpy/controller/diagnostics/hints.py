"""Likely mistakes in a reconciler. They only draw warnings, as correct code can look the same."""

from collections.abc import Iterator
from typing import Any

from ctrlpy.controller.reconciler import Reconciler, overrides

_LOOKALIKES = {
    **dict.fromkeys(["finalise", "on_delete"], "finalize"),
    **dict.fromkeys(["finalizers", "finaliser"], "finalizer"),
    **dict.fromkeys(["set_up", "setup_with_manager"], "setup"),
    **dict.fromkeys(["resync_period", "sync_period"], "resync"),
    "max_concurrent_reconciles": "concurrency",
    "accept": "accepts",
}


def likely_mistakes(reconciler: Reconciler[Any]) -> Iterator[str]:
    for guess, member in _LOOKALIKES.items():
        if hasattr(reconciler, guess) and not _is_set(reconciler, member):
            yield f"ctrlpy does not use `{guess}`; did you mean `{member}`?"
    subclasses = (base for base in type(reconciler).__mro__ if base is not Reconciler)
    chosen = any("finalizer" in vars(each) for each in (reconciler, *subclasses))
    if overrides(reconciler, "finalize") and not chosen:
        yield (
            "objects can be deleted without `finalize`, since no `finalizer` is named; name one, "
            "or write `finalizer = None` if you add finalizers yourself"
        )


def _is_set(reconciler: Reconciler[Any], member: str) -> bool:
    if callable(getattr(Reconciler, member)):
        return overrides(reconciler, member)
    return getattr(reconciler, member) is not None
