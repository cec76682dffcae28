"""Keeping a Secret's values out of what the server says about it.

The server quotes rejected values, whole patches and whatever a webhook tells it, in many
encodings. So nothing is searched for and cut out: only wording known to hold no value is kept.
"""

import re
from collections.abc import Mapping
from typing import Any

_HARMLESS = re.compile(
    r"""
      admission\ webhook\ "[\w.-]+"\ denied\ the\ request
    | Internal\ error\ occurred:\ failed\ calling\ webhook\ "[\w.-]+"
    | \S+\ "[^"]*"\ is\ forbidden:\ ValidatingAdmissionPolicy\ '[\w.-]+'
    | \S+\ (?:"[^"]*"\ )?is\ forbidden:\ (?:User\ "|exceeded\ quota|unable\ to\ create\ new).*
    | \S+\ "[^"]*"\ (?:not\ found|already\ exists)$
    | Operation\ cannot\ be\ fulfilled\ on\ .*
    | Apply\ failed\ with\ \d+\ conflict.*
    | the\ server\ (?:could\ not\ find|rejected\ our\ request|was\ unable\ to)[\w\ ,]*
    | Request\ entity\ too\ large:\ limit\ is\ \d+
    | Too\ many\ requests[\w\ ,.]*
    | Unauthorized$
    """,
    re.VERBOSE | re.DOTALL,
)
_HARMLESS_WARNING = re.compile(r'(?:unknown|duplicate) field "[^"]*"$')
_CAUSES_WITHOUT_VALUE = {"FieldValueRequired", "FieldValueForbidden", "FieldValueTooLong"}
_HARMLESS_FIELDS = {"type", "metadata.name", "metadata.generateName", "metadata.namespace"}
_WITHHELD = "(the rest is withheld, as it may quote a Secret)"


def redact_status(status: Mapping[str, Any]) -> dict[str, Any]:
    """The Status with its field paths and reasons, and without values."""
    message = status.get("message", "")
    details = dict(status.get("details") or {})
    from_admission = "admission webhook" in message or "AdmissionPolicy" in message
    causes = [_redact_cause(cause, from_admission) for cause in details.get("causes") or ()]
    kept = {key: details[key] for key in ("name", "kind", "retryAfterSeconds") if key in details}
    if causes:
        kept["causes"] = causes
    by_field = [f"{cause['field']}: {cause['message']}" for cause in causes if cause["field"]]
    if harmless := _HARMLESS.match(message):
        if harmless[0] != message:
            message = f"{harmless[0]} {_WITHHELD}"
    elif by_field:
        message = "; ".join(by_field)
    else:
        message = f"{status.get('reason') or 'HTTP ' + str(status['code'])} {_WITHHELD}"
    return {**status, "message": message, "details": kept}


def redact_warning(text: str) -> str:
    """The text of a `Warning` header, if it is known to hold no value."""
    return text if _HARMLESS_WARNING.match(text) else f"a warning {_WITHHELD}"


def _redact_cause(cause: Mapping[str, str], from_admission: bool) -> dict[str, str]:
    reason, field = cause.get("reason", ""), cause.get("field", "")
    harmless = not from_admission and (reason in _CAUSES_WITHOUT_VALUE or field in _HARMLESS_FIELDS)
    message = cause.get("message", "") if harmless else f"{reason} {_WITHHELD}".lstrip()
    return {"reason": reason, "field": field, "message": message}
