"""Likely mistakes in a reconciler. They only draw warnings, as correct code can look the same."""

from collections.abc import Iterable, Iterator

from ctrlpy.controller.builder import Relation
from ctrlpy.controller.declaration import Declaration
from ctrlpy.controller.reconciler import AnyReconciler, Reconciler, ReconcilerBase, overrides
from ctrlpy.model import GroupVersionKind

_LOOKALIKES = {
    **dict.fromkeys(["finalise", "on_delete"], "finalize"),
    **dict.fromkeys(["finalizers", "finaliser"], "finalizer"),
    **dict.fromkeys(["set_up", "setup_with_manager"], "setup"),
    **dict.fromkeys(["resync_period", "sync_period"], "resync"),
    "former_finalizer": "former_finalizers",
    "max_concurrent_reconciles": "concurrency",
    "accept": "accepts",
}


def likely_mistakes(reconciler: AnyReconciler) -> Iterator[str]:
    for guess, member in _LOOKALIKES.items():
        if hasattr(reconciler, guess) and not _is_set(reconciler, member):
            yield f"ctrlpy does not use `{guess}`; did you mean `{member}`?"
    subclasses = (base for base in type(reconciler).__mro__ if base is not ReconcilerBase)
    chosen = any("finalizer" in vars(each) for each in (reconciler, *subclasses))
    if overrides(reconciler, "finalize") and not chosen:
        yield (
            "objects can be deleted without `finalize`, since no `finalizer` is named; name one, "
            "or write `finalizer = None` if you add finalizers yourself"
        )
    if isinstance(reconciler.former_finalizers, str):
        yield f"`former_finalizers` is ignored: write a list, [{reconciler.former_finalizers!r}]"


def _is_set(reconciler: AnyReconciler, member: str) -> bool:
    if callable(getattr(Reconciler, member)):
        return overrides(reconciler, member)
    return getattr(reconciler, member) not in (None, ())


def unwatched_children(declaration: Declaration, children: Iterable[GroupVersionKind]) -> set[str]:
    """The kinds among `children` whose changes start no pass.

    Whoever declares the rights over a kind with `needs` has chosen not to watch it.
    """
    known = {(each.group, each.kind) for each in declaration.permissions if "patch" in each.verbs}
    for trigger in declaration.triggers:
        if trigger.relation is Relation.OWNED or trigger.to_requests or trigger.references:
            known |= {(gvk.group, gvk.kind) for gvk in trigger.kinds}
    return {gvk.kind for gvk in children if (gvk.group, gvk.kind) not in known}
