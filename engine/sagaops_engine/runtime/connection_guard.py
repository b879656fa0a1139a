"""Keeps users' code from ending the ledger's transaction, or from using it after its try has been cut off."""

from sqlalchemy import Connection, event

from sagaops_engine.errors import PayloadError
from sagaops_engine.runtime.attempts import RunningAttempt

KEEP_TRANSACTION = "A local command must not commit, roll back or close its connection: the engine does that."


class ConnectionGuard:
    """It serves one transaction, and acts only while `attempt` is set."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.attempt: RunningAttempt | None = None
        event.listen(connection, "commit", self._forbid)
        event.listen(connection, "begin", self._forbid)  # After a rollback, the next statement would begin another.
        event.listen(connection, "before_cursor_execute", self._require_running)

    def _forbid(self, _: Connection) -> None:
        if self.attempt:
            raise PayloadError(KEEP_TRANSACTION)

    def _require_running(self, *_: object) -> None:
        if self.attempt:
            self.attempt.require_running("The connection")
