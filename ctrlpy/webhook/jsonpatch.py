"""JSON Patches (RFC 6902) that hold a webhook's edits and nothing else."""

from collections.abc import Iterator
from typing import Any

from ctrlpy.model.mergepatch import same

Operation = dict[str, Any]


def diff(sent: Any, before: Any, after: Any, path: str = "") -> Iterator[Operation]:
    """The edits from `before` to `after`, as operations on `sent`.

    `before` is `sent` as a model wrote it back. The two may differ, as in a timestamp's spelling,
    and such a difference is no edit.
    """
    if same(before, after):
        return
    if all(isinstance(each, dict) for each in (sent, before, after)):
        yield from _diff_objects(sent, before, after, path)
    elif all(isinstance(each, list) for each in (sent, before, after)) and len(sent) == len(before):
        yield from _diff_lists(sent, before, after, path)
    else:
        yield {"op": "replace", "path": path, "value": after}


def _diff_objects(
    sent: dict[str, Any], before: dict[str, Any], after: dict[str, Any], path: str
) -> Iterator[Operation]:
    for key in before | after:
        inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
        if key not in after:
            if key in sent:
                yield {"op": "remove", "path": inner}
        elif key in before and key in sent:
            yield from diff(sent[key], before[key], after[key], inner)
        elif key not in before or not same(before[key], after[key]):
            yield {"op": "add", "path": inner, "value": after[key]}


def _diff_lists(
    sent: list[Any], before: list[Any], after: list[Any], path: str
) -> Iterator[Operation]:
    old, new = len(before), len(after)
    # Leaving out the common end keeps an insertion from rewriting all that follows it.
    while old and new and same(before[old - 1], after[new - 1]):
        old, new = old - 1, new - 1
    for index in range(min(old, new)):
        yield from diff(sent[index], before[index], after[index], f"{path}/{index}")
    for index in reversed(range(new, old)):
        yield {"op": "remove", "path": f"{path}/{index}"}
    for index in range(old, new):
        yield {"op": "add", "path": f"{path}/{index}", "value": after[index]}
