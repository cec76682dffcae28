"""Judges, by being asked again and again, when a manager has nothing more to do."""

import time

from ctrlpy.client.cluster import Cluster
from ctrlpy.manager import readiness
from ctrlpy.manager.duties import Duties


class Settling:
    def __init__(self, cluster: Cluster, duties: Duties, *, quiet: float, patience: float) -> None:
        self._cluster = cluster
        self._duties = duties
        self._quiet = quiet
        self._patience = patience
        self._quiet_since = self._healthy_at = time.monotonic()

    def is_over(self) -> bool:
        """Raises `NotReady` once a watch has been failing for longer than the patience."""
        now, controllers = time.monotonic(), self._duties.controllers
        errors = readiness.watch_errors(self._cluster.cache)
        if not errors:
            self._healthy_at = now
        elif now - self._healthy_at >= self._patience:
            raise readiness.NotReady("; ".join(errors))
        started = all(each.started or each.absent_kinds for each in controllers)
        if errors or not (started and self._duties.at_work):
            self._quiet_since = now
            return False
        quiet = now - max(self._quiet_since, self._cluster.last_write) >= self._quiet
        return quiet and all(each.idle for each in controllers)
