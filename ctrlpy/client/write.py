"""A write on its way to the server, and what it turned out to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ctrlpy.cache.entry import Entry
from ctrlpy.client.target import Target
from ctrlpy.model.changes import FieldChange

MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

Verb = Literal["create", "update", "patch", "apply", "delete", "deletecollection"]


@dataclass(slots=True, kw_only=True)
class Write:
    verb: Verb
    target: Target
    body: Any
    content_type: str = "application/json"
    params: Mapping[str, str] | None = None
    based_on: str = ""
    """The resource version that the body demands, if any."""
    before: Entry | None = None
    """The object's present state, if the caller has it at hand."""
    repeatable: bool = False
    metadata_only: bool = False
    dry_run: bool = False


@dataclass(slots=True, kw_only=True)
class Effect:
    """It holds values, secret ones too, so it must not outlive its pass."""

    verb: str
    target: Target
    field_manager: str
    changes: Sequence[FieldChange] = ()
    outcome: str = ""
    """Such as "created" or "no change", where `changes` does not say it all."""
    before: Entry | None = None
    after: Entry | None = None

    @property
    def raised_generation(self) -> bool:
        return bool(self.before and self.after and self.before.generation != self.after.generation)
