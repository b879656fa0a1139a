"""Has an event commit or roll back with the `atomic()` block in which it was published."""

from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.utils.asyncio import async_unsafe

from sagaops.integrations.django.transactions import is_in_application_block, is_in_transaction
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.errors import InputError, LedgerError
from sagaops_engine.runtime.publisher import Publisher
from sagaops_engine.store.publishing import Receipt

_USE_ASYNC = "In async code, use: await app.publish_async(...)"


class JoiningPublisher(Publisher):
    """Writes on Django's own connection while that is in a transaction."""

    alias: str

    def publish(self, publications: list[Publication], connection: Any = None) -> list[Receipt]:
        if connection is not None:
            return super().publish(publications, connection)
        # An event loop's thread has other connections than the view's, so it would miss the open block.
        receipts: list[Receipt] = async_unsafe(_USE_ASYNC)(self._publish_on_this_thread)(publications)
        return receipts

    async def publish_async(self, publications: list[Publication], connection: Any = None) -> list[Receipt]:
        if connection is not None:
            return await super().publish_async(publications, connection)
        receipts: list[Receipt] = await sync_to_async(self._publish_on_this_thread)(publications)
        return receipts

    def _publish_on_this_thread(self, publications: list[Publication]) -> list[Receipt]:
        connection = connections[self.alias]
        if not is_in_application_block(connection):
            self._refuse_other_blocks()
        if not (publications and self._must_wait_for_commit(connection)):
            return self._store_now(publications)
        connection.validate_no_broken_transaction()
        return self._publish_in_transaction(publications, connection)

    def _must_wait_for_commit(self, connection: Any) -> bool:
        return is_in_transaction(connection)

    def _store_now(self, publications: list[Publication]) -> list[Receipt]:
        return super().publish(publications)

    def _publish_in_transaction(self, publications: list[Publication], connection: Any) -> list[Receipt]:
        connection.cursor().close()  # It connects, and applies a health check or a test runner's ban.
        try:
            receipts = super().publish(publications, connection.connection)
        except LedgerError:
            # As after the ORM's own errors. PostgreSQL would otherwise turn the block's COMMIT into a silent rollback.
            if connection.in_atomic_block:
                connection.set_rollback(True)
            connection.errors_occurred = True
            raise
        if self._listeners and connection.in_atomic_block:
            transaction.on_commit(lambda: self._tell_listeners(None), self.alias)
        return receipts

    def _refuse_other_blocks(self) -> None:
        for other in connections.all(initialized_only=True):
            if is_in_application_block(other):
                raise InputError(
                    f"The open atomic() block is on the database {other.alias!r} and the ledger is in {self.alias!r}, "
                    "so the event would outlive a rollback. Publish from transaction.on_commit(), or keep the ledger "
                    f"in {other.alias!r}."
                )


class DeferringPublisher(JoiningPublisher):
    """For tests whose ledger is outside Django's database. It holds an event back until its block has committed.

    The events wait among Django's `on_commit` callbacks, from which a rollback removes them.
    """

    def _must_wait_for_commit(self, connection: Any) -> bool:
        connection.cursor().close()  # It raises in a test that may not use the database, whose events nothing flushes.
        return super()._must_wait_for_commit(connection)

    def _publish_in_transaction(self, publications: list[Publication], connection: Any) -> list[Receipt]:
        receipts: list[Receipt] = []
        with suppress(_EndRehearsal), self._database.write() as rehearsal:
            for earlier in self._held_back():
                self.publish(earlier.publications, rehearsal)
            receipts = self.publish(publications, rehearsal)
            raise _EndRehearsal
        transaction.on_commit(_HeldBack(self, publications), self.alias)
        return receipts

    def _held_back(self) -> list["_HeldBack"]:
        callbacks = [callback for _, callback, _ in connections[self.alias].run_on_commit]
        return [each for each in callbacks if isinstance(each, _HeldBack) and each.publisher is self]


class HarnessPublisher(DeferringPublisher):
    """The transaction that wraps a test never commits, so an event counts once the application's blocks have ended."""

    def _must_wait_for_commit(self, connection: Any) -> bool:
        return is_in_application_block(connection)

    def _store_now(self, publications: list[Publication]) -> list[Receipt]:
        self.store_committed()
        return super()._store_now(publications)

    def store_committed(self) -> None:
        if not is_in_application_block(connections[self.alias]):
            for each in self._held_back():
                each.store()


class _HeldBack:
    def __init__(self, publisher: DeferringPublisher, publications: list[Publication]) -> None:
        self.publisher, self.publications = publisher, publications

    def __call__(self) -> None:
        # `captureOnCommitCallbacks` calls it with no commit. Stored then, the events would leak into the next test.
        if not connections[self.publisher.alias].in_atomic_block:
            self.store()

    def store(self) -> None:
        publications, self.publications = self.publications, []
        Publisher.publish(self.publisher, publications)


class _EndRehearsal(Exception):
    pass
