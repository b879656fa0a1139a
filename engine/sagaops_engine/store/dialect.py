"""What differs between the two databases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from threading import Event
from typing import Any, ClassVar

from sqlalchemy import Connection, Engine, Table

from sagaops_engine.errors import LedgerError
from sagaops_engine.store.address import Address

PATIENCE = 5.0
"""Seconds for which a caller waits for a lock."""


class Dialect(ABC):
    name: ClassVar[str]
    now: ClassVar[str]
    """SQL for the time, unless the parameter `now` gives it."""
    position: ClassVar[str]
    """The function that finds a text in another."""
    for_update: ClassVar[str]
    skip_locked: ClassVar[str]
    waking = "NULL"
    """SQL that wakes the workers if the parameter `wake` is true."""

    def __init__(self, address: Address, read_only: bool) -> None:
        self.address = address
        self.read_only = read_only

    @abstractmethod
    def prepare_connection(self, driver_connection: Any) -> None:
        """Called once for each new connection."""

    def connect_arguments(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def begin_read(self, connection: Connection, patience: float) -> None: ...

    @abstractmethod
    def begin_statement(self, connection: Connection, *, writes: bool) -> None:
        """Begins no more of a transaction than one statement needs."""

    @abstractmethod
    def begin_write(self, connection: Connection, *, exclusive: bool, for_user_code: bool) -> None:
        """An `exclusive` transaction waits for all other exclusive ones."""

    @abstractmethod
    def after_user_code(self, connection: Connection) -> None:
        """Turns a transaction that was begun for user code into the engine's own."""

    @abstractmethod
    def hurry(self, connection: Connection) -> None:
        """Has the rest of the transaction give up on a locked row almost at once."""

    @abstractmethod
    def after_commit(self, engine: Engine) -> None: ...

    @abstractmethod
    def classify(self, error: BaseException) -> type[LedgerError]:
        """The kind of trouble that a driver's error stands for."""

    @abstractmethod
    def is_no_fault(self, error: BaseException | None) -> bool:
        """Whether a driver's error could have hit any statement: a deadlock, or a full disk."""

    @abstractmethod
    def name_database(self, connection: Connection) -> str: ...

    @abstractmethod
    def batch(self, columns: Mapping[str, str]) -> str:
        """A table `r` made of the parameter `rows`, a JSON array of arrays. `columns` gives names and SQL types."""

    @abstractmethod
    def by_id(self, column: str, value: str) -> str:
        """A join condition that can only be met by looking `column` up in its index."""

    def through(self, table: Table, index: str) -> str:
        """Follows a table's alias, to hold the planner to one of its indexes."""
        return ""

    @abstractmethod
    def for_each(self, batch: str, table: str, columns: Sequence[str], condition: str, tail: str = "") -> str:
        """For each row `r` of a batch, the rows of a table, which has the alias `t`, that meet a condition."""

    @abstractmethod
    def fetchable(self, query: str, columns: Sequence[str]) -> str:
        """The form of a query whose rows `fetched` reads."""

    @abstractmethod
    def fetched(self, rows: Sequence[Any]) -> Sequence[Any]: ...

    def is_time_to_wake(self, connection: Connection) -> bool:
        return False

    @abstractmethod
    def wake_workers(self, connection: Connection) -> None: ...

    @abstractmethod
    def listen(self, engine: Engine, stop: Event, wake: Callable[[bool], None]) -> None:
        """Calls `wake` when there may be new work, with True if that is likely. Returns by the time `stop` is set."""
