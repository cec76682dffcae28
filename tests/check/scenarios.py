"""The operators that the checker is tried on, and what it must find in each."""

import sqlite3
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent

# Each bug, with its property and a part of the finding.
BUGS = {
    "rendered_at": ("Settles", "data.renderedAt keeps changing"),
    "optional_setting": ("Settles", "is left failing: KeyError: 'size'"),
    "password_in_memory": ("Restart", "Secret default/shop: data.password has changed"),
    "set_order": ("Restart", "Deployment default/shop: spec was reordered"),
    "half_made": ("Crash", "Service default/shop is missing"),
    "two_passwords": ("Crash", "data.url no longer agrees with Secret default/server"),
    "remembered_name": ("Crash", "Pod default/shop-* exists twice, but once"),
    "account_row": ("Crash", 'accounts: [*].1 has "shop", but not in an undisturbed run'),
    "gives_up": ("Lost answer", 'reason is "ReleaseFailed", but "Released"'),
    "previous_release": ("Missed steps", "ConfigMap default/shop-1 exists, but not"),
    "merged_settings": ("History", 'data.size lacks "big", which it has after all the steps'),
    "still_exposed": ("History", "Service default/shop is missing, but exists after all"),
    "generation_shortcut": ("Drift", "ConfigMap default/shop is missing"),
    "cluster_role": ("Clean-up", "ClusterRole default-shop is left behind"),
    "index_first": ("Clean-up", "ConfigMap kube-public/front-page is left behind"),
    "strict_clean_up": ("Clean-up", "App default/shop is still being deleted, held by"),
}


def arguments(name):
    """The target and its steps."""
    steps = (1, 2, 3) if name == "previous_release" else (1, 2)
    return [str(HERE / f"operators/{name}.py"), *(str(HERE / f"steps/{n}.yaml") for n in steps)]


class Table:
    """A table of an SQLite file, as outside state."""

    def __init__(self, file, name, columns):
        self.file, self.name, self.columns = file, name, columns

    def reset(self):
        self._execute(f"DROP TABLE IF EXISTS {self.name}")
        self._execute(f"CREATE TABLE {self.name} ({self.columns})")

    def read(self):
        return {self.name: self._execute(f"SELECT * FROM {self.name}")}

    def _execute(self, statement):
        with closing(sqlite3.connect(self.file, timeout=30)) as database, database:
            return database.execute(statement).fetchall()


def outside_of(name, tmp_path, monkeypatch):
    if name != "account_row":
        return None
    monkeypatch.setenv("ACCOUNTS_DB", str(file := tmp_path / "accounts.db"))
    return Table(file, "accounts", "id TEXT UNIQUE, name TEXT")
