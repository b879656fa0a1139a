"""What differs between the two databases. Code outside this package asks a `Dialect`, and never which one it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from threading import Event
from typing import Any, ClassVar, Protocol, TypeAlias

from sqlalchemy import Connection, Dialect as SqlStyle, Engine, Table

from sagaops_engine.errors import LedgerError
from sagaops_engine.store.address import Address
from sagaops_engine.store.nonblocking import WouldBlock

LOCK_TIMEOUT = 5.0
"""Seconds for which a caller waits for a lock or a connection."""

OnRows: TypeAlias = Callable[[Sequence[Any]], object]
"""Is given a statement's rows when they arrive."""


def column_list(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.c)


class Pipeline(Protocol):
    """Gathers a connection's statements, to send them in one round trip."""

    def add(self, sql: str, values: Sequence[Any] = (), on_rows: OnRows | None = None) -> None: ...

    def send_ahead(self) -> None: ...

    def flush(self) -> None: ...

    async def flush_async(self) -> None: ...


class Dialect(ABC):
    """One database's way to connect, to begin transactions and to spell the engine's statements."""

    name: ClassVar[str]
    is_embedded: ClassVar[bool]
    """The database runs inside this process: it has no clock of its own, and an app may create it unasked."""
    has_row_locks: ClassVar[bool]
    """Without them, a transaction that writes holds the database's only write lock."""
    returns_inserted_rows: ClassVar[bool]
    """Whether RETURNING is the quick way to learn new ids. Otherwise they follow from `lastrowid`."""
    now: ClassVar[str]
    """SQL for the time, unless the parameter `now` gives it."""
    position: ClassVar[str]
    """The function that finds a text in another."""
    length: ClassVar[str]
    """The cheapest function for the size of a text."""
    keyed_value: ClassVar[str]
    """In an update that `for_keyed_ids` completes, what `rows` has under the id."""
    listed_ids: ClassVar[str]
    """A query for the ids in the parameter `rows`, a flat JSON array. It is quicker than a `batch`."""
    for_update: ClassVar[str]
    skip_locked: ClassVar[str]
    positional_style: ClassVar[SqlStyle]
    """Compiles `:named` parameters to the placeholders that the database itself reads."""
    fork_gate: ClassVar[AbstractContextManager[None]] = nullcontext()
    """Held around each transaction."""

    def __init__(self, address: Address, read_only: bool) -> None:
        self.address = address
        self.read_only = read_only
        self.schema = address.schema
        """The schema that holds the tables. Where the address names none, `find_ledger` sets it."""

    @property
    def schema_map(self) -> dict[str | None, str] | None:
        """The `schema_translate_map` with which SQLAlchemy's statements find the ledger's tables."""
        return {None: self.schema} if self.schema else None

    def table(self, name: str) -> str:
        """A table's full name, so that no search path can lead a statement to another."""
        return name if self.schema is None else '"{}".{}'.format(self.schema.replace('"', '""'), name)

    # Connections

    def exists(self) -> bool:
        """False if connecting would create the database."""
        return True

    @abstractmethod
    def engine_options(self) -> dict[str, Any]:
        """The arguments of `create_engine` that say how to connect."""

    @abstractmethod
    def prepare_connection(self, driver: Any, info: dict[str, Any]) -> None:
        """Called once for each new connection. `info` is its `Connection.info` from then on."""

    @abstractmethod
    def prepare_host_engine(self, engine: Engine) -> None:
        """Called with the application's Engine, if that is the address."""

    @abstractmethod
    def prepare_host_connection(self, connection: Connection) -> None:
        """Called with a connection of the application, before the first event is written on it."""

    @abstractmethod
    def is_same_database(self, connection: Connection, own: Callable[[], AbstractContextManager[Connection]]) -> bool:
        """Whether the application's connection leads to the ledger's database. `own` opens one that does."""

    @abstractmethod
    def find_ledger(self, connection: Connection, table: str) -> bool:
        """Whether the ledger's `table` exists. It also settles `schema`."""

    # Transactions

    @abstractmethod
    def begin_read(self, connection: Connection, silence_limit: float) -> None: ...

    @abstractmethod
    def begin_statement(self, connection: Connection, *, writes: bool) -> None:
        """Begins no more of a transaction than one statement needs."""

    def begin_at_once(self, connection: Connection) -> None:
        """As `begin_statement` with `writes`, if the statement can then be awaited with `Pipeline.flush_async`."""
        raise WouldBlock

    @abstractmethod
    def begin_write(self, connection: Connection) -> None: ...

    def begin_claim(self, connection: Connection) -> None:
        """Begins a transaction that may lease instances. Claims do not wait for each other."""
        self.begin_write(connection)

    @abstractmethod
    def open_claims(self, connection: Connection) -> set[str]:
        """A name for each open claim that may have missed the caller's last write."""

    def open_writers(self, connection: Connection) -> set[str]:
        """A name for each open transaction that has written rows. Empty where writers take turns."""
        return set()

    def open_snapshots(self, connection: Connection) -> set[str]:
        """A name for each other transaction that could yet write rows without seeing the latest commits."""
        return set()

    def begin_user_code(self, connection: Connection, time_limit: float | None) -> None:
        """Begins a transaction in which a `local` command runs as it would on a connection of the application."""
        self.begin_write(connection)

    @abstractmethod
    def after_user_code(self, connection: Connection) -> None:
        """Turns a transaction that was begun for user code into the engine's own."""

    def refusing_commit(self, connection: Connection) -> AbstractContextManager[None]:
        """Inside it, no statement can commit the transaction. This and the savepoints are for `is_embedded` only."""
        raise NotImplementedError

    def begin_savepoint(self, connection: Connection) -> None:
        raise NotImplementedError

    def end_savepoint(self, connection: Connection, *, keep: bool) -> None:
        raise NotImplementedError

    @abstractmethod
    def set_abort_check(self, driver: Any, is_aborted: Callable[[], bool] | None) -> None:
        """Gives a connection the means to stop a running statement after `abort`. None takes them away again."""

    @abstractmethod
    def abort(self, driver: Any) -> None:
        """From another thread: rolls back the open transaction, and leaves the connection unable to write."""

    def begin_upgrade(self, connection: Connection, lock_timeout: float) -> None:
        """Begins a transaction with no time limit that has the tables to itself, or raises a lock conflict."""
        self.begin_write(connection)

    @abstractmethod
    def shorten_lock_timeout(self, connection: Connection) -> None:
        """Has the rest of the transaction give up on a locked row almost at once."""

    def commit(self, connection: Connection) -> None:
        """Commits, along with the statements that have not been sent yet."""
        connection.commit()

    @abstractmethod
    def drop_unsent(self, info: Mapping[str, Any]) -> None:
        """Before a rollback: the connection with this `info` forgets what it has not sent, and any unread answers."""

    @abstractmethod
    def after_commit(self, engine: Engine) -> None: ...

    @abstractmethod
    def purge_deleted(self, engine: Engine) -> None: ...

    def is_too_large_to_rewrite(self) -> bool:
        """Whether `purge_deleted` leaves a file as it is, since other writers would time out while it is rewritten."""
        return False

    # Whole tables

    @abstractmethod
    def allow_long_statements(self, connection: Connection) -> None:
        """Lifts the server's time limits for the rest of the transaction."""

    @abstractmethod
    def streaming(self, connection: Connection, table: Table) -> AbstractContextManager[Iterable[Sequence[Any]]]:
        """All of a table's records, one in memory at a time."""

    @abstractmethod
    def load(self, connection: Connection, table: Table, records: Iterable[Sequence[Any]]) -> None:
        """Inserts records as `streaming` gives them."""

    @abstractmethod
    def last_id(self, connection: Connection, table: Table) -> int:
        """The last that the table's counter has given out, or 0."""

    @abstractmethod
    def set_last_id(self, connection: Connection, table: Table, last: int) -> None: ...

    # Errors

    @abstractmethod
    def classify(self, error: BaseException) -> type[LedgerError]:
        """The sagaops error that a driver's error stands for."""

    @abstractmethod
    def is_transient(self, error: BaseException | None) -> bool:
        """Whether a driver's error could have hit any statement, as a deadlock or a full disk can."""

    @abstractmethod
    def is_lock_timeout(self, error: BaseException) -> bool: ...

    @abstractmethod
    def advice_for_caller(self, error: BaseException) -> str | None:
        """What to tell a caller whose own transaction conflicted with another. None for any other error."""

    def reason_to_reconnect(self, info: Mapping[str, Any], error: BaseException) -> str | None:
        """After an error: why the connection with this `info`, and the idle ones, should not be used again."""
        return None

    # Statements

    def pipeline(self, connection: Connection) -> Pipeline | None:
        """That of one of the ledger's own connections. None if there are no round trips to save."""
        return None

    def send_ahead(self, connection: Connection) -> None:
        """Has the database start on all that has been sent in a transaction, and does not wait for it."""
        if pipeline := self.pipeline(connection):
            pipeline.send_ahead()

    def flush(self, connection: Connection) -> None:
        """Waits for the answers to all that has been sent on one of the ledger's own connections."""
        if pipeline := self.pipeline(connection):
            pipeline.flush()

    async def flush_async(self, connection: Connection) -> None:
        if pipeline := self.pipeline(connection):
            await pipeline.flush_async()

    def without_sorting(self, connection: Connection) -> AbstractContextManager[None]:
        """The statements that are sent inside it get their order from an index, if any has it."""
        return nullcontext()

    def free_shard(self, preferred: str) -> str:
        """SQL for a shard of the tallies that no other open transaction has, from the number `preferred` up."""
        return preferred

    @property
    def waking(self) -> str:
        """SQL that wakes the workers if the parameter `wake` is true."""
        return "NULL"

    @abstractmethod
    def upsert(self, table: Table) -> Any:
        """An INSERT that has the methods `on_conflict_do_update` and `on_conflict_do_nothing`."""

    @abstractmethod
    def among(self, column: str, query: str) -> str:
        """A condition that looks each of the query's values up in the column's index."""

    @abstractmethod
    def batch(self, columns: Mapping[str, str]) -> str:
        """A table `r` made of the parameter `rows`, a JSON array of arrays. `columns` gives names and SQL types."""

    @abstractmethod
    def by_id(self, column: str, value: str) -> str:
        """A join condition that can only be met by looking `column` up in its index."""

    @abstractmethod
    def for_keyed_ids(self, update: str) -> str:
        """Completes an UPDATE of a table `t`, for the ids that are the keys of the JSON object `rows`."""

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
