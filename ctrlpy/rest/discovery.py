"""From a kind to the URL that serves it."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

import msgspec

from ctrlpy.model import GroupVersionKind, Resource
from ctrlpy.rest.connection import Connection
from ctrlpy.rest.errors import KindNotServed, NotFound, Unavailable

_needs_no_quoting = re.compile(r"[a-z0-9][a-z0-9.-]*").fullmatch


@dataclass(frozen=True)
class ApiResource:
    """How the server serves a kind."""

    gvk: GroupVersionKind
    plural: str
    namespaced: bool
    subresources: frozenset[str] = frozenset()
    watchable: bool = True
    namesakes: tuple[str, ...] = ()
    """The plurals of other resources that have the same kind."""

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """The quoted path of a collection or object. A cluster-scoped kind ignores `namespace`."""
        path = _root(self.gvk)
        if self.namespaced and namespace is not None:
            path += f"/namespaces/{_segment(namespace, 'namespace')}"
        elif self.namespaced and name is not None:
            raise ValueError(f"{self.gvk.kind} {name!r} needs a namespace")
        path += f"/{_segment(self.plural, 'plural')}"
        if name is not None:
            path += f"/{_segment(name, 'name')}"
        if subresource is not None:
            if name is None:
                raise ValueError(f"the {subresource} of a {self.gvk.kind} needs the object's name")
            path += f"/{_segment(subresource, 'subresource')}"
        return path


class _Entry(msgspec.Struct):
    """One resource in a discovery document."""

    name: str
    kind: str = ""
    namespaced: bool = False
    verbs: list[str] | None = None

    def allows(self, verb: str) -> bool:
        return not self.verbs or verb in self.verbs


class _ResourceList(msgspec.Struct):
    """The discovery document of a group version."""

    resources: list[_Entry] | None


@dataclass
class _GroupVersion:
    """What is known of one group version, and the state of the lookup that is under way."""

    kinds: dict[str, ApiResource] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # Lookups are numbered, to tell an answer from before a question from one after it.
    begun: int = 0
    answered: int = 0
    failure: Unavailable | None = None


class Discovery:
    """Asks about one group version at a time, so that a broken API harms no other."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[tuple[str, str], _GroupVersion] = {}

    async def resolve(self, gvk: GroupVersionKind, *, refresh: bool = False) -> ApiResource:
        """Look a kind up. Hits are cached; a miss always rests on a request made after the call.

        Raises KindNotServed if the server does not know the kind, Unavailable if it cannot say.
        """
        known = self._known.get((gvk.group, gvk.version))
        if known is None:
            known = self._known[gvk.group, gvk.version] = _GroupVersion()
        if not refresh and (resource := known.kinds.get(gvk.kind)):
            return resource
        begun, answered, failure = known.begun, known.answered, known.failure
        async with known.lock:
            if not refresh and known.answered > answered and gvk.kind in known.kinds:
                return known.kinds[gvk.kind]
            if known.answered <= begun:
                if known.failure is not None and known.failure is not failure:
                    # Those who waited for a failing lookup do not each sit through another.
                    raise known.failure
                known.begun += 1
                try:
                    known.kinds = await self._ask(gvk)
                except Unavailable as error:
                    known.failure = error
                    raise
                known.answered, known.failure = known.begun, None
            if resource := known.kinds.get(gvk.kind):
                return resource
        raise KindNotServed(
            f"the server does not serve {gvk.kind} in {gvk.api_version}; "
            "install its CRD, or check the group, version and kind",
            code=404,
            reason="NotFound",
        )

    def forget(self, gvk: GroupVersionKind) -> None:
        """Make the next `resolve` of this kind ask the server."""
        if known := self._known.get((gvk.group, gvk.version)):
            known.kinds.pop(gvk.kind, None)

    async def _ask(self, gvk: GroupVersionKind) -> dict[str, ApiResource]:
        action = f"discover {gvk.api_version}"
        try:
            response = await self._connection.request("GET", _root(gvk), action=action)
        except NotFound:
            return {}
        try:
            entries = msgspec.json.decode(response.body, type=_ResourceList).resources or []
        except msgspec.DecodeError as error:
            raise Unavailable(f"{action}: the answer is not a resource list: {error}") from None
        paths = [entry.name.partition("/") for entry in entries]
        by_kind: dict[GroupVersionKind, list[_Entry]] = {}
        for entry in entries:
            if "/" not in entry.name:
                by_kind.setdefault(gvk._replace(kind=entry.kind), []).append(entry)
        resources = {}
        for kind, candidates in by_kind.items():
            entry = _choose(kind, candidates)
            resources[kind.kind] = ApiResource(
                gvk=kind,
                plural=entry.name,
                namespaced=entry.namespaced,
                subresources=frozenset(sub for of, _, sub in paths if sub and of == entry.name),
                watchable=entry.allows("watch"),
                namesakes=tuple(each.name for each in candidates if each is not entry),
            )
        return resources


def _choose(gvk: GroupVersionKind, candidates: list[_Entry]) -> _Entry:
    """Prefer one that stores objects, then a class's plural, then the last as kubectl does."""
    if len(candidates) == 1:
        return candidates[0]
    declared = set(_declared_plurals(Resource, gvk))
    return max(reversed(candidates), key=lambda each: (each.allows("list"), each.name in declared))


def _declared_plurals(base: type[Resource], gvk: GroupVersionKind) -> Iterator[str]:
    for kind in base.__subclasses__():
        if hasattr(kind, "definition") and kind.definition.gvk == gvk:
            yield kind.definition.plural
        yield from _declared_plurals(kind, gvk)


def _root(gvk: GroupVersionKind) -> str:
    version = _segment(gvk.version, "version")
    return f"/apis/{_segment(gvk.group, 'group')}/{version}" if gvk.group else f"/api/{version}"


def _segment(value: str, what: str) -> str:
    if _needs_no_quoting(value):
        return value
    if value in ("", ".", "..") or "/" in value or "%" in value:
        raise ValueError(
            f"{value!r} is not a valid {what}: it may not be empty, '.' or '..', or hold '/' or '%'"
        )
    return quote(value, safe=":@")
