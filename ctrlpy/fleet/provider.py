"""What a user implements to say which clusters the fleet has."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from ctrlpy.client import Client
from ctrlpy.model import Resource
from ctrlpy.rest import Config, ConfigError


@dataclass(frozen=True)
class Member:
    """One cluster of the fleet, as a provider describes it."""

    name: str
    """Unique in the fleet. Logs, metrics and reports show it."""
    config: Config | bytes | str | ConfigError = field(repr=False)
    """The content of a kubeconfig, which is not trusted, or a `Config`. For a member whose
    credentials cannot be had, the error that says why."""
    _: KW_ONLY
    labels: Mapping[str, str] = field(default_factory=dict)
    """What `Members.names` selects by."""
    namespaces: Sequence[str] = ()
    """Watch only these there. Default: those that the manager watches."""
    source: Resource | None = field(default=None, repr=False)
    """The object at home that stands for the member, and gets the Events about its state."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and self.name.isprintable()):
            raise ValueError(f"a member needs a printable name, not {self.name!r}")
        if not isinstance(self.config, Config | bytes | str | ConfigError):
            raise TypeError(
                f"the member {self.name} needs the content of a kubeconfig or a Config, "
                f"not {type(self.config).__name__}"
            )
        if isinstance(self.namespaces, str):
            raise TypeError(f"namespaces takes a list: write [{self.namespaces!r}]")


class MemberProvider:
    """Says which clusters the fleet has. Subclass it, and implement `run`."""

    reads: Sequence[type[Resource]] = ()
    """The kinds that it reads at home, for the generated RBAC."""

    async def run(self, client: Client, publish: Callable[[Iterable[Member]], None]) -> None:
        """Call `publish` with all members: once they are known, and again after each change.

        It runs in every replica, and `client` is the home cluster's. If it returns, the members
        stay as they are. If it raises, they stay too, and it is started again after a backoff.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement run")
