"""The `around_step` hook that lets steps, compensations and commands use the ORM."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, sync_to_async
from django import db

from sagaops_engine.decisions.failures import CRASHES_TO_FAIL
from sagaops_engine.errors import WorkerLostError


class ConnectionLostError(WorkerLostError):
    """The ORM lost its connection to the ledger's database. Like a crash, that is no fault of the step."""


class OnOrmThread:
    """Enters a context manager on the thread where the attempt's ORM calls run, for a `def` or an `async def`."""

    def __init__(self, manager: AbstractContextManager[None]) -> None:
        self._manager = manager

    def __enter__(self) -> None:
        self._manager.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._manager.__exit__(*error)

    async def __aenter__(self) -> None:
        """Gives the attempt a thread for its `sync_to_async` calls, as Django gives one to each async request."""
        async with AsyncExitStack() as stack:
            # A command inherits the context of the view that dispatched it, whose thread is waiting for it.
            context = ThreadSensitiveContext()
            context.token = SyncToAsync.thread_sensitive_context.set(context)
            AsyncToSync.executors.current = None
            stack.push_async_exit(context)
            await sync_to_async(self.__enter__)()
            stack.push_async_exit(lambda *error: sync_to_async(self.__exit__)(*error))
            self._exit_stack = stack.pop_all()

    async def __aexit__(self, *error: Any) -> None:
        await self._exit_stack.__aexit__(*error)


@contextmanager
def retrying_lost_connection(alias: str, attempt: int) -> Iterator[None]:
    """Has the attempt run again if the database went away under it, which a worker does once the ledger is back.

    It is as bounded as crashes are, since a step may be what ends its connection.
    """
    try:
        yield
    except (db.OperationalError, db.InterfaceError) as error:
        connection = db.connections[alias]
        if attempt >= CRASHES_TO_FAIL or connection.vendor != "postgresql" or not _is_lost(connection):
            raise
        if connection.pool:
            connection.pool.check()  # Its other connections have gone the same way.
        raise ConnectionLostError(str(error).partition("\n")[0]) from error


def _is_lost(connection: Any) -> bool:
    if connection.connection is not None:
        return bool(connection.connection.closed or (connection.errors_occurred and not connection.is_usable()))
    # It could not connect, or `atomic()` has closed it after a failed rollback.
    return bool(connection.errors_occurred)
