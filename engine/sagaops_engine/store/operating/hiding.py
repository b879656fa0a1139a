"""Masks the errors, reasons and notes of rows and instances that were read for display, and are never saved.

It happens as they are read, so that no sentence that is built from them later can hold a secret.
"""

from collections.abc import Collection, Iterable
from functools import cache, partial

from msgspec.structs import replace

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Discard, Row, Status
from sagaops_engine.definitions.model import COMPENSATED, COMPENSATING
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger

OWN_REASONS = frozenset(
    (Discard.LATE, Discard.CONFLICT, Discard.UNROUTED, Discard.IGNORED, Discard.SKIPPED, Discard.DROPPED)
)
"""The engine's own words, which quote nothing."""

_KEY = ("saga", "correlation_id")
_MOST_PAYLOADS = 50


class _HidingStatements:
    """A step sees its own payload and the context. Earlier payloads hold what has since left the context."""

    def __init__(self, database: Database) -> None:
        # A row that gave up comes first, since the reason for the rollback may quote its payload.
        gave_up = f"t.status IN {Status.FAILED, Status.REFUSED} OR t.target IN {COMPENSATING, COMPENSATED}"
        order = f"ORDER BY ({gave_up}) IS NOT TRUE, t.id LIMIT {_MOST_PAYLOADS}"
        self.payloads = Lookup(database, ledger, _KEY, (*_KEY, "payload"), tail=order)
        self.contexts = Lookup(database, instances, _KEY, (*_KEY, "context"))


def hide_secrets(snapshot: Snapshot, rows: Iterable[Row], owners: Iterable[Instance] = ()) -> None:
    """Changes them in place. It reads nothing unless one of them has text to mask."""
    masker = snapshot.masker
    if not masker.is_on:
        return
    with_text: dict[InstanceKey, list[Row]] = {}
    for row in filter(_has_free_text, rows):
        with_text.setdefault((row.saga, row.correlation_id), []).append(row)
    with_reason = {(each.saga, each.correlation_id): each for each in owners if each.reason}
    for key, stored in _documents_of(snapshot, {*with_text, *with_reason}).items():
        its_rows = with_text.get(key, ())
        own = (document for row in its_rows for document in _documents_in(row))
        hide = cache(partial(masker.free_text, known=masker.known_values((*stored, *own), key[1])))
        if instance := with_reason.get(key):
            instance.reason = hide(instance.reason)
        for row in its_rows:
            row.error = row.error and hide(row.error)
            row.reason = row.reason if row.reason in OWN_REASONS else row.reason and hide(row.reason)
            tries = tuple(replace(each, message=hide(each.message)) for each in row.detail.tries)
            row.detail.tries = tries
            row.detail.note = row.detail.note and hide(row.detail.note)


def _documents_in(row: Row) -> tuple[str | None, ...]:
    return row.payload, row.detail.original_payload, row.detail.for_row, row.detail.headers


def _has_free_text(row: Row) -> bool:
    return bool(row.error or row.detail.tries or row.detail.note or (row.reason and row.reason not in OWN_REASONS))


def _documents_of(snapshot: Snapshot, keys: Collection[InstanceKey]) -> dict[InstanceKey, list[str | None]]:
    found: dict[InstanceKey, list[str | None]] = {key: [] for key in keys}
    # Unrouted events have no instance, and all share one empty key.
    if wanted := [key for key in keys if key[1]]:
        statements = snapshot.database.cached(_HidingStatements)
        for lookup in (statements.payloads, statements.contexts):
            for saga, correlation_id, document in lookup(snapshot.connection, wanted):
                found[saga, correlation_id].append(document)
    return found
