"""What the user has declared to be on purpose: a property, a kind, an object or a field."""

import difflib
import fnmatch
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ctrlpy.check.cases import Property
from ctrlpy.check.errors import CheckError
from ctrlpy.check.messages import Key

_PROPERTIES = {each.value.replace("-", ""): each for each in Property}
_WAIVER = re.compile(
    r"(?:(?P<property>[\w -]+):\s*)?(?P<kind>[\w -]+)(?:/(?P<name>[^/ ]+)|(?P<field>[.\[].+))?"
)
_NOTHING = Key("")
_FORMS = "write a property, a kind or a field, as in drift, clean-up:Secret or Secret.data.token"


class _Waiver(NamedTuple):
    """An empty part stands for all."""

    text: str
    property: Property | None
    kind: str = ""
    name: str = "*"
    field: re.Pattern[str] | None = None


class Waivers:
    """Each is `PROPERTY` or `[PROPERTY:]KIND[/NAME|.FIELD]`, in which `*` matches any text."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._waivers = [_parse(text.strip()) for text in texts]

    def require_known(self, kinds: Collection[str]) -> None:
        known = {name.lower(): name for name in (*kinds, *(each.value for each in Property))}
        for waiver in self._waivers:
            if waiver.kind and waiver.kind not in known:
                close = difflib.get_close_matches(waiver.kind, known, n=1)
                advice = f"did you mean {known[close[0]]}?" if close else _FORMS
                raise CheckError(f"the waiver {waiver.text!r} names no property or kind; {advice}")

    def cover(self, tried: Property, subject: Key = _NOTHING, field: str = "") -> bool:
        """Whether this is waived. Without a field, only a waiver of whole objects counts."""
        return any(
            waiver.property in (None, tried)
            and waiver.kind in ("", subject.kind.lower())
            and fnmatch.fnmatchcase(subject.name, waiver.name)
            and (waiver.field is None or waiver.field.match(_plain(field)))
            for waiver in self._waivers
        )


def _parse(text: str) -> _Waiver:
    if tried := _property(text):
        return _Waiver(text, tried)
    if not (found := _WAIVER.fullmatch(text)):
        raise CheckError(f"the waiver {text!r} cannot be read; {_FORMS}")
    if found["property"] and not (tried := _property(found["property"])):
        names = ", ".join(each.value for each in Property)
        raise CheckError(f"the waiver {text!r} begins with no property; choose from {names}")
    field = None
    if found["field"]:
        pattern = ".*".join(map(re.escape, _plain(found["field"]).split("*")))
        field = re.compile(rf"{pattern}(?:$|[.\[])")
    return _Waiver(text, tried, found["kind"].strip().lower(), found["name"] or "*", field)


def _property(text: str) -> Property | None:
    return _PROPERTIES.get(re.sub(r"[-_ ]", "", text.lower()))


def _plain(field: str) -> str:
    """`data["tls.key"]` may be written as `data.tls.key`, which is also what a shell allows."""
    return re.sub(r"""\[["']?([^]=]*?)["']?]""", r".\1", field).lstrip(".")
