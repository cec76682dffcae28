"""Files to objects."""

from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ctrlpy.manifests import errors
from ctrlpy.manifests.documents import read_documents
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.manifests.files import find_files, is_template, read_text
from ctrlpy.model import DecodeError, Unstructured


def load(path: str | PathLike[str]) -> list[Unstructured]:
    """The objects in a YAML or JSON file, or in all those below a folder."""
    objects = [obj for file in find_files(Path(path)) for obj in _load_file(file)]
    if not objects:
        raise ManifestError("holds no objects", str(path))
    return objects


def render(
    path: str | PathLike[str],
    variables: Mapping[str, object],
    *,
    edit_plain: Callable[[Unstructured], object] | None = None,
) -> list[Unstructured]:
    """Like `load`, but files ending in `.j2` are Jinja2 templates.

    What `{{ }}` puts out is a value and never YAML, wherever it stands. `edit_plain` is called
    with each object of the other files, which cannot use the variables, to edit it in place.
    """
    root = Path(path)
    objects: list[Unstructured] = []
    for file in find_files(root):
        if not is_template(file):
            for obj in _load_file(file):
                if edit_plain:
                    edit_plain(obj)
                objects.append(obj)
            continue
        from ctrlpy.manifests.templates import run_template

        output = run_template(file, root if root.is_dir() else root.parent, variables)
        # Lists are opened before values go in, so that no value can become an object.
        for source, line, document in output.documents():
            for item in _items(document, source, line):
                objects.append(_object(output.fill(item), source, line))
    return objects


def _load_file(file: Path) -> list[Unstructured]:
    source = str(file)
    if is_template(file):
        raise ManifestError("this is a template; read it with render(), not load()", source)
    # kubectl ends the last line too, which shows in a block scalar at the end of the file.
    text = read_text(file).removesuffix("\n") + "\n"
    items = [
        (item, line)
        for line, document in read_documents(text, source)
        for item in _items(document, source, line)
    ]
    if len(items) > errors.MAX_OBJECTS:
        raise ManifestError(errors.too_many(errors.MAX_OBJECTS, "objects"), source)
    return [_object(item, source, line) for item, line in items]


def _is_list(document: dict[str, Any]) -> bool:
    kind = document.get("kind")
    if not isinstance(kind, str):
        return False
    return kind == "List" or (kind.endswith("List") and "items" in document)


def _items(document: Any, source: str, line: int) -> Iterator[dict[str, Any]]:
    if not isinstance(document, dict):
        problem = "expected an object, written out as a mapping with apiVersion and kind"
        raise ManifestError(problem, source, line)
    if not _is_list(document):
        yield document
        return
    items = document.get("items")
    if not isinstance(items, list | None):
        raise ManifestError("the items of a List must be written out as a list", source, line)
    kind, version = document["kind"].removesuffix("List"), document.get("apiVersion")
    for item in items or ():
        if isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion"):
            # The server leaves both out of the items of a typed list.
            if len(kind) + len(str(version)) > errors.MAX_LIST_TYPE:
                limit = f"the limit of {errors.MAX_LIST_TYPE:,} characters"
                raise ManifestError(f"the apiVersion and kind of a List pass {limit}", source, line)
            item = {**item, "apiVersion": version, "kind": kind}
        yield from _items(item, source, line)


def _object(document: dict[str, Any], source: str, line: int) -> Unstructured:
    missing = [field for field in ("apiVersion", "kind") if not document.get(field)]
    if missing:
        raise ManifestError(f"the object has no {' and no '.join(missing)}", source, line)
    if _is_list(document):
        raise ManifestError("a value cannot turn an object into a List", source, line)
    try:
        return Unstructured.from_dict(document)
    except DecodeError as error:
        faults = str(error).rpartition(" does not fit Unstructured: ")[2]
        hint = "; quote text that looks like a number or boolean" if "string" in faults else ""
        raise ManifestError(
            f"in the object that starts here, {faults}{hint}", source, line
        ) from None
