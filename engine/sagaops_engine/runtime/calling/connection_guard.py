"""Keeps users' code from ending the ledger's transaction, or from using it after its try has been cut off."""

import threading
from weakref import WeakSet

from sqlalchemy import Connection, Engine, event

from sagaops_engine.errors import PayloadError
from sagaops_engine.runtime.calling.attempts import RunningAttempt

KEEP_TRANSACTION = "A local command must not commit, roll back or close its connection: the engine does that."

_attempts: dict[Connection, RunningAttempt] = {}
_guarded_engines: WeakSet[Engine] = WeakSet()
_adding_listeners = threading.Lock()


def lend(connection: Connection, attempt: RunningAttempt) -> None:
    """Guards the connection until `take_back`."""
    if connection.engine not in _guarded_engines:
        _add_listeners(connection.engine)
    _attempts[connection] = attempt


def take_back(connection: Connection) -> None:
    del _attempts[connection]


def _add_listeners(engine: Engine) -> None:
    """Once for the engine, since adding them to each connection would cost more than a small command does."""
    with _adding_listeners:
        if engine not in _guarded_engines:
            event.listen(engine, "commit", _forbid)
            event.listen(engine, "begin", _forbid)  # After a rollback, the next statement would begin another.
            event.listen(engine, "before_cursor_execute", _require_running)
            _guarded_engines.add(engine)


def _forbid(connection: Connection) -> None:
    if connection in _attempts:
        raise PayloadError(KEEP_TRANSACTION)


def _require_running(connection: Connection, *_: object) -> None:
    if attempt := _attempts.get(connection):
        attempt.require_running("The connection")
