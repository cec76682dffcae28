"""A plugin bundles controllers with their options and the kinds that they need."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, cast

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypeVar

from ctrlpy.controller import Reconciler
from ctrlpy.controller.builder import Kinds
from ctrlpy.model import Resource
from ctrlpy.model.generics import type_argument

if TYPE_CHECKING:
    from ctrlpy.manager.manager import Manager


class Options(BaseModel):
    """A plugin's settings. Each field, with its docstring, becomes `--<plugin>-<field>`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )


class Flag:
    """As `Annotated` metadata of an option: its flag's whole name, such as `--dry-mode`."""

    def __init__(self, name: str, /) -> None:
        if not name.startswith("--"):
            raise ValueError(f"a flag starts with two dashes: write --{name.lstrip('-')}")
        self.name = name


OptionsT = TypeVar("OptionsT", bound=Options, default=Options)


class Plugin(Generic[OptionsT]):
    """Subclass it as `Plugin`, or as `Plugin[YourOptions]`, and implement `setup`."""

    name: ClassVar[str]
    """What `--controllers` calls it, and the prefix of its flags."""
    defines: ClassVar[Sequence[Kinds[Resource]]] = ()
    """The kinds whose CRDs are generated from this plugin's models."""
    uses: ClassVar[Sequence[Kinds[Resource]]] = ()
    """Other projects' kinds. In a sandbox they get CRDs without a schema."""
    opt_in: ClassVar[bool] = False
    """If true, it runs outside a sandbox only when `--controllers` names it."""
    aliases: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Further names for common or own flags: `{"--server": ["--master", "$MASTER"]}`."""

    def __init__(self, options: OptionsT | None = None) -> None:
        self._options = options

    @property
    def options(self) -> OptionsT:
        """Those that were given, with any flags laid over them."""
        if self._options is None:
            self._options = self._options_type()()
        return self._options

    def setup(self, manager: "Manager") -> None:
        """Add reconcilers, webhooks, runnables and health checks to the manager.

        The command line may first call it with a manager that never runs, to learn the names.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement setup(self, manager)")

    def stand_ins(self) -> Sequence[Reconciler[Any]]:
        """Reconcilers that, in a sandbox only, play controllers which a real cluster would have.

        The start-up banner shows the first line of each one's docstring.
        """
        return ()

    @classmethod
    def _options_type(cls) -> type[OptionsT]:
        return cast(type[OptionsT], type_argument(cls, Plugin) or Options)
