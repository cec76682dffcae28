"""What a write would make of an object whose state the server does not hold."""

import base64
import uuid
from dataclasses import replace
from datetime import UTC, datetime

from ctrlpy.client.applying.fieldsets import Document
from ctrlpy.client.writer import MERGE_PATCH, Write
from ctrlpy.model import mergepatch
from ctrlpy.model.encoding import encode_value

_SET_BY_SERVER = ("managedFields", "generation", "deletionTimestamp")


def guessed(write: Write, before: Document | None) -> Document:
    """The result of a write that the server cannot try. It lacks the server's defaults."""
    body = encode_value(write.body)
    if not isinstance(body, dict):
        return dict(before or {})
    base = {} if write.verb in ("create", "update") else before
    after = _confined(write, before or {}, mergepatch.apply(base, body))
    metadata = after["metadata"] = dict(after["metadata"])
    metadata.setdefault("name", f"{metadata.get('generateName', '')}{uuid.uuid4().hex[:5]}")
    if write.target.resource.gvk == ("", "v1", "Secret"):
        for name, text in after.pop("stringData", {}).items():
            after["data"] = after.get("data", {}) | {name: base64.b64encode(text.encode()).decode()}
    return after


def cumulative(write: Write, planned: Document, stored: Document) -> Write:
    """A merge patch that also carries what is planned, for the server to check the two as one."""
    if write.content_type != MERGE_PATCH:
        return write
    body = encode_value(write.body)
    wanted = _confined(write, stored, mergepatch.apply(planned, body))
    patch = mergepatch.diff(stored, wanted)
    metadata = {k: v for k, v in patch.get("metadata", {}).items() if k not in _SET_BY_SERVER}
    lock = {"resourceVersion": write.based_on} if write.based_on else {}
    return replace(write, body=patch | {"metadata": metadata | lock})


def replayed(write: Write, planned: Document, stored: Document, answer: Document) -> Document:
    """The server tried the write on what it stores, but it is meant for what is planned."""
    if write.verb == "update" or write.content_type == MERGE_PATCH:
        return _confined(write, planned, answer)
    after: Document = mergepatch.apply(planned, mergepatch.diff(stored, answer))
    if isinstance(body := encode_value(write.body), dict):
        # Where the write undoes a planned change, the server saw nothing to do.
        after = _as_answered(after, answer, body)
    return _confined(write, planned, after)


def after_deletion(before: Document, answer: Document) -> Document | None:
    """The object, if finalizers or a grace period would keep it for now."""
    metadata = before.get("metadata", {})
    grace = answer.get("metadata", {}).get("deletionGracePeriodSeconds")
    if not (metadata.get("finalizers") or grace):
        return None
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return before | {"metadata": {"deletionTimestamp": now} | metadata}


def _confined(write: Write, before: Document, after: Document) -> Document:
    """With a status subresource, a write changes either the status or the rest."""
    if "status" not in write.target.resource.subresources:
        return after
    rest, status = (before, after) if write.target.subresource == "status" else (after, before)
    result: Document = mergepatch.apply(rest, {"status": None})
    return result | {"status": status["status"]} if "status" in status else result


def _as_answered(document: Document, answer: Document, mentioned: Document) -> Document:
    result = dict(document)
    for key, value in mentioned.items():
        was, now = result.pop(key, None), answer.get(key)
        if isinstance(value, dict) and isinstance(was, dict) and isinstance(now, dict | None):
            now = _as_answered(was, now or {}, value) or now
        if now is not None:
            result[key] = now
    return result
