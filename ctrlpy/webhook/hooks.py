"""What the author of a webhook writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, overload

from typing_extensions import TypeVar

from ctrlpy.api.authentication_v1 import UserInfo
from ctrlpy.client import Client
from ctrlpy.controller.builder import Builder, Declared, Kinds
from ctrlpy.controller.naming import give_name
from ctrlpy.controller.permissions import Verb, VerbList
from ctrlpy.model import Labels, Resource
from ctrlpy.model.generics import as_written
from ctrlpy.telemetry.logs import Logger

T = TypeVar("T", bound=Resource)
T_co = TypeVar("T_co", bound=Resource, covariant=True, default=Any)


class Denied(Exception):
    """Refuses the request. Whoever made it sees the message, and `code` as the HTTP status.

    `fields` says what is wrong with each field, as in `{"spec.size": "must be even"}`. It turns the
    code 403 into 422, Invalid, for which kubectl lists the fields in place of the message.
    """

    _field_errors: Sequence[tuple[str, str]] = ()

    def __init__(
        self, message: str, *, code: int = 403, fields: Mapping[str, str] | None = None
    ) -> None:
        if not 400 <= code <= 599:
            raise ValueError(f"the code of a denial must be from 400 to 599, not {code}")
        if not isinstance(fields, Mapping | None):
            raise TypeError('fields maps paths to messages: {"spec.size": "must be even"}')
        super().__init__(message)
        self._field_errors = [(str(path), str(why)) for path, why in (fields or {}).items()]
        self.code = 422 if fields and code == 403 else code
        """The HTTP status."""


def field_errors(denial: Denied) -> Sequence[tuple[str, str]]:
    """The path and the message of each."""
    return denial._field_errors


@dataclass(frozen=True, kw_only=True)
class Admission(Generic[T_co]):
    """The request that is being admitted."""

    operation: str
    """CREATE, UPDATE, DELETE or CONNECT."""
    name: str
    """Empty while the server has yet to generate it."""
    namespace: str
    """Empty for a cluster-scoped object."""
    subresource: str
    """Empty for the object itself."""
    old: T_co | None
    """The stored object, for UPDATE and DELETE."""
    dry_run: bool
    """True if the server will store nothing."""
    user: UserInfo
    """Who made the request."""
    _warnings: list[str] = field(default_factory=list, repr=False)

    def warn(self, text: str) -> None:
        """Show a warning to whoever made the request, whether or not it is allowed."""
        self._warnings.append(text)


class WebhookBuilder:
    """What a webhook declares in `setup`."""

    def __init__(self, declared: Declared | None = None) -> None:
        self._builder = Builder(declared)

    def caches(
        self,
        kind: Kinds[Resource],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
    ) -> None:
        """Watch a kind on every replica, so that reading it costs no request."""
        self._builder.caches(kind, namespace=namespace, labels=labels, fields=fields)

    @overload
    def needs(
        self,
        kind: type[Resource],
        *verbs: Verb,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None: ...
    @overload
    def needs(
        self,
        kind: type[Resource],
        *verbs: *VerbList,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None: ...
    def needs(
        self,
        kind: type[Resource],
        *verbs: str,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """Declare RBAC verbs, in the way of `Builder.needs`. A cached kind may be read anyway."""
        self._builder.needs(kind, *verbs, subresource=subresource, namespace=namespace, names=names)


class Webhook(Generic[T]):
    """What all webhooks share."""

    name: str
    """Unique among a manager's webhooks. Default: the class name in kebab-case, without
    "Webhook"."""
    path: str | None = None
    """Default: `/<name>`."""

    # The manager sets these before it calls `setup`.
    client: Client
    """Reads from the cache, and writes under `name`."""
    log: Logger
    """A structlog logger whose lines name the webhook."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        give_name(cls, suffix="Webhook")

    if not TYPE_CHECKING:

        def __class_getitem__(cls, arguments):
            return as_written(super().__class_getitem__(arguments), arguments)

    def setup(self, builder: WebhookBuilder) -> None:
        """Declare what the webhook reads and writes through `client`."""


class AdmissionWebhook(Webhook[T]):
    """What mutating and validating webhooks share."""

    qualified_name: str | None = None
    """Its name in the configuration and in denials. Default: `<name>.<WebhookOptions.domain>`."""
    operations: Sequence[str] = ("CREATE", "UPDATE")
    """From CREATE, UPDATE, DELETE and CONNECT."""
    subresources: Sequence[str] = ("",)
    """The empty name stands for the object itself."""
    subresource_of: Sequence[type[Resource]] = ()
    """For a subresource with a kind of its own, such as `Scale`: the kinds it belongs to."""
    namespace_selector: Labels | None = None
    """Review only in namespaces with these labels."""
    object_selector: Labels | None = None
    """Review only objects with these labels."""
    failure_policy: str = "Fail"
    """With "Ignore", a request passes if the webhook is down, too slow, or raises an error."""
    match_policy: str = "Equivalent"
    """With "Exact", a request for another version of the kind passes unseen."""
    side_effects: str = "None"
    """Or "NoneOnDryRun", for a webhook that writes unless `request.dry_run` is set."""
    timeout: int = 10
    """In seconds, from 1 to 30."""
    error_code: int = 500
    """The status of the denial that an exception other than `Denied` leads to."""
    reviews_finalizer_removal: bool = False
    """Whether to review an update that only takes finalizers off an object being deleted. A rule
    that is newer than the object would otherwise keep it from ever going."""
    register: bool = True
    """If false it is only served, and `Webhooks.configuration` describes it to other clusters."""


class MutatingWebhook(AdmissionWebhook[T]):
    """Subclass it as `MutatingWebhook[Pod]`, or as `MutatingWebhook[Deployment | Pod]`."""

    reinvocation_policy: Literal["Never", "IfNeeded"] = "Never"
    """With "IfNeeded", it is called again if a later webhook changes the object."""

    async def mutate(self, obj: T, request: Admission[T], /) -> None:
        """Edit `obj` in place, or raise `Denied`. For DELETE, `obj` is the stored object."""
        raise NotImplementedError


class ValidatingWebhook(AdmissionWebhook[T]):
    """Subclass it as `ValidatingWebhook[Pod]`, or as `ValidatingWebhook[Deployment | Pod]`."""

    async def validate(self, obj: T, request: Admission[T], /) -> None:
        """Return to allow, or raise `Denied`. For DELETE, `obj` is the stored object."""
        raise NotImplementedError


class ConversionWebhook(Webhook[T]):
    """Subclass it as `ConversionWebhook[WidgetV2 | WidgetV1]`.

    Unless a version says `storage=True`, the first is stored.
    """

    async def convert(self, obj: T, to: type[T], /) -> T:
        """Return `obj` as an instance of `to`, which is never its own class.

        The metadata is carried over for you. Only labels and annotations may change.
        """
        raise NotImplementedError
