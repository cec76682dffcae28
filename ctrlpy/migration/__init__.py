"""Moving a kind's stored objects to its storage version."""

from ctrlpy.migration.plugin import StorageMigration

__all__ = ["StorageMigration"]
