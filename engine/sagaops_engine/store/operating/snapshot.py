"""One transaction's view of the ledger: its time, the stored definitions, the workers and the pauses."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Executable, Select, func, select

from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.model import WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.definitions.service import Limits
from sagaops_engine.store import secret_words
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.planning import skip_scan
from sagaops_engine.store.operating.search_dialects import search_dialect
from sagaops_engine.store.queues import Queue, due_queues
from sagaops_engine.store.running import ListedTry, parse_running
from sagaops_engine.store.schema import definitions, ledger, pauses, workers
from sagaops_engine.values import documents
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.times import SECOND, Micros

_LONGEST_SILENCE = 10 * SECOND
"""Workers beat every second, so one that is this silent takes no work, though its leases may last longer."""

_parsed = lru_cache(maxsize=4096)(Outline.from_json)


class WorkerRecord(Struct, frozen=True):
    id: str
    started_at: Micros
    seen_at: Micros
    concurrency: int
    fingerprints: dict[str, str]
    is_live: bool
    running: list[ListedTry]
    """As of its last heartbeat."""


class Snapshot:
    """One consistent read of the ledger.

    Each part is read at its first use. `catalog` is the app's code, if any, whose outlines count until stored.
    """

    def __init__(
        self,
        database: Database,
        connection: Connection,
        catalog: Catalog,
        masker: Masker,
        local_secret_keys: tuple[str, ...] = (),
    ) -> None:
        self.database, self.connection, self.catalog, self.masker = database, connection, catalog, masker
        self._local_secret_keys = local_secret_keys
        self.dialect = database.cached(search_dialect)

    def all(self, statement: Executable, **parameters: Any) -> Sequence[Any]:
        return self.connection.execute(statement, parameters).all()

    def column(self, statement: Executable, **parameters: Any) -> Sequence[Any]:
        return self.connection.execute(statement, parameters).scalars().all()

    def scalar(self, statement: Executable, **parameters: Any) -> Any:
        return self.connection.execute(statement, parameters).scalar()

    def count(self, query: Select[Any]) -> int:
        return int(self.scalar(select(func.count()).select_from(query.subquery())))

    @cached_property
    def now(self) -> Micros:
        return self.database.now(self.connection)

    @cached_property
    def versions(self) -> dict[str, list[Outline]]:
        """Every stored outline of each name, the current one first."""
        found: dict[str, list[Outline]] = {}
        for outline in map(_parsed, self.column(select(definitions.c.outline).order_by(-definitions.c.loaded_at))):
            found.setdefault(outline.name, []).append(outline)
        return dict(sorted(({name: [outline] for name, outline in self.catalog.outlines.items()} | found).items()))

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        return {name: versions[0] for name, versions in self.versions.items()}

    @cached_property
    def workflows(self) -> list[str]:
        """The names of the sagas and process managers."""
        return self.named(*WORKFLOW_KINDS)

    @cached_property
    def services(self) -> dict[str, Limits]:
        """Those that the current definitions use."""
        used = {name: limits for each in self.outlines.values() for name, limits in each.services.items()}
        return dict(sorted(used.items()))

    def named(self, *kinds: DefinitionKind) -> list[str]:
        return [name for name, outline in self.outlines.items() if outline.kind in kinds]

    def outline(self, name: str) -> Outline:
        """An empty one for a name with none, such as that of an unrouted event's consumer."""
        return self.outlines.get(name) or Outline(name, DefinitionKind.SAGA)

    def current_name(self, saga: str, stored: str) -> str:
        """What a stored state or compensation is called now."""
        return self.outline(saga).renamed.get(stored, stored)

    @cached_property
    def sagas_with_work(self) -> Sequence[str]:
        """Those with a row that is or will be due, whether or not their definition is stored."""
        return self.column(self.database.cached(_sagas_statement))

    @cached_property
    def due_queues(self) -> list[Queue]:
        return due_queues(self.database, self.connection, self.sagas_with_work, self.now)

    @cached_property
    def workers(self) -> list[WorkerRecord]:
        return [
            WorkerRecord(
                row.id,
                row.started_at,
                row.seen_at,
                row.concurrency,
                documents.decode(row.fingerprints),
                self.now - row.seen_at <= min(row.lease, _LONGEST_SILENCE),
                parse_running(row.running),
            )
            for row in self.all(select(workers).order_by(workers.c.id))
        ]

    def workers_for(self, saga: str, passed_over_by: str | None = None) -> list[WorkerRecord]:
        """The live workers that would claim a due row."""
        return [
            worker
            for worker in self.workers
            if worker.is_live and worker.concurrency and saga in worker.fingerprints
            if worker.fingerprints[saga] not in (passed_over_by or "")
        ]

    @cached_property
    def added_secret_keys(self) -> tuple[str, ...]:
        """The words, beyond the usual ones, whose copies an action notes. `--reveal` makes no difference to them."""
        return (*self._local_secret_keys, *sorted(secret_words.read(self.connection)))

    @cached_property
    def pauses(self) -> dict[str, Micros]:
        """Since when each paused saga has been paused. A service is here by its `pause_name`."""
        return dict(self.all(select(pauses.c.saga, pauses.c.since).where(pauses.c.until.is_(None))))


def _sagas_statement(_: object) -> Executable:
    return skip_scan(ledger.c.saga, ledger.c.due_at.is_not(None))
