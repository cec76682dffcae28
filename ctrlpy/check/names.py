"""Names that differ between correct runs, and what the objects that have them are called."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ctrlpy.check.messages import Key
from ctrlpy.check.states import OUTSIDE, State


class Names:
    """Learns from undisturbed runs, each given as all its states.

    A name that not every run has stands as its fixed beginning and `*`, such as `worker-*`.
    """

    def __init__(self, runs: Sequence[Sequence[State]] = ()) -> None:
        self._fixed: dict[tuple[str, str], set[str]] = {}
        self._stems: dict[tuple[str, str], set[str]] = defaultdict(set)
        keys = [{key for state in run for key in state.objects} for run in runs]
        for kind in {(key.group, key.kind) for run in keys for key in run}:
            names = [{key.name for key in run if (key.group, key.kind) == kind} for run in keys]
            fixed = self._fixed[kind] = set.intersection(*names)
            shared = set.intersection(*(_all_stems(each - fixed) for each in names))
            for name in set.union(*names) - fixed:
                self._stems[kind] |= set(_longest(name, shared))
        parts = [{key for key in run if key.group == OUTSIDE} for run in keys]
        self._fixed_parts = set.intersection(*parts) if any(p != parts[0] for p in parts) else None
        """Set only if the names of the outside state's parts differ between runs."""
        for state in (state for run in runs for state in run):
            for key in state.objects:
                if stem := state.metadata(key).get("generateName"):
                    self._stems[key.group, key.kind].add(stem)

    def general(self, key: Key) -> Key:
        if key.group == OUTSIDE:
            fixed = self._fixed_parts is None or key in self._fixed_parts
            return key if fixed else key._replace(kind="*")
        namespace = key.namespace and self._general(("", "Namespace"), key.namespace)
        return key._replace(
            namespace=namespace, name=self._general((key.group, key.kind), key.name)
        )

    def _general(self, kind: tuple[str, str], name: str) -> str:
        if name in self._fixed.get(kind, ()) or (kind == ("", "Namespace") and _is_built_in(name)):
            return name
        return next((f"{stem}*" for stem in _longest(name, self._stems.get(kind, ()))), name)


def _is_built_in(namespace: str) -> bool:
    return namespace == "default" or namespace.startswith("kube-")


def _all_stems(names: Iterable[str]) -> set[str]:
    return {name[: cut.end()] for name in names for cut in re.finditer(r"^|[-.:]", name)}


def _longest(name: str, stems: Iterable[str]) -> list[str]:
    return sorted((stem for stem in stems if name.startswith(stem)), key=len)[-1:]
