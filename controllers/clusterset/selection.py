"""Which of the matching clusters a set picks."""

from collections.abc import Collection, Hashable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def select(candidates: Sequence[T], previous: Sequence[T], limit: int) -> list[T]:
    """Earlier picks stay for as long as they are candidates. Free places go in candidate order."""
    eligible = set(candidates)
    kept = [pick for pick in previous if pick in eligible]
    return list(dict.fromkeys([*kept, *candidates]))[: max(limit, 0)]


def may_stay(candidates: Collection[T], picks: Sequence[T | None], limit: int) -> bool:
    """Whether Sveltos would keep these picks. It can give one cluster several places."""
    if not all(pick in candidates for pick in picks) or len(picks) > max(limit, 0):
        return False
    return len(picks) >= limit or set(picks) == set(candidates)
