"""The text that configures a client: a kubeconfig, or the output of a credential plugin.

kubectl reads these with the YAML rules of a manifest, but takes only the first document. Nearly
all their fields are text, so an unquoted `123` or `no` is kept as it is spelt.
"""

from contextlib import suppress
from typing import Any

from ctrlpy.manifests import errors, scalars
from ctrlpy.manifests.documents import first_document, normalize
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.manifests.files import decode_text

# These are the booleans, and the free-form value that goes to a plugin.
_NOT_TEXT = (
    *("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo", "colors"),
    "extension",
)
_LISTS_OF_TEXT = ("args", "as-groups")
# A megabyte of real clusters, users and contexts has fewer.
_MAX_UNTRUSTED_VALUES = 150_000


class _Unquoted(str):
    """A scalar whose meaning depends on the field that holds it."""


def parse_client_config(data: bytes | str, *, source: str, untrusted: bool = False) -> Any:
    """The first document, or None if it is empty. As in Go, a null field counts as absent."""
    if len(data) > errors.MAX_SIZE:
        raise ManifestError(errors.TOO_LARGE, source)
    text = normalize(data) if isinstance(data, str) else decode_text(data, source)
    max_values = _MAX_UNTRUSTED_VALUES if untrusted else errors.MAX_VALUES
    document = first_document(text, source, _keep_spelling, max_values)
    if _is_null(document):
        return None
    if not isinstance(document, dict):
        from ctrlpy.manifests.yaml_reader import likely_cause

        cause = likely_cause(text.split("\n", 1), 0)
        raise ManifestError(f"expected fields such as apiVersion and kind{cause}", source)
    return _as_text(document)


def _keep_spelling(text: str, style: str, tag: str | None) -> _Unquoted | None:
    return None if style or tag else _Unquoted(text)


def _is_null(node: Any) -> bool:
    return node is None or (isinstance(node, _Unquoted) and node in scalars.NULLS)


def _as_text(node: Any, field: str = "") -> Any:
    if field in _NOT_TEXT:
        return _as_typed(node)
    if isinstance(node, dict):
        return {str(key): _as_text(item, key) for key, item in node.items() if not _is_null(item)}
    if isinstance(node, list):
        if field in _LISTS_OF_TEXT:
            return ["" if _is_null(item) else _as_text(item) for item in node]
        return [_as_text(item) for item in node if not _is_null(item)]
    return str(node) if isinstance(node, str) else node


def _as_typed(node: Any) -> Any:
    if isinstance(node, dict):
        return {_as_key(key): _as_typed(item) for key, item in node.items()}
    if isinstance(node, list):
        return [_as_typed(item) for item in node]
    if not isinstance(node, _Unquoted):
        return node
    # JSON has no infinity or NaN, so those stay text.
    with suppress(ValueError):
        return scalars.as_value(scalars.plain(str(node)))
    return str(node)


def _as_key(key: str) -> str:
    value = scalars.plain(str(key)) if isinstance(key, _Unquoted) else key
    return str(key) if isinstance(value, str | None) else scalars.as_key(value)
