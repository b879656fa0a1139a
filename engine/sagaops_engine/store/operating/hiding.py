"""Masks the errors, reasons and notes of rows and instances that were read for display, and are never saved.

It happens as they are read, so that no sentence that is built from them later can hold a secret.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

from msgspec import Struct, json
from msgspec.structs import replace

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Detail, Discard, Kind, Row, Status
from sagaops_engine.decisions.secrets import copies_from_operator
from sagaops_engine.definitions.model import COMPENSATED, COMPENSATING
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating.row_search import KEY
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger

OWN_REASONS = (Discard.LATE, Discard.CONFLICT, Discard.UNROUTED, Discard.IGNORED, Discard.SKIPPED, Discard.DROPPED)
"""The engine's own words, which quote nothing."""

_MOST_PAYLOADS = 50
_SET_AT_ONCE = 500


class _HidingStatements:
    """A step sees its own payload and the context. Earlier payloads hold what has since left the context."""

    def __init__(self, database: Database) -> None:
        # A row that gave up comes first, since the reason for the rollback may quote its payload.
        gave_up = f"t.status IN {Status.FAILED, Status.REFUSED} OR t.target IN {COMPENSATING, COMPENSATED}"
        order = f"ORDER BY ({gave_up}) IS NOT TRUE, t.id LIMIT {_MOST_PAYLOADS}"
        self.payloads = Lookup(database, ledger, KEY, (*KEY, "payload", "kind", "target", "detail"), tail=order)
        self.contexts = Lookup(database, instances, KEY, (*KEY, "context", "progress"))


def hide_secrets(
    snapshot: Snapshot, rows: Iterable[Row], owners: Iterable[Instance] = (), sources: "Sources | None" = None
) -> None:
    """Changes them in place. It reads nothing unless one of them has text to mask."""
    if not snapshot.masker.is_on:
        return
    with_text: dict[InstanceKey, list[Row]] = {}
    for row in filter(_has_free_text, rows):
        with_text.setdefault((row.saga, row.correlation_id), []).append(row)
    with_reason = {(each.saga, each.correlation_id): each for each in owners if each.reason}
    for key, hide in (sources or Sources(snapshot)).hiders({*with_text, *with_reason}, with_text).items():
        if instance := with_reason.get(key):
            instance.reason = instance.reason and hide(instance.reason)
        for row in with_text.get(key, ()):
            row.error = row.error and hide(row.error)
            row.reason = row.reason if row.reason in OWN_REASONS else row.reason and hide(row.reason)
            row.detail.tries = tuple(replace(each, message=hide(each.message)) for each in row.detail.tries)
            row.detail.note = row.detail.note and hide(row.detail.note)


def without_secrets_of(snapshot: Snapshot, text: str, keys: Sequence[InstanceKey]) -> str:
    """For a text that is about to be stored where only some of these instances, or none, will be read with it."""
    return snapshot.masker.without_values_of(text, _documents_of_set(snapshot, keys))


def _documents_of_set(snapshot: Snapshot, keys: Sequence[InstanceKey]) -> Iterator[list[str | None]]:
    """In batches, all that a text about the instances may quote."""
    for start in range(0, len(keys), _SET_AT_ONCE):
        yield Sources(snapshot).documents_of({*keys[start : start + _SET_AT_ONCE]})


def masked_for_set(snapshot: Snapshot, text: str, keys: Sequence[InstanceKey]) -> str:
    """Masks a text about all of the instances. It keeps only the batches that the text quotes."""
    masker = snapshot.masker
    kept: list[str | None] = []
    for documents in _documents_of_set(snapshot, keys):
        if any(masker.known_values(documents).spans_in(text)):
            kept += documents
    return masker.free_text(text, masker.known_values(kept, *(correlation_id for _, correlation_id in keys)))


def copy_finder(snapshot: Snapshot, instance: Instance, rows: Iterable[Row] = ()) -> Callable[[str], str | None]:
    """For what an operator writes into an instance. It must work with `--reveal` too, so it reads for itself."""
    key = (instance.saga, instance.correlation_id)
    found = snapshot.database.cached(_HidingStatements).payloads(snapshot.connection, [key])
    sources = [instance.progress.secrets, *(text for row in rows for text in _documents_in(row)), instance.context]
    sources += (text for *_, payload, _, _, detail in found for text in (listed_secrets(detail), payload))
    return partial(copies_from_operator, instance, sources=sources, words=snapshot.added_secret_keys)


def _documents_in(row: Row) -> tuple[str | None, ...]:
    return row.payload, row.detail.secrets, row.detail.original_payload, row.detail.for_row, row.detail.headers


class _WithSecrets(Struct):
    secrets: str | None = None


def listed_secrets(stored: str | None) -> str | None:
    """The secrets that a row's detail or an instance's progress lists."""
    return json.decode(stored, type=_WithSecrets).secrets if stored else None


def _has_free_text(row: Row) -> bool:
    return bool(row.error or row.detail.tries or row.detail.note or (row.reason and row.reason not in OWN_REASONS))


def _quoted_children(rows: Iterable[Row]) -> set[InstanceKey]:
    """A child's notice quotes the reason for its rollback."""
    return {row.detail.child for row in rows if row.detail.child and row.detail.note}


class Sources:
    """The documents that instances' texts may quote. Each is read once, when it is first needed.

    A parent's reason quotes that of the child which rolled it back, so it reads that child's too, and so on downwards.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._documents: dict[InstanceKey, list[str | None]] = {}
        self._rolled_back_by: dict[InstanceKey, set[InstanceKey]] = {}

    def hiders(
        self, keys: Collection[InstanceKey], rows: Mapping[InstanceKey, Sequence[Row]] | None = None
    ) -> dict[InstanceKey, Callable[[str], str]]:
        """For each instance, a function that masks a text about it. The secrets of its `rows` count too."""
        masker, rows = self._snapshot.masker, rows or {}
        found: dict[InstanceKey, Callable[[str], str]] = {}
        quoted = {key: {key, *_quoted_children(rows.get(key, ()))} for key in keys}
        self._load(set().union(*quoted.values()))
        for key, owners in quoted.items():
            own = (document for row in rows.get(key, ()) for document in _documents_in(row))
            known = masker.known_values((*self.documents_of(owners), *own), key[1])
            found[key] = cache(partial(masker.free_text, known=known))
        return found

    def _load(self, keys: set[InstanceKey]) -> None:
        # Unrouted events have no instance, and all share one empty key.
        while self._snapshot.masker.is_on and (
            wanted := [key for key in keys if key[1] and key not in self._documents]
        ):
            self._read(wanted)
            keys = {child for key in wanted for child in self._rolled_back_by.get(key, ())}

    def _read(self, keys: list[InstanceKey]) -> None:
        snapshot = self._snapshot
        statements = snapshot.database.cached(_HidingStatements)
        self._documents.update({key: [] for key in keys})
        for saga, correlation_id, context, progress in statements.contexts(snapshot.connection, keys):
            self._documents[saga, correlation_id] += (context, listed_secrets(progress))
        for saga, correlation_id, payload, kind, target, detail in statements.payloads(snapshot.connection, keys):
            self._documents[saga, correlation_id] += (payload, listed_secrets(detail))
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
