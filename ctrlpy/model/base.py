"""`Model`: strict to build, lenient to read, and lossless from JSON and back."""

import difflib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import msgspec
from pydantic import ConfigDict, Field

from ctrlpy.model.annotations import own_annotations
from ctrlpy.model.decoding import decode
from ctrlpy.model.encoding import WireModel, encode_model, encode_value, holds_bytes, text_as_bytes
from ctrlpy.model.tolerance import Fit, demanded_fit, tolerant_validator

M = TypeVar("M", bound="Model")

_OF_METADATA = ("name", "generate_name", "namespace", "labels", "annotations", "finalizers")


def wire_name(attribute: str) -> str:
    """`observed_generation` gives `observedGeneration`, and `from_` gives `from`."""
    first, *rest = attribute.rstrip("_").split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


class Model(WireModel):
    """A part of a Kubernetes object.

    A field's wire name is its attribute in camelCase. Give any other with
    `Annotated[str, pydantic.Field(alias="clusterIP")]`.

    A field is written if it was read, given, assigned or edited in place. Giving or assigning
    None leaves it out; a null that was read is written back as null.
    """

    model_config = ConfigDict(
        alias_generator=wire_name,
        defer_build=True,
        extra="allow",
        hide_input_in_errors=True,
        protected_namespaces=(),
        ser_json_bytes="base64",
        val_json_bytes="base64",
        validate_by_name=True,
    )

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        annotations = own_annotations(cls)
        # pydantic deep-copies a mutable default for every instance; a factory is far cheaper.
        for name, value in list(vars(cls).items()):
            if name.startswith("_") or name == "model_config" or not _is_blank(value):
                continue
            if "ClassVar" not in str(annotations.get(name, "ClassVar")):
                setattr(cls, name, Field(default_factory=type(value)))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read the wire form. Raises `DecodeError` if it does not fit."""
        return cls._from_json(msgspec.json.encode(data, enc_hook=encode_value))

    @classmethod
    def _from_json(cls, raw: bytes) -> Self:
        return decode(cls, raw)

    def to_dict(self) -> dict[str, Any]:
        """The wire form, sharing nothing with this object."""
        return encode_model(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return NotImplemented
        return type(self) is type(other) and self.to_dict() == other.to_dict()

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        written = encode_model(self)
        for name, field in type(self).__pydantic_fields__.items():
            if field.repr and (field.alias or name) in written:
                yield name, getattr(self, name)

    # Hidden from type checkers, which derive the keywords and attributes from the fields.
    if not TYPE_CHECKING:

        def __init__(self, /, **values):
            if not (self.__pydantic_complete__ or type(self).__pydantic_fields_complete__):
                # A field whose class is defined further down has no alias or type until now.
                type(self).model_rebuild(raise_errors=False)
            if not values and (defaults := _plain_defaults(type(self))):
                # Most such instances are defaults, made at import. They need no validator, whose
                # building would take most of that time.
                _fill_in(self, *defaults)
                return
            fields = type(self).__pydantic_fields__
            given = {}
            for name, value in values.items():
                if name not in fields:
                    raise TypeError(_no_such_field(type(self), name))
                if type(value) in (str, dict, list) and name in _bytes_fields(type(self)):
                    given[name] = text_as_bytes(value)
                elif value is not None or fields[name].is_required():
                    given[name] = value
            try:
                self.__pydantic_validator__.validate_python(
                    given, self_instance=self, extra="forbid", by_name=True
                )
            except Exception as error:
                self.__setstate__(_tolerated(type(self), given, error).__getstate__())
            if self.__pydantic_extra__ is None:
                object.__setattr__(self, "__pydantic_extra__", {})

        # Without this mark pydantic would send decoded data through the strict __init__ too.
        __init__.__pydantic_base_init__ = True

        @classmethod
        def model_validate(cls, obj, **options):
            try:
                return super().model_validate(obj, **options)
            except Exception as error:
                return _tolerated(cls, obj, error)

        def __setattr__(self, name, value):
            cls = type(self)
            if name not in cls.__pydantic_fields__:
                if not name.startswith("_") and not hasattr(getattr(cls, name, None), "__set__"):
                    raise AttributeError(_no_such_field(cls, name))
                super().__setattr__(name, value)
            elif value is not None:
                super().__setattr__(name, value)
            elif self.__dict__[name] is not None:
                super().__setattr__(name, None)
                self.__pydantic_fields_set__.discard(name)


def _tolerated(cls: type[Model], values: Any, refusal: Exception) -> Any:
    if (fit := demanded_fit.get()) is Fit.EXACT:
        raise refusal
    return tolerant_validator(cls, fit, by_name=True).validate_python(values)


_Factories: TypeAlias = list[tuple[str, Callable[[], Any]]]


@functools.cache
def _plain_defaults(cls: type[Model]) -> tuple[dict[str, Any], _Factories] | None:
    """The defaults and the factories of all fields, unless validation could do more than that."""
    if (
        not cls.__pydantic_fields_complete__
        or cls.__pydantic_decorators__.model_validators
        or cls.__pydantic_decorators__.root_validators
        or cls.__pydantic_decorators__.validators
        or cls.__pydantic_post_init__
        or cls.model_config.get("validate_default")
        or any("__get_pydantic_core_schema__" in vars(base) for base in cls.__mro__[:-2])
    ):
        return None
    defaults, factories = {}, []
    for name, field in cls.__pydantic_fields__.items():
        factory: Any = field.default_factory
        if field.validate_default or field.default_factory_takes_validated_data:
            return None
        if factory:
            factories.append((name, factory))
        elif not isinstance(field.default, str | int | float | None):
            return None
        defaults[name] = field.default
    return defaults, factories


def _fill_in(obj: Model, defaults: dict[str, Any], factories: _Factories) -> None:
    values = defaults.copy()
    for name, factory in factories:
        values[name] = factory()
    object.__setattr__(obj, "__dict__", values)
    object.__setattr__(obj, "__pydantic_fields_set__", set())
    object.__setattr__(obj, "__pydantic_extra__", {})
    object.__setattr__(obj, "__pydantic_private__", None)


@functools.cache
def _bytes_fields(cls: type[Model]) -> frozenset[str]:
    fields = cls.__pydantic_fields__.items()
    return frozenset(name for name, field in fields if holds_bytes(field.annotation))


def _is_blank(value: object) -> bool:
    if isinstance(value, Model):
        return not encode_model(value)
    return type(value) in (list, dict) and not value


def _no_such_field(cls: type[Model], name: str) -> str:
    close = difflib.get_close_matches(name, cls.__pydantic_fields__, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    if "metadata" in cls.__pydantic_fields__ and name in _OF_METADATA:
        hint = f"; it belongs in metadata=ObjectMeta({name}=...)"
    return f"{cls.__name__} has no field {name!r}{hint}"


def from_json(kind: type[M], raw: bytes) -> M:
    """Read the JSON that a server sent. Raises `DecodeError` if it does not fit."""
    return kind._from_json(raw)
