"""The steps of a scenario, as the user's manifests give them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctrlpy import manifests
from ctrlpy.check.errors import CheckError
from ctrlpy.model import Unstructured


@dataclass(frozen=True)
class Step:
    """Objects that are applied together. Those of earlier steps stay."""

    source: str
    objects: Sequence[Unstructured]


def load_steps(paths: Sequence[str]) -> list[Step]:
    if not paths:
        raise CheckError("give at least one step: a file or folder of manifests")
    try:
        steps = [Step(path, manifests.load(path)) for path in paths]
    except manifests.ManifestError as error:
        raise CheckError(str(error)) from None
    for step in steps:
        seen = set()
        for obj in step.objects:
            if not obj.name:
                raise CheckError(f"{step.source}: a {obj.kind} has no metadata.name; give it one")
            if (identity := _identity(obj, "")) in seen:
                raise CheckError(
                    f"{step.source} holds {obj} twice; make each version a step of its own"
                )
            seen.add(identity)
    return steps


def final_state(steps: Sequence[Step], namespace: str) -> Step:
    """One step with the last version of each object. `namespace` is the default one."""
    latest: dict[tuple[str, ...], Unstructured] = {}
    for obj in (obj.model_copy(deep=True) for step in steps for obj in step.objects):
        earlier = latest.get(identity := _identity(obj, namespace))
        if earlier and earlier.get("status") and not obj.get("status"):
            obj["status"] = earlier["status"]
        latest[identity] = obj
    return Step("the final state", list(latest.values()))


def _identity(obj: Unstructured, namespace: str) -> tuple[str, ...]:
    return obj.gvk.group, obj.kind, obj.namespace or namespace, obj.name
