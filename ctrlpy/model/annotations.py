"""Reading annotations that may name classes which are not defined yet.

From Python 3.14, annotations are evaluated when they are first read, and a plain read raises
`NameError` for such a name.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNRESOLVED = {"format": Format.FORWARDREF}
    _UNRESOLVED_IN_SIGNATURE = {"annotation_format": Format.FORWARDREF}
else:
    _UNRESOLVED: dict[str, Any] = {}
    _UNRESOLVED_IN_SIGNATURE: dict[str, Any] = {}


def own_annotations(cls: type) -> dict[str, Any]:
    """A copy of the annotations in the body of `cls`, without those of its bases."""
    return inspect.get_annotations(cls, **_UNRESOLVED)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, **_UNRESOLVED_IN_SIGNATURE)
