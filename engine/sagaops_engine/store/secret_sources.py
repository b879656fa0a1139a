"""Reads the payloads and contexts whose secrets a text may quote, or another payload may have copied."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from msgspec import json
from sqlalchemy import Connection

from sagaops_engine.decisions.rows import Detail, Kind, Row, Status
from sagaops_engine.definitions.model import COMPENSATED, COMPENSATING
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.secret_values import KnownValues

_KEY = ("saga", "correlation_id")
_MOST_PAYLOADS = 50
_MAKERS_AT_ONCE = 50
"""Their documents may be large, and only their secrets are kept."""


class _SourceStatements:
    """A step sees its own payload and the context. Earlier payloads hold what has since left the context."""

    def __init__(self, database: Database) -> None:
        # A row that gave up comes first, since the reason for the rollback may quote its payload.
        gave_up = f"t.status IN {Status.FAILED, Status.REFUSED} OR t.target IN {COMPENSATING, COMPENSATED}"
        order = f"ORDER BY ({gave_up}) IS NOT TRUE, t.id LIMIT {_MOST_PAYLOADS}"
        self.payloads = Lookup(database, ledger, _KEY, (*_KEY, "payload", "kind", "target", "detail"), tail=order)
        self.contexts = Lookup(database, instances, _KEY, (*_KEY, "context"))
        self.causes = Lookup(database, ledger, ["id"], ("id", *_KEY, "payload"))


class _Cause(NamedTuple):
    """The row whose step, leg or command made another row's payload."""

    maker: InstanceKey
    payload: str | None


def _documents_in(row: Row) -> tuple[str | None, ...]:
    return row.payload, row.detail.original_payload, row.detail.for_row, row.detail.headers


def _quoted_children(rows: Iterable[Row]) -> set[InstanceKey]:
    """A child's notice quotes the reason for its rollback."""
    return {row.detail.child for row in rows if row.detail.child and row.detail.note}


class Sources:
    """The documents that instances' texts may quote. Each is read once, when it is first needed.

    A parent's reason quotes that of the child which rolled it back, so it reads that child's too, and so on downwards.
    """

    def __init__(self, database: Database, connection: Connection, masker: Masker) -> None:
        self._statements, self._connection, self._masker = database.cached(_SourceStatements), connection, masker
        self._documents: dict[InstanceKey, list[str | None]] = {}
        self._rolled_back_by: dict[InstanceKey, set[InstanceKey]] = {}

    def hiders(
        self, keys: Collection[InstanceKey], rows: Mapping[InstanceKey, Sequence[Row]] | None = None
    ) -> dict[InstanceKey, Callable[[str], str]]:
        """For each instance, a function that masks a text about it. Its `rows` and their makers count too."""
        masker, rows = self._masker, rows or {}
        found: dict[InstanceKey, Callable[[str], str]] = {}
        causes = self._causes_of(row for its in rows.values() for row in its)
        behind = {key: {causes[row.id] for row in rows.get(key, ()) if row.id in causes} for key in keys}
        quoted = {
            key: {key, *_quoted_children(rows.get(key, ())), *(cause.maker for cause in behind[key])} for key in keys
        }
        self._load(set().union(*quoted.values()))
        for key, owners in quoted.items():
            own = (document for row in rows.get(key, ()) for document in _documents_in(row))
            copied = (cause.payload for cause in behind[key])
            known = masker.known_values((*self.documents_of(owners), *own, *copied), key[1])
            found[key] = cache(partial(masker.free_text, known=known))
        return found

    def copied_secrets(self, rows: Sequence[Row]) -> dict[int | None, tuple[KnownValues, ...]]:
        """By row id, the secrets that the step, leg or command which made its payload had in hand."""
        causes = self._causes_of(rows)
        makers, known_values = list({cause.maker for cause in causes.values()}), self._masker.known_values
        of_maker: dict[InstanceKey, KnownValues] = {}
        for start in range(0, len(makers), _MAKERS_AT_ONCE):
            self._load({*(some := makers[start : start + _MAKERS_AT_ONCE])})
            of_maker |= {maker: known_values(self.documents_of({maker})) for maker in some}
            self._documents.clear()
        of_payload = {payload: known_values([payload]) for payload in {cause.payload for cause in causes.values()}}
        return {row_id: (of_maker[cause.maker], of_payload[cause.payload]) for row_id, cause in causes.items()}

    def _causes_of(self, rows: Iterable[Row]) -> dict[int | None, _Cause]:
        """By the id of each row that has a payload and a cause. If that has been pruned, its own instance stands in."""
        made = [row for row in rows if row.cause_id and row.payload] if self._masker.is_on else []
        found = self._statements.causes(self._connection, list({(row.cause_id,) for row in made})) if made else ()
        causes = {row_id: _Cause((saga, correlation_id), payload) for row_id, saga, correlation_id, payload in found}
        return {row.id: causes.get(row.cause_id) or _Cause((row.saga, row.correlation_id), None) for row in made}

    def _load(self, keys: set[InstanceKey]) -> None:
        # Unrouted events have no instance, and all share one empty key.
        while self._masker.is_on and (wanted := [key for key in keys if key[1] and key not in self._documents]):
            self._read(wanted)
            keys = {child for key in wanted for child in self._rolled_back_by.get(key, ())}

    def _read(self, keys: list[InstanceKey]) -> None:
        statements, connection = self._statements, self._connection
        self._documents.update({key: [] for key in keys})
        for saga, correlation_id, context in statements.contexts(connection, keys):
            self._documents[saga, correlation_id].append(context)
        for saga, correlation_id, payload, kind, target, detail in statements.payloads(connection, keys):
            self._documents[saga, correlation_id].append(payload)
            is_cause = kind == Kind.NOTICE and target in (COMPENSATING, COMPENSATED)
            if is_cause and (child := json.decode(detail, type=Detail).child):
                self._rolled_back_by.setdefault((saga, correlation_id), set()).add(child)

    def documents_of(self, keys: set[InstanceKey]) -> list[str | None]:
        self._load(keys)
        reached: set[InstanceKey] = set()
        while keys := keys - reached:
            reached |= keys
            keys = {child for key in keys for child in self._rolled_back_by.get(key, ())}
        return [document for key in reached for document in self._documents.get(key, ())]
