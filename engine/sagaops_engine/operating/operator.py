"""The entrance to the operator API. Each heavier part is imported when it is first used, for a quick start."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Self

from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import ConfigurationError, NotFoundError
from sagaops_engine.operating.actions import ActionResult
from sagaops_engine.operating.desk import Desk, known_name
from sagaops_engine.operating.masking import SECRET_WORDS, Masker
from sagaops_engine.operating.records import LedgerRow, to_ledger_row
from sagaops_engine.operating.sets import InstanceSet, RowSet
from sagaops_engine.store.address import Address, DatabaseArgument
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating import reading
from sagaops_engine.values.times import Clock, to_datetime

if TYPE_CHECKING:
    from sagaops_engine.definitions.catalog import Catalog


class Operator:
    """Looks at a ledger and acts on it. It opens nothing until it is used, and threads may share it.

    `mask` hides secret-looking values: True for the usual words, or the words themselves. `actor` is the name in the
    audit trail. `catalog` is an app's, and only the replay of an unrouted event needs it.
    """

    def __init__(
        self,
        database: DatabaseArgument | Database,
        *,
        read_only: bool = False,
        mask: bool | Iterable[str] = False,
        actor: str | None = None,
        schema: str | None = None,
        clock: Clock | None = None,
        catalog: "Catalog | None" = None,
    ) -> None:
        if not isinstance(database, Database):
            database = Database(Address.parse(database, schema), clock=clock, read_only=read_only)
        elif read_only:
            raise ConfigurationError("An app's own connections can write. Give a read-only Operator the address.")
        words = (SECRET_WORDS if mask else ()) if isinstance(mask, bool) else mask
        self._desk = Desk(database, Masker(words), catalog, actor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes idle connections. The operator can still be used afterwards."""
        self._desk.database.close()

    @property
    def address(self) -> str:
        """Where the ledger is, without any password."""
        return str(self._desk.database.address)

    @property
    def read_only(self) -> bool:
        return self._desk.database.read_only

    def now(self) -> datetime:
        """By the ledger's clock."""
        with self._desk.reading() as snapshot:
            return to_datetime(snapshot.now)

    def outlines(self) -> dict[str, Outline]:
        """The current definition of every saga, process manager, policy and command."""
        with self._desk.reading() as snapshot:
            return snapshot.outlines

    def outline(self, saga: str | type) -> Outline:
        with self._desk.reading() as snapshot:
            return snapshot.outline(known_name(snapshot, saga, any_kind=True))

    def sagas(self) -> list[str]:
        """The names of the sagas and process managers."""
        with self._desk.reading() as snapshot:
            return snapshot.workflows

    def instances(self, saga: str | type | None = None) -> InstanceSet:
        """Of one saga or process manager, or of all."""
        return InstanceSet(self._desk).of(saga)

    def rows(self, saga: str | type | None = None) -> RowSet:
        return RowSet(self._desk).of(saga)

    def row(self, row_id: int) -> LedgerRow:
        with self._desk.reading() as snapshot:
            for placed in reading.rows_with_ids(
                snapshot, [row_id] if type(row_id) is int and 0 < row_id < 2**63 else []
            ):
                return to_ledger_row(self._desk, snapshot, placed)
        raise NotFoundError(f"There is no row {row_id!r:.40}. See: sagaops events")

    def pause(self, saga: str | type, reason: str | None = None, *, dry_run: bool = False) -> ActionResult:
        """Holds a saga's steps and timers, and keeps accepting its events."""
        from sagaops_engine.operating.acting import set_paused

        return set_paused(self._desk, saga, True, reason, dry_run)

    def unpause(self, saga: str | type, reason: str | None = None, *, dry_run: bool = False) -> ActionResult:
        from sagaops_engine.operating.acting import set_paused

        return set_paused(self._desk, saga, False, reason, dry_run)
