"""Masks the errors, reasons and notes of rows and instances that were read for display, and are never saved.

It happens as they are read, so that no sentence that is built from them later can hold a secret.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Discard, Row
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.secret_sources import Sources

OWN_REASONS = (Discard.LATE, Discard.CONFLICT, Discard.UNROUTED, Discard.IGNORED, Discard.SKIPPED, Discard.DROPPED)
"""The engine's own words, which quote nothing."""

_SET_AT_ONCE = 500


def hide_secrets(
    snapshot: Snapshot, rows: Iterable[Row], owners: Iterable[Instance] = (), sources: Sources | None = None
) -> None:
    """Changes them in place. It reads nothing unless one of them has text to mask."""
    if not snapshot.masker.is_on:
        return
    with_text: dict[InstanceKey, list[Row]] = {}
    for row in filter(_has_free_text, rows):
        with_text.setdefault((row.saga, row.correlation_id), []).append(row)
    with_reason = {(each.saga, each.correlation_id): each for each in owners if each.reason}
    for key, hide in (sources or snapshot.secret_sources()).hiders({*with_text, *with_reason}, with_text).items():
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
        yield snapshot.secret_sources().documents_of({*keys[start : start + _SET_AT_ONCE]})


def masked_for_set(snapshot: Snapshot, text: str, keys: Sequence[InstanceKey]) -> str:
    """Masks a text about all of the instances. It keeps only the batches that the text quotes."""
    masker = snapshot.masker
    kept: list[str | None] = []
    for documents in _documents_of_set(snapshot, keys):
        if any(masker.known_values(documents).spans_in(text)):
            kept += documents
    return masker.free_text(text, masker.known_values(kept, *(correlation_id for _, correlation_id in keys)))


def _has_free_text(row: Row) -> bool:
    return bool(row.error or row.detail.tries or row.detail.note or (row.reason and row.reason not in OWN_REASONS))
