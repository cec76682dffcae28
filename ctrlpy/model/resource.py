"""Whole objects: typed, untyped, and metadata alone."""

import functools
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from types import UnionType
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

from pydantic import Field

from ctrlpy.model.annotations import own_annotations
from ctrlpy.model.base import Model
from ctrlpy.model.decoding import DecodeError
from ctrlpy.model.encoding import encode_model
from ctrlpy.model.meta import ObjectMeta

Scope = Literal["Namespaced", "Cluster"]


class GroupVersionKind(NamedTuple):
    """What identifies a kind. The core group is the empty string."""

    group: str
    version: str
    kind: str

    @classmethod
    def parse(cls, api_version: str, kind: str) -> Self:
        """From an object's `apiVersion` and `kind`."""
        group, _, version = api_version.rpartition("/")
        return cls(group, version, kind)

    @property
    def api_version(self) -> str:
        """Such as "apps/v1"."""
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.kind} ({self.api_version})"


class Request(NamedTuple):
    """The key of an object. A cluster-scoped one has no namespace."""

    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, kw_only=True)
class Definition:
    """What a class says of its kind. For requests, the server's own word on names prevails."""

    gvk: GroupVersionKind
    plural: str
    scope: Scope
    short_names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    crd_labels: Mapping[str, str] = dataclass_field(default_factory=dict, hash=False)
    crd_annotations: Mapping[str, str] = dataclass_field(default_factory=dict, hash=False)
    singular: str | None = None
    """None stands for the kind in lower case."""
    selectable_fields: tuple[str, ...] = ()
    """Wire paths that field selectors can use, such as "spec.color"."""
    storage: bool = False
    """True for the version in which objects are stored. If no version says so, the first is."""
    served: bool = True
    deprecated: bool | str = False
    """A text is the warning that the server sends to clients of this version."""


def _unknown_keywords(cls: type, keywords: Mapping[str, Any]) -> str:
    known = list(inspect.getfullargspec(Resource.__init_subclass__).kwonlyargs)
    given = ", ".join(f"{name}=" for name in keywords)
    return f"{cls.__name__} cannot take {given}; the keywords of a kind are {', '.join(known)}"


def _serving(cls: type, **keywords: Any) -> dict[str, Any]:
    """Those of these class keywords that were given, checked and as `Definition` holds them."""
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, types, wanted in (
        ("singular", str, "a string"),
        ("selectable_fields", list | tuple, 'a list, such as ["spec.color"]'),
        ("storage", bool, "True or False"),
        ("served", bool, "True or False"),
        ("deprecated", bool | str, "True, False or the text of a warning"),
    ):
        if name in given and not isinstance(given[name], types):
            raise TypeError(f"{name} of {cls.__name__} must be {wanted}, not {given[name]!r}")
    if "selectable_fields" in given:
        paths = (str(path).removeprefix(".") for path in given["selectable_fields"])
        given["selectable_fields"] = tuple(dict.fromkeys(paths))
    return given


