"""A row gets a new ID, which is known only from the status that is written after it."""

import os
import sqlite3
import uuid
from contextlib import closing

from apps import App

import ctrlpy
from ctrlpy import SyncReconciler


def execute(statement, *values):
    with closing(sqlite3.connect(os.environ["ACCOUNTS_DB"])) as database, database:
        database.execute(statement, values)


class Fixed(SyncReconciler[App]):
    finalizer = "check.example.com/account"

    def reconcile(self, app):
        account = app.status.notes["account"] = self.account(app)
        execute("INSERT OR IGNORE INTO accounts VALUES (?, ?)", account, app.name)

    def finalize(self, app):
        execute("DELETE FROM accounts WHERE id = ?", self.account(app))

    def account(self, app):
        return app.metadata.uid


class Buggy(Fixed):
    def account(self, app):
        return app.status.notes.get("account") or str(uuid.uuid4())


if __name__ == "__main__":
    ctrlpy.main(Buggy(), Fixed())
