"""What happens when Django starts, and when it migrates."""

import sys
from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from sagaops.integrations.django import app
from sagaops_engine.store.dialects.sqlite import stop_automatic_checkpoints
from sagaops_engine.values import program


class SagaopsConfig(AppConfig):
    name = "sagaops.integrations.django"
    label = "sagaops"

    def ready(self) -> None:
        program.name = "python manage.py sagaops"
        app.load()
        # Before the project's migrations, so that those can publish.
        pre_migrate.connect(_migrate, sender=self)
        connection = connections[app.alias]
        if connection.vendor == "sqlite":
            # A deferred transaction that reads and then writes fails at once if a worker has committed in between.
            connection.settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
            connection_created.connect(_prepare_sqlite_connection)


def _migrate(using: str, verbosity: int, stdout: Any = None, **_: object) -> None:
    if using != app.alias:
        return
    if app.migrate() and verbosity:
        (stdout or sys.stdout).write(f"Migrated the sagaops ledger at {app.database.address}\n")
    if app.uses_test_database and connections[using].vendor == "sqlite":
        # For a parallel run, Django copies the file without the write-ahead log that the ledger has turned on.
        with connections[using].cursor() as cursor:
            cursor.execute("PRAGMA wal_checkpoint")
            cursor.execute("PRAGMA wal_autocheckpoint = 1")


def _prepare_sqlite_connection(connection: Any, **_: object) -> None:
    if connection.alias == app.alias:
        stop_automatic_checkpoints(connection.connection)
