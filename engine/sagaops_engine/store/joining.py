"""Writes to the ledger inside a transaction of the application."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection

from sagaops_engine.errors import ConfigurationError, InputError
from sagaops_engine.store import migrations
from sagaops_engine.store.borrowing import is_async_psycopg
from sagaops_engine.store.database import Database

_VERIFIED = "sagaops_verified_for"


def to_connection(given: Any) -> Connection:
    """The Connection behind what was given to `publish` as `connection=`."""
    if isinstance(given, Connection):
        return given
    if hasattr(given, "run_sync") or _is_async_scoped_session(given) or is_async_psycopg(given):
        raise InputError("publish cannot join an asynchronous transaction. Use: await app.publish_async(...)")
    if not hasattr(given, "get_bind"):
        raise InputError(
            "connection must be a SQLAlchemy Connection or Session, or a connection of psycopg or sqlite3, "
            f"not {type(given).__name__}."
        )
    connection: Connection = given.connection()
    return connection


def to_async_connection(given: Any) -> Any:
    """The AsyncSession or AsyncConnection behind what was given to `publish_async` as `connection=`."""
    if _is_async_scoped_session(given):
        return given()
    if not hasattr(given, "run_sync"):
        raise InputError(
            "publish_async joins an AsyncSession or an AsyncConnection, psycopg's too. For others, use publish."
        )
    return given


def _is_async_scoped_session(given: Any) -> bool:
    # By its attributes, since importing SQLAlchemy's asyncio extension needs greenlet.
    return hasattr(given, "session_factory") and hasattr(given, "stream")


@contextmanager
def joined(database: Database, connection: Connection) -> Iterator[None]:
    """Inside it, the ledger's statements can run on the caller's connection, and errors are LedgerError."""
    with database.translating_errors(joined=True):
        if connection.info.get(_VERIFIED) is not database.dialect:
            _require_same_database(database, connection)
            database.dialect.prepare_host_connection(connection)
            connection.info[_VERIFIED] = database.dialect
        _check_tables(database, connection)
        callers_map = connection.get_execution_options().get("schema_translate_map")
        connection.execution_options(schema_translate_map=database.dialect.schema_map)
        try:
            yield
        finally:
            connection.execution_options(schema_translate_map=callers_map)


def _require_same_database(database: Database, connection: Connection) -> None:
    dialect = database.dialect
    if connection.dialect.name != dialect.name or not dialect.is_same_database(connection, database.unchecked_read):
        raise ConfigurationError(
            f"The connection leads to another database than the ledger at {database.address}. "
            "Keep the ledger in that database, or publish without connection=."
        )


def _check_tables(database: Database, connection: Connection) -> None:
    if database.is_checked:
        return
    # A caller that may hold the only write lock has to create the tables itself, and may yet roll them back.
    is_in_transaction = getattr(connection.connection.driver_connection, "in_transaction", False)
    if database.may_create and is_in_transaction and database.revision() is None:
        migrations.upgrade(connection, database.dialect)
    else:
        database.check()
