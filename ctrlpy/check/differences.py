"""How two states differ, and the comparisons of two states of one run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlpy.check.messages import Failure, Key
from ctrlpy.check.states import ITEM, OUTSIDE, State, differ_in_time_only, parts_of
from ctrlpy.model.changes import Path, dotted

HELD = "is still being deleted, held by {}"
FAILING = "is left failing: {}"


@dataclass(frozen=True)
class Difference:
    """One thing that is not as it should be. Two are equal if only their values differ."""

    subject: Key
    path: Path
    wording: str
    """Has a `{}` for each of `values`, and `{usually}` where it names the undisturbed run."""
    values: Sequence[Sequence[object]] = field(default=(), compare=False)
    """They may be secret, so only the report puts them into the wording."""
    other: tuple[Key, Path] | None = None
    """A second place that is involved, which ends the wording."""
    place: str = field(default="", compare=False)
    """A line of the user's code."""


def field_name(path: Path) -> str:
    return dotted(path).replace(f'["{ITEM}"]', "[*]").replace('["*"]', ".*").removeprefix(".")


def failing(failure: Failure, subject: Key) -> Difference:
    return Difference(subject, (), FAILING, [[failure.message]], place=failure.place)


def changed(
    subject: Key, path: Path, expected: Sequence[object], found: Sequence[object]
) -> Difference:
    """`expected` and `found` are the values that only one side has."""
    if expected and found:
        return Difference(subject, path, "is {}, but {} {usually}", [found, expected])
    if found:
        return Difference(subject, path, "has {}, but not {usually}", [found])
    return Difference(subject, path, "lacks {}, which it has {usually}", [expected])


def since_restart(before: State, after: State, name: Callable[[Key], Key]) -> Iterator[Difference]:
    """Anything counts, except a new time in a status or an annotation."""
    for key in sorted(before.objects.keys() | after.objects.keys()):
        if key not in after.objects:
            yield Difference(name(key), (), "was deleted")
        elif key not in before.objects:
            yield Difference(name(key), (), "was created")
        elif before.metadata(key).get("uid") != after.metadata(key).get("uid"):
            yield Difference(name(key), (), "was deleted and created again")
        elif edits := list(_edits(key, before.objects[key], after.objects[key])):
            for path, old, new in edits:
                wording = "changed from {} to {}"
                yield Difference(name(key), path, wording, [old, new])
        elif _spec_was_rewritten(key, before, after):
            yield Difference(name(key), ("spec",), "was reordered, or changed and changed back")
    known = {(each.controller, each.key) for each in before.failures}
    for failure in after.failures:
        if (failure.controller, failure.key) not in known:
            yield failing(failure, name(failure.key))


def left_behind(
    start: State, end: State, excused: Collection[str], name: Callable[[Key], Key]
) -> Iterator[Difference]:
    """What `end` holds and `start` did not, apart from objects with the UIDs in `excused`.

    What is there only because its owner or its namespace is, is left out.
    """
    new = {key: end.metadata(key) for key in end.objects if key not in start.objects}
    uids = {metadata.get("uid") for metadata in new.values()} | set(excused)
    namespaces = {
        key.name
        for key, metadata in new.items()
        if key.kind == "Namespace"
        and not (metadata.get("uid") in excused or "deletionTimestamp" in metadata)
    }
    for key, metadata in sorted(new.items()):
        owned = any(owner["uid"] in uids for owner in metadata.get("ownerReferences", ()))
        if "deletionTimestamp" in metadata:
            holders = metadata.get("finalizers") or ["what it contains"]
            yield Difference(name(key), (), HELD, [holders])
        elif key.group != OUTSIDE and not (
            owned or metadata.get("uid") in excused or key.namespace in namespaces
        ):
            yield Difference(name(key), (), "is left behind")
    for key, value in sorted(end.objects.items()):
        if key in start.objects or key.group == OUTSIDE:
            for path, old, now in _edits(key, start.objects.get(key), value):
                # A counter or a serial number may move on. Only what was added is left behind.
                if len(now) > len(old):
                    yield Difference(name(key), _general(path), "still has {}", [now])
    known = {(each.controller, each.key) for each in start.failures}
    for failure in end.failures:
        if (failure.controller, failure.key) not in known:
            yield failing(failure, name(failure.key))


def _general(path: Path) -> Path:
    return tuple(ITEM if isinstance(step, tuple) else step for step in path)


def _spec_was_rewritten(key: Key, before: State, after: State) -> bool:
    # A Deployment's generation also rises with its annotations, where a new time is allowed.
    annotations = [state.metadata(key).get("annotations") for state in (before, after)]
    return before.generations.get(key) != after.generations.get(key) and (
        annotations[0] == annotations[1]
    )


def _edits(key: Key, old: Any, new: Any) -> Iterator[tuple[Path, list[object], list[object]]]:
    if old == new:
        return
    before, after = _leaves(old), _leaves(new)
    for path in {**before, **after}:
        gone, come = (
            list((a[path] - b[path]).elements()) for a, b in ((before, after), (after, before))
        )
        may_tell_time = (
            key.group == OUTSIDE
            or path[:1] == ("status",)
            or path[:2] == ("metadata", "annotations")
        )
        if (gone or come) and not (may_tell_time and gone and differ_in_time_only(gone, come)):
            yield path, gone, come


def _leaves(tree: Any) -> dict[Path, Counter[object]]:
    found: dict[Path, Counter[object]] = defaultdict(Counter)

    def visit(path: Path, value: Any) -> None:
        if isinstance(value, Mapping | list):
            for step, part in parts_of(value):
                visit((*path, step), part)
        elif value is not None:
            found[path][value] += 1

    visit((), tree)
    return found
