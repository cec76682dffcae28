"""Waits that grow."""

import random


class Backoff:
    """Waits that double from `base` up to `cap` seconds, each shortened by up to a half."""

    def __init__(self, base: float, cap: float) -> None:
        if not 0 < base <= cap:
            raise ValueError(f"a backoff needs 0 < base <= cap, got base={base} and cap={cap}")
        self._base = self._ceiling = base
        self._cap = cap

    def next(self) -> float:
        """The seconds to wait now."""
        wait = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(self._ceiling * 2, self._cap)
        return wait

    def reset(self) -> None:
        """Start again from `base`."""
        self._ceiling = self._base
