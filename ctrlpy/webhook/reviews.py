"""From a review that the API server sent to the answer, by way of a webhook."""

import base64
import functools
import traceback
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

import anyio
import anyio.lowlevel
import msgspec

from ctrlpy.api.authentication_v1 import UserInfo
from ctrlpy.client.awaiting import with_all_awaited
from ctrlpy.model import DecodeError, GroupVersionKind, Request, Resource, mergepatch
from ctrlpy.model.decoding import misfits
from ctrlpy.model.tolerance import Fit, tolerating
from ctrlpy.patch.generations import spec_of
from ctrlpy.rest import ApiError
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import supervised
from ctrlpy.webhook import jsonpatch, ratcheting
from ctrlpy.webhook.declaration import DeclaredWebhook, path_of
from ctrlpy.webhook.hooks import (
    Admission,
    AdmissionWebhook,
    ConversionWebhook,
    Denied,
    MutatingWebhook,
    ValidatingWebhook,
    Webhook,
    field_errors,
)
from ctrlpy.webhook.secrecy import scrub

Json = dict[str, Any]
R = TypeVar("R")

VERSIONS = ("v1", "v1beta1")
_SHARE_OF_TIMEOUT = 0.9
"""Giving up just before the API server does lets the answer say why."""
_TRIPPED_BY_DATA = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_REASONS = {400: "BadRequest", 403: "Forbidden", 409: "Conflict", 422: "Invalid"}


class MalformedReview(ValueError):
    """The body is not a review that this path can answer. The message quotes none of it."""


class _Kind(msgspec.Struct):
    version: str
    kind: str
    group: str = ""


