"""Deleting former members. The inventory only nominates: the live object decides."""

from collections.abc import Collection, Iterable, Mapping

import msgspec

from ctrlpy import owners
from ctrlpy.applyset.inventory import Member
from ctrlpy.applyset.ordering import CRD, NAMESPACE, stage
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.model import GroupVersionKind, MetadataOnly, Resource, Unstructured
from ctrlpy.rest import ApiError, Conflict, Forbidden, NotFound, Unavailable
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

MARK = "applyset.ctrlpy/member-of"

_ATTEMPTS = 3


class PruneError(ApiError):
    """Some former members could not be deleted. They stay listed, and the next call tries again.

    The message names each of them. `code` and `reason` are those of the first.
    """


def refusal(failures: Mapping[Member, ApiError]) -> PruneError:
    first = next(iter(failures.values()))
    reasons = "; ".join(f"{member} ({error})" for member, error in failures.items())
    return PruneError(f"cannot prune {reasons}", code=first.code, reason=first.reason)


async def prune(
    client: Client,
    members: Iterable[Member],
    *,
    mark: str,
    owner: Resource | None,
    crds: bool,
    spare: Collection[str] = (),
) -> dict[Member, ApiError]:
    """Delete in the reverse order of applying, and return what failed. `spare` holds UIDs."""
    failures = {}
    for member in sorted(members, key=lambda each: -stage((each.group, each.kind))):
        kind = (member.group, member.kind)
        # Both take along objects that we never applied.
        if kind == NAMESPACE or (kind == CRD and not crds):
            continue
        try:
            await _delete_if_ours(client, member, mark, owner, spare)
        except ApiError as error:
            failures[member] = error
    return failures


def belongs(live: Resource, mark: str, owner: Resource | None) -> bool:
    """Whether it carries our mark, and has no controller but the owner or an earlier namesake."""
    if live.metadata.annotations.get(MARK) != mark:
        return False
    controller = owners.controller_of(live)
    if controller is None:
        return True
    group = GroupVersionKind.parse(controller.api_version, controller.kind).group
    named = (group, controller.kind, controller.name)
    return owner is not None and named == (owner.gvk.group, owner.kind, owner.name)


async def _delete_if_ours(
    client: Client, member: Member, mark: str, owner: Resource | None, spare: Collection[str]
) -> None:
    kind = await _served_kind(client, member)
    if kind is None and await _has_crd(client, member):
        raise Unavailable(f"the server does not serve {member.kind} yet, although its CRD exists")
    for attempt in range(1, _ATTEMPTS + 1):
        live = await client.live.find(kind, member.name, member.namespace) if kind else None
        # One object can be served under two groups, and so stay under another name.
        if live is None or live.deleting or live.metadata.uid in spare:
            return
        if not belongs(live, mark, owner):
            log.info("not pruning what is now someone else's", member=str(member))
            return
        try:
            await client.delete(live, if_unchanged=True)
        except Conflict:
            if attempt == _ATTEMPTS:
                raise
        else:
            log.info("pruned", member=str(member))
            return


async def _has_crd(client: Client, member: Member) -> bool:
    """One of several API servers may not know a CRD yet. The member must not be forgotten then."""
    crds = MetadataOnly.of(Unstructured.of(f"{CRD[0]}/v1", CRD[1]))
    try:
        crd = await client.live.find(crds, f"{member.plural}.{member.group}")
    except Forbidden:
        return False
    return crd is not None and not crd.deleting


async def _served_kind(client: Client, member: Member) -> type[MetadataOnly] | None:
    """An object outlives the API version in which it was applied."""

    def in_version(version: str) -> type[MetadataOnly]:
        api_version = GroupVersionKind(member.group, version, member.kind).api_version
        return MetadataOnly.of(Unstructured.of(api_version, member.kind))

    kind = await client.live.served(in_version(member.version))
    if kind or not member.group:
        return kind
    try:
        response = await backend_of(client).cluster.connection.request(
            "GET", f"/apis/{member.group}", action=f"discover {member.group}"
        )
    except NotFound:
        return None
    versions = msgspec.json.decode(response.body).get("versions") or ()
    return await client.live.served(*(in_version(each["version"]) for each in versions))