class Resource(Model):
    """An object of one kind: `class Widget(Resource, group="example.com", version="v1")`.

    The kind defaults to the class name and the plural to its English plural. A subclass without
    keywords is the same kind as its parent; one with some keywords inherits the others. A
    new version does not inherit `storage`, `served` and `deprecated`.
    """

    definition: ClassVar[Definition]
    """What the class keywords said, with the defaults filled in."""

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = ObjectMeta()

    def __init_subclass__(
        cls,
        *,
        group: str | None = None,
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        scope: Scope | None = None,
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        crd_labels: Mapping[str, str] | None = None,
        crd_annotations: Mapping[str, str] | None = None,
        singular: str | None = None,
        selectable_fields: Sequence[str] | None = None,
        storage: bool | None = None,
        served: bool | None = None,
        deprecated: bool | str | None = None,
        **keywords: Any,
    ) -> None:
        try:
            super().__init_subclass__(**keywords)
        except TypeError as error:
            if keywords and "takes no keyword arguments" in str(error):
                raise TypeError(_unknown_keywords(cls, keywords)) from None
            raise
        serving = _serving(
            cls,
            singular=singular,
            selectable_fields=selectable_fields,
            storage=storage,
            served=served,
            deprecated=deprecated,
        )
        given = (version, kind, plural, scope, short_names, categories, crd_labels, crd_annotations)
        if group is None and not any(given) and not serving:
            return
        parent: Definition | None = getattr(cls, "definition", None)
        if parent:
            group = parent.gvk.group if group is None else group
            version = version or parent.gvk.version
            scope = scope or parent.scope
            if kind in (None, parent.gvk.kind):
                kind, plural = parent.gvk.kind, plural or parent.plural
                crd_labels = parent.crd_labels if crd_labels is None else crd_labels
                if crd_annotations is None:
                    crd_annotations = parent.crd_annotations
                inherited = ["singular", "selectable_fields"]
                if (group, version) == parent.gvk[:2]:
                    inherited += ["storage", "served", "deprecated"]
                serving = {name: getattr(parent, name) for name in inherited} | serving
        if group is None or not version or "/" in group + version:
            raise TypeError(f'{cls.__name__} needs keywords like group="example.com", version="v1"')
        if scope not in (None, "Namespaced", "Cluster"):
            raise TypeError(f'the scope of {cls.__name__} must be "Namespaced" or "Cluster"')
        if isinstance(short_names, str) or isinstance(categories, str):
            raise TypeError(f"short_names and categories of {cls.__name__} must be lists")
        gvk = GroupVersionKind(group, version, kind or cls.__name__)
        cls.definition = Definition(
            gvk=gvk,
            plural=plural or _plural(gvk.kind),
            scope=scope or "Namespaced",
            short_names=tuple(short_names),
            categories=tuple(categories),
            crd_labels=_strings(crd_labels, f"crd_labels of {cls.__name__}"),
            crd_annotations=_strings(crd_annotations, f"crd_annotations of {cls.__name__}"),
            **serving,
        )
        cls.__annotations__ = own_annotations(cls) | {"api_version": str, "kind": str}
        # As defaults, these are absent from an embedded object that did not have them.
        for name, value in (("api_version", gvk.api_version), ("kind", gvk.kind)):
            setattr(cls, name, Field(default=value))

    @property
    def name(self) -> str:
        """Short for `metadata.name`."""
        return self.metadata.name

    @property
    def namespace(self) -> str:
        """Short for `metadata.namespace`. Empty for a cluster-scoped object."""
        return self.metadata.namespace

    @property
    def key(self) -> Request:
        """Its name and namespace."""
        return Request(self.metadata.name, self.metadata.namespace)

    @property
    def gvk(self) -> GroupVersionKind:
        """Its group, version and kind."""
        return GroupVersionKind.parse(self.api_version, self.kind)

    @property
    def deleting(self) -> bool:
        """True once its deletion was asked for, while finalizers still hold it."""
        return self.metadata.deletion_timestamp is not None

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read the wire form. Raises `DecodeError` if it does not fit, or is of another kind."""
        obj = super().from_dict(data)
        if hasattr(cls, "definition") and obj.gvk != cls.definition.gvk:
            raise DecodeError(f"{obj.key} is a {obj.gvk}, not a {cls.definition.gvk}")
        return obj

    def to_dict(self) -> dict[str, Any]:
        """The wire form, with `apiVersion` and `kind`."""
        return {"apiVersion": self.api_version, "kind": self.kind, **encode_model(self)}

    def __repr__(self) -> str:
        # Objects end up in logs and tracebacks, and some are Secrets.
        return f"<{self}>"

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Unstructured(Resource):
    """An object of any kind. Metadata is typed; the rest is plain data, as in `obj["spec"]`."""

    @staticmethod
    def of(
        api_version: str, kind: str, *, plural: str | None = None, scope: Scope = "Namespaced"
    ) -> "type[Unstructured]":
        """The class to pass to a client or builder. `plural` and `scope` are for RBAC only."""
        gvk = GroupVersionKind.parse(api_version, kind)
        return cast("type[Unstructured]", _subclass(Unstructured, gvk, plural, scope))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read the wire form. Unless the class is from `of`, it needs `apiVersion` and `kind`."""
        obj = super().from_dict(data)
        for field, value in (("apiVersion", obj.api_version), ("kind", obj.kind)):
            if not value:
                raise DecodeError(f"{obj.name or 'the object'} has no {field}")
        return obj

    def __getitem__(self, field: str) -> Any:
        return self._content(field)[field]

    def __setitem__(self, field: str, value: Any) -> None:
        self._content(field)[field] = value

    def __delitem__(self, field: str) -> None:
        del self._content(field)[field]

    def __contains__(self, field: str) -> bool:
        return field in self._content(field)

    def get(self, field: str, default: Any = None) -> Any:
        """A top-level field such as "spec", or `default` if it is absent."""
        return self._content(field).get(field, default)

    def _content(self, field: str) -> dict[str, Any]:
        if field in ("apiVersion", "kind", "metadata"):
            raise KeyError(f"{field} is an attribute: use .api_version, .kind or .metadata")
        assert self.__pydantic_extra__ is not None
        return self.__pydantic_extra__


class MetadataOnly(Resource):
    """An object of which only the metadata is fetched, watched and cached."""

    @staticmethod
    def of(kind: type[Resource]) -> "type[MetadataOnly]":
        """The class to pass to a client or builder in place of `kind`."""
        of = kind.definition
        return cast("type[MetadataOnly]", _subclass(MetadataOnly, of.gvk, of.plural, of.scope))

    @classmethod
    def _from_json(cls, raw: bytes) -> Self:
        obj = super()._from_json(raw)
        # The server calls every such object a PartialObjectMetadata.
        obj.api_version, obj.kind = cls.definition.gvk.api_version, cls.definition.gvk.kind
        object.__setattr__(obj, "__pydantic_extra__", {})
        return obj


@functools.cache
def _subclass(
    base: type[Resource], gvk: GroupVersionKind, plural: str | None, scope: Scope
) -> type:
    keywords = {**gvk._asdict(), "plural": plural, "scope": scope}
    return type(gvk.kind, (base,), {"__module__": __name__}, **keywords)


def _strings(given: Mapping[str, str] | None, what: str) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise TypeError(f"{what} must be a dict of strings, not {given!r}")
    return dict(given)


def _plural(kind: str) -> str:
    word = kind.lower()
    if re.search(r"[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")


def gvk_of(kind: type[Resource]) -> GroupVersionKind:
    try:
        return kind.definition.gvk
    except AttributeError:
        if isinstance(kind, UnionType):
            raise TypeError(f"for {kind}, give a list of the versions, or one kind") from None
        raise TypeError(
            f"{kind!r} names no kind: pass a Resource class that has a group and a version, "
            'or Unstructured.of("apps/v1", "Deployment")'
        ) from None
