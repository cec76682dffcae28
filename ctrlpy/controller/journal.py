"""What is kept and told of each pass: its history, and warnings of hot loops."""

from typing import Any

from ctrlpy.cache.entry import Entry
from ctrlpy.controller.history import History
from ctrlpy.controller.hotloops import Diagnosis, HotLoops
from ctrlpy.controller.reconciler import Reconciler
from ctrlpy.model import Request
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.context import Pass
from ctrlpy.workqueue import WorkItem

_MOST_SERIES = 50
"""Fields and managers are named by whoever writes the objects, so their number has no bound."""


class Journal:
    def __init__(self, reconciler: Reconciler[Any]) -> None:
        self.history = History()
        self.hot_loops = HotLoops()
        self._reconciler = reconciler
        self._series: set[tuple[str, str, str]] = set()

    def record(
        self,
        item: WorkItem[Request],
        running: Pass,
        entry: Entry | None,
        *,
        seconds: float,
        error: str | None,
        next_in: float | None,
    ) -> None:
        self.history.add(
            item.key,
            running.id,
            triggers=item.reasons,
            queued=item.waited,
            running=seconds,
            outcome=running.outcome,
            error=error,
            next_in=next_in,
            effects=running.effects,
        )
        if entry is None:
            return
        # A response can also show someone's edit in mid-pass, which must still count as an edit.
        own = (e for e in running.effects if e.after and e.after.uid == entry.uid)
        generations = entry.generation, entry.generation + sum(e.raised_generation for e in own)
        if found := self.hot_loops.observe(item.key, item.reasons, running.effects, generations):
            self._warn(entry, found)

    def _warn(self, entry: Entry, found: Diagnosis) -> None:
        reconciler = self._reconciler
        reconciler.log.warning("hot loop; slowing this object down", cause=str(found))
        reconciler.events._record(entry.gvk, entry.key, entry.uid, "Warning", "HotLoop", str(found))
        series = (found.kind, found.fields[0], found.rival or "")
        if series not in self._series and len(self._series) >= _MOST_SERIES:
            series = (found.kind, "other", "")
        self._series.add(series)
        metrics.HOT_LOOPS.labels(reconciler.name, *series).inc()
