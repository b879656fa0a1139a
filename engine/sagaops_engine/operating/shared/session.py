"""The session of one Operator, and the checks of the names, ids and durations that it is given."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from sqlalchemy import Connection

from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import InputError, NotFoundError, suggestion
from sagaops_engine.store import secret_words
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import program
from sagaops_engine.values.masking import SECRET_WORDS, Masker
from sagaops_engine.values.text import storable
from sagaops_engine.values.times import Duration, to_seconds


class AmbiguousError(NotFoundError):
    """More than one saga has an instance with this id."""

    def __init__(self, correlation_id: str, sagas: list[str]) -> None:
        super().__init__(f"{correlation_id!r} is an instance of {' and of '.join(sagas)}. Name the saga: --saga.")
        self.correlation_id, self.sagas = correlation_id, sagas


class OperatorSession:
    """Holds the database, masker and actor, and opens snapshots."""

    local_secret_keys: tuple[str, ...] = ()
    """As in `Settings`."""

    def __init__(self, database: Database, masker: Masker, catalog: Catalog, actor: str | None) -> None:
        self.database, self.masker, self.catalog, self._actor = database, masker, catalog, actor

    @cached_property
    def actor(self) -> str:
        try:
            return storable(self._actor or f"{getpass.getuser()}@{socket.gethostname()}", 200)
        except (KeyError, OSError, ImportError):  # A container's user often has no name, and Windows has no `pwd`.
            return f"uid {os.getuid()}" if hasattr(os, "getuid") else "unknown"

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        with self.database.read() as connection:
            yield self._snapshot(connection)

    @contextmanager
    def writing(self) -> Iterator[Snapshot]:
        with self.database.write() as connection:
            yield self._snapshot(connection)

    def with_masking(self) -> "OperatorSession":
        """This session, or one like it that masks: what it stores is also read by operators who do."""
        return (
            self
            if self.masker.is_on
            else OperatorSession(self.database, Masker(SECRET_WORDS), self.catalog, self._actor)
        )

    def _snapshot(self, connection: Connection) -> Snapshot:
        if self.masker.is_on and (declared := secret_words.read(connection).difference(self.masker.keys.words)):
            self.masker = Masker([*self.masker.keys.words, *sorted(declared)])
        snapshot = Snapshot(self.database, connection, self.catalog, self.masker, self.local_secret_keys)
        snapshot.dialect.keep_to_indexes(connection)
        return snapshot


def is_id(value: object) -> bool:
    """Whether a row or an operation could have it."""
    return type(value) is int and 0 < value < 2**63


def checked_reason(reason: object) -> str | None:
    if not isinstance(reason, str | None):
        raise InputError(f"A reason is text, not {type(reason).__name__}.")
    return reason or None


def checked_seconds(duration: Duration, subject: str) -> float:
    """`subject` begins the sentence that refuses anything but a length of time."""
    try:
        return to_seconds(duration)
    except ValueError as error:
        raise InputError(f"{subject} {error}.") from None


def name_of(saga: str | type) -> str:
    if not isinstance(saga, str | type):
        raise InputError(f"A saga is given as its class or its name, not as {saga!r:.60}.")
    return saga if isinstance(saga, str) else saga.__name__


def known_name(snapshot: Snapshot, saga: str | type, *, any_kind: bool = False, or_service: bool = False) -> str:
    """With `or_service`, the error for an unknown name also suggests services."""
    name, known = name_of(saga), list(snapshot.outlines) if any_kind else snapshot.workflows
    if name in known:
        return name
    if name in snapshot.outlines:
        kind = snapshot.outlines[name].kind
        events = f"{program.name} events --saga {name}"
        raise NotFoundError(f"{name} is a {kind}, which has rows and no instances. See: {events}")
    if or_service and snapshot.services:
        nearest = suggestion(name, [*known, *snapshot.services])
        raise NotFoundError(f"The ledger knows no saga or service {name!r}. {nearest}")
    raise NotFoundError(f"The ledger knows no saga {name!r}. {suggestion(name, known)}")
