"""Reads what a worker leaves in the ledger until it needs it: shelved events, old debts and how children stand."""

from collections.abc import Collection
from operator import attrgetter

from sqlalchemy import Connection

from sagaops_engine.decisions.environment import LostTime
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.store import descendants
from sagaops_engine.store.batches import Lookup, Update
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, ROW_COLUMNS, to_row, to_rows
from sagaops_engine.store.schema import ledger
from sagaops_engine.store.services import send_for_service
from sagaops_engine.values.times import Micros

_KEY = ("saga", "correlation_id")


class _UnloadedStatements:
    def __init__(self, database: Database) -> None:
        shelf, is_open = (*_KEY, "shelf"), "t.settled_at IS NULL"
        self.shelved = Lookup(database, ledger, shelf, OPEN_ROW_COLUMNS, is_open, "LIMIT :limit", index="open")
        self.set_shelf = Update(database, ledger, ["shelf"])
        is_done = f"t.kind = '{Kind.COMMAND}' AND t.status = '{Status.PROCESSED}'"
        self.commands = Lookup(database, ledger, _KEY, ROW_COLUMNS, is_done)


class LedgerUnloaded:
    """`decisions.environment.Unloaded`, within one transaction."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self._database, self._connection = database, connection

    def shelved_events(self, instance: Instance, name: str, limit: int) -> list[Row]:
        statements = self._database.cached(_UnloadedStatements)
        found = statements.shelved(self._connection, [(instance.saga, instance.correlation_id, name)], limit=limit)
        rows = to_rows(found)
        statements.set_shelf(self._connection, [(row.id, None) for row in rows])
        return rows

    def committed_debts(self, instance: Instance) -> list[Debt]:
        statements = self._database.cached(_UnloadedStatements)
        rows = map(to_row, statements.commands(self._connection, [(instance.saga, instance.correlation_id)]))
        return [Debt(row.key, row.detail.undo) for row in sorted(rows, key=attrgetter("sequence")) if row.detail.undo]

    def time_lost_by_children(self, parent: Instance, since: Micros, services: Collection[str]) -> LostTime:
        database, connection = self._database, self._connection
        stored = [send_for_service(database, connection, name)() for name in services]
        down = [each for each in stored if each.state.down_since is not None]
        probes = {call.instance_id: call.started_at for each in down for call in each.calls}
        ungathered = range(parent.progress.gathered, parent.progress.children)
        return descendants.lost_time(database, connection, parent, ungathered, since, probes)

    def are_children_behind(self, parent: Instance, deadline: Micros, now: Micros) -> bool:
        return descendants.are_behind(self._database, self._connection, parent, deadline, now)
