"""Puts the ORM calls of a `local` command, or of a `for_each`, inside the ledger's transaction."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from django import db
from django.db import transaction
from sqlalchemy import Connection, exc

from sagaops.integrations.django.host_database import HostDatabase
from sagaops.integrations.django.orm_connections import installed
from sagaops_engine.runtime.reporting import log
from sagaops_engine.store.database import Database

_WRITES_NOTHING = re.compile(
    r"[\s(]*(SELECT|EXPLAIN|SHOW|SET|PRAGMA|BEGIN|SAVEPOINT|RELEASE|ROLLBACK)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class LocalTransaction:
    """The ledger's transaction in which a `local` command runs."""

    database: Database
    connection: Connection
    at_end: ExitStack
    """It is left once the transaction has ended, with an error unless that has committed."""


class _Current(threading.local):
    transaction: LocalTransaction | None = None


current = _Current()


class LendingDatabase(Database):
    """Notes the transaction of a `local` command in `current`. The command runs on the thread that opens it."""

    @property
    def shares_user_transactions(self) -> bool:
        return False  # A command's `on_commit` callbacks go by how the whole transaction ends.

    @contextmanager
    def write(self, *, for_user_code: bool = False, **options: Any) -> Iterator[Connection]:
        with ExitStack() as at_end, super().write(for_user_code=for_user_code, **options) as connection:
            earlier = current.transaction
            if for_user_code:
                current.transaction = LocalTransaction(self, connection, at_end)
            try:
                yield connection
            finally:
                current.transaction = earlier


@contextmanager
def on_ledger_connection(local: LocalTransaction, host: HostDatabase) -> Iterator[None]:
    """Lends the ledger's connection to the ORM, which sees it as being inside an `atomic()` block."""
    driver = local.connection.connection.driver_connection
    with ExitStack() as stack:
        wrapper = stack.enter_context(host.wrapping(driver))
        stack.enter_context(installed([wrapper]))
        stack.enter_context(transaction.atomic(host.alias, savepoint=False))  # With autocommit off, it never commits.
        stack.enter_context(_all_or_nothing(wrapper))
        try:
            yield
        except db.Error as error:
            # In the form in which the engine knows an outage or a deadlock, after which it runs the command again.
            as_ledger_error = exc.DBAPIError(None, None, error.__cause__ or error)
            if getattr(driver, "broken", False):
                local.connection.invalidate()
            if local.database.is_transient(as_ledger_error, local.connection):
                raise as_ledger_error from error
            raise
    local.at_end.push(lambda failure, *_: None if failure else _run_commit_callbacks(wrapper))


@contextmanager
def beside_ledger_connection(local: LocalTransaction, alias: str) -> Iterator[None]:
    """For tests whose ledger is outside Django's database: an `atomic()` block that ends as the ledger's does."""
    local.at_end.enter_context(transaction.atomic(alias))
    with _all_or_nothing(db.connections[alias]):
        yield


@contextmanager
def _all_or_nothing(wrapper: Any) -> Iterator[None]:
    """Refuses writes to other databases, and fails a command that has left its transaction marked for rollback."""

    def refuse_writes(execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: Any) -> Any:
        if not _WRITES_NOTHING.match(str(sql)):
            raise transaction.TransactionManagementError(
                f"A local command commits with the ledger in the database {wrapper.alias!r}, so it cannot write to "
                f'{context["connection"].alias!r}. Use effect="idempotent" or "once", or keep the ledger there.'
            )
        return execute(sql, parameters, many, context)

    with ExitStack() as stack:
        for other in db.connections.all():
            if other is not wrapper:
                stack.enter_context(other.execute_wrapper(refuse_writes))
        yield
    wrapper.validate_no_broken_transaction()


def _run_commit_callbacks(wrapper: Any) -> None:
    for _, callback, _ in wrapper.run_on_commit:
        try:
            callback()
        except Exception:  # The command has committed, so it can no longer fail.
            log.exception("An on_commit callback of a local command raised")