class _AdmissionRequest(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    name: str = ""
    namespace: str = ""
    sub_resource: str = ""
    user_info: Json = {}
    object: Json | None = None
    old_object: Json | None = None
    dry_run: bool | None = None


class _ConversionRequest(msgspec.Struct):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[Json]


class _Review(msgspec.Struct, Generic[R], rename="camel"):
    api_version: str
    kind: str
    request: R


async def answer(declared: DeclaredWebhook, body: bytes) -> Json:
    hook = declared.hook
    if isinstance(hook, ConversionWebhook):
        review = _parse(body, _ConversionRequest, "apiextensions.k8s.io", "ConversionReview")
        response = await _convert(hook, declared, review.request)
    else:
        assert isinstance(hook, AdmissionWebhook)
        review = _parse(body, _AdmissionRequest, "admission.k8s.io", "AdmissionReview")
        response = await _admit(hook, declared, review.request)
    response["uid"] = review.request.uid
    return {"apiVersion": review.api_version, "kind": review.kind, "response": response}


def _parse(body: bytes, request: Any, group: str, kind: str) -> _Review[Any]:
    expected = f"expected an {kind}" if kind[0] == "A" else f"expected a {kind}"
    try:
        review: _Review[Any] = msgspec.json.decode(body, type=_Review[request])
    except msgspec.DecodeError as error:
        why = str(error)
        if why.startswith("Invalid enum value"):
            why = "unknown operation"
        raise MalformedReview(f"{expected}: {why}") from None
    except (RecursionError, UnicodeError):
        raise MalformedReview(f"{expected}: the JSON is too deep or not UTF-8") from None
    if review.kind != kind or review.api_version not in [f"{group}/{v}" for v in VERSIONS]:
        raise MalformedReview(f"{expected} of {group}/v1 or v1beta1")
    return review


async def _admit(
    hook: AdmissionWebhook[Any], declared: DeclaredWebhook, request: _AdmissionRequest
) -> Json:
    gvk = GroupVersionKind(request.kind.group, request.kind.version, request.kind.kind)
    sent = request.old_object if request.operation == "DELETE" else request.object
    if gvk not in declared.kinds:
        raise MalformedReview(f"this webhook takes only {', '.join(map(str, declared.kinds))}")
    if sent is None:
        raise MalformedReview("the review holds no object")
    if not hook.reviews_finalizer_removal and _only_lets_go(request):
        return {"allowed": True}
    subject = f"{gvk.kind} {Request(request.name, request.namespace)}"
    secret = (gvk.group, gvk.kind) == ("", "Secret")
    kind, warnings = declared.kinds[gvk], list[str]()
    response: Json = {"allowed": True}
    denial = obj = None
    fits = True
    try:
        obj, fits = ratcheting.read_new(kind, sent, request.old_object)
        call = functools.partial(_reviewed, hook, obj, request, sent, warnings)
        limit = hook.timeout * _SHARE_OF_TIMEOUT
        if patch := await supervised(lambda: contained(call), name=hook.name, timeout=limit):
            encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
    except Denied as error:
        denial = error
    except Exception as error:
        message = _report(hook, error, subject, secret=secret)
        # A webhook that trips over a stored value must not keep the object from being deleted.
        stranded = not fits and spec_of(sent) == spec_of(request.old_object or {})
        if hook.failure_policy == "Ignore" or (stranded and isinstance(error, _TRIPPED_BY_DATA)):
            warnings.append(message)
        else:
            denial = Denied(message, code=hook.error_code)

    def safe(text: str) -> str:
        if not secret:
            return text
        return scrub(text, (request.object, request.old_object, obj and obj.to_dict()))

    if denial:
        response = {"allowed": False, "status": _status(denial, request, safe)}
    hook.log.debug(
        "reviewed", operation=request.operation, object=subject, allowed=response["allowed"]
    )
    # The API server drops a warning that holds a line break.
    return response | {"warnings": [" ".join(safe(text).split()) for text in warnings]}


def _status(denial: Denied, request: _AdmissionRequest, safe: Callable[[str], str]) -> Json:
    reason = _REASONS.get(denial.code, "")
    status: Json = {"code": denial.code, "reason": reason, "message": safe(str(denial))}
    if errors := [(safe(path), safe(why)) for path, why in field_errors(denial)]:
        # Most clients show only the message, while kubectl shows only the causes.
        status["message"] += ": " + "; ".join(f"{path}: {why}" for path, why in errors)
        status["details"] = {
            "group": request.kind.group,
            "kind": request.kind.kind,
            "name": request.name,
            "causes": [
                {"reason": "FieldValueInvalid", "field": path, "message": why}
                for path, why in errors
            ],
        }
    return status


def _only_lets_go(request: _AdmissionRequest) -> bool:
    """Whether it takes finalizers off an object that is being deleted, and changes nothing else."""
    old, new = request.old_object or {}, request.object or {}
    before, after = old.get("metadata"), new.get("metadata")
    if not (isinstance(before, dict) and isinstance(after, dict) and "deletionTimestamp" in before):
        return False
    edits = mergepatch.diff(old, new)
    if edits.pop("metadata", {}).keys() - {"managedFields"} != {"finalizers"} or edits:
        return False
    return all(each in before.get("finalizers", ()) for each in after.get("finalizers") or ())


async def _reviewed(
    hook: AdmissionWebhook[Any],
    obj: Resource,
    request: _AdmissionRequest,
    sent: Json,
    warnings: list[str],
) -> list[jsonpatch.Operation]:
    kind, old = type(obj), request.old_object
    try:
        return await _call(hook, obj, _admission(kind, request, warnings, Fit.TYPES), sent)
    except _TRIPPED_BY_DATA:
        if not (request.object and old and misfits(kind, old, Fit.EXACT)):
            raise
    # The webhook may have tripped over the very value that this request mends, so hide that value.
    warnings.clear()
    obj, _ = ratcheting.read_new(kind, sent, old)
    return await _call(hook, obj, _admission(kind, request, warnings, Fit.EXACT), sent)


def _admission(
    kind: type[Resource], request: _AdmissionRequest, warnings: list[str], fit: Fit
) -> Admission[Resource]:
    old, new = request.old_object, request.object or request.old_object or {}
    return Admission(
        operation=request.operation,
        name=request.name,
        namespace=request.namespace,
        subresource=request.sub_resource,
        old=None if old is None else ratcheting.read_old(kind, old, new, fit),
        dry_run=bool(request.dry_run),
        user=UserInfo.from_dict(request.user_info),
        _warnings=warnings,
    )


async def _call(
    hook: AdmissionWebhook[Any], obj: Resource, admission: Admission[Resource], sent: Json
) -> list[jsonpatch.Operation]:
    call: Any = hook.validate if isinstance(hook, ValidatingWebhook) else None
    before = None
    if isinstance(hook, MutatingWebhook):
        call = hook.mutate
        before = None if admission.operation == "DELETE" else obj.to_dict()
    returned = await with_all_awaited(call(obj, admission))
    # `return False` must not allow a request, nor a returned copy be dropped unnoticed.
    if returned is not None and returned is not obj:
        how = "to refuse, raise Denied" if before is None else "edit the object, or raise Denied"
        raise TypeError(f"{call.__name__} must return None: {how}")
    return [] if before is None else list(jsonpatch.diff(sent, before, obj.to_dict()))


async def _convert(
    hook: ConversionWebhook[Any], declared: DeclaredWebhook, request: _ConversionRequest
) -> Json:
    versions = {gvk.api_version: kind for gvk, kind in declared.kinds.items()}
    converted = []
    for sent in request.objects:
        source = versions.get(str(sent.get("apiVersion")))
        target = versions.get(request.desired)
        subject = next(iter(declared.kinds)).kind
        try:
            if source is None or target is None:
                raise Denied(f"{hook.name} converts only between {', '.join(versions)}")
            with tolerating(Fit.ANY):
                obj = source.from_dict(sent)
            subject = str(obj)
            converted.append(await convert_one(hook, obj, sent, target))
        except Exception as error:
            why = str(error) if isinstance(error, Denied) else _report(hook, error, subject)
            return {"result": {"status": "Failure", "message": why}}
        # A list may hold thousands of objects, and admissions must get their turn.
        await anyio.lowlevel.checkpoint()
    return {"result": {"status": "Success"}, "convertedObjects": converted}


async def convert_one(
    hook: ConversionWebhook[Any], obj: Resource, sent: Json, target: type[Resource]
) -> Json:
    """What the server gets back for `sent`, of which `obj` is the decoded form."""
    result = obj if type(obj) is target else await _converted(hook, obj, sent, target)
    if not isinstance(result, target):
        raise TypeError(f"convert must return a {target.__name__}, not {result!r}")
    return _with_metadata(result, sent.get("metadata") or {})


async def _converted(
    hook: ConversionWebhook[Any], obj: Resource, sent: Json, target: type[Resource]
) -> object:
    """One object that fails here fails every list of its kind, so no model may refuse it.

    The first attempt is strict, because `convert` may catch a model's refusal and act on it.
    """
    source = type(obj)
    try:
        return await hook.convert(obj, target)
    except _TRIPPED_BY_DATA:
        fit = Fit.ANY if misfits(source, sent, Fit.TYPES) else Fit.TYPES
    with tolerating(fit):
        return await hook.convert(source.from_dict(sent), target)


def _with_metadata(result: Resource, original: Json) -> Json:
    body = result.to_dict()
    given, metadata = body.get("metadata", {}), dict(original)
    for field in ("labels", "annotations"):
        # Metadata that was carried over may have had keys removed. Fresh metadata only adds.
        carried_over = given.keys() - {"labels", "annotations"}
        kept = {} if carried_over else original.get(field) or {}
        metadata[field] = kept | (given.get(field) or {})
    return body | {"metadata": metadata}


def _report(hook: Webhook[Any], error: Exception, subject: str, *, secret: bool = False) -> str:
    """Log an exception, and return what the requester may be told of it."""
    metrics.WEBHOOK_PANICS.labels(path_of(hook)).inc()
    if secret:
        # The text may quote a value in any form, so only the type and the place are logged.
        frames = traceback.extract_tb(error.__traceback__)
        where = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        hook.log.error("webhook failed", object=subject, error=type(error).__name__, where=where)
    else:
        hook.log.error(
            "webhook failed", object=subject, error=describe_failure(error), exc_info=error
        )
    why = f"{type(error).__name__}; see the operator's log"
    if isinstance(error, TimeoutError):
        why = "it ran out of time"
    elif isinstance(error, ApiError | DecodeError):
        why = str(error)
    return f"{hook.name} failed on {subject}: {why}"
