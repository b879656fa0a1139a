"""Who gets an event: every consumer in the publisher's code, and every one that the ledger knows."""

from collections.abc import Sequence

from sagaops_engine.decisions.publications import Publication, discarded, follow, row_for, row_or_trouble
from sagaops_engine.decisions.rows import UNADDRESSED, Discard, Kind, Row, Status, event_key
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values import documents
from sagaops_engine.values.text import digest

NOBODY = ""
"""The consumer of an unrouted event."""


class Routes:
    """What the stored versions of all definitions hear, as of one `stamp`. Both lists are newest first."""

    def __init__(self, stamp: str, active: Sequence[Outline], retired: Sequence[Outline] = ()) -> None:
        self.stamp = stamp
        self.versions: dict[str, list[Outline]] = {}
        """By name, the versions that are in use. During a rolling deploy there are several."""
        self._consumers: dict[str, dict[str, list[Outline]]] = {}
        for outline in active:
            self.versions.setdefault(outline.name, []).append(outline)
            for event in outline.steps_for.keys() - {REFUSED}:
                self._consumers.setdefault(event, {}).setdefault(outline.name, []).append(outline)
        self._repeating = _repeating(active)
        everything = (*active, *retired)
        single = {(each.name, event) for each in everything for event in each.steps_for.keys() - each.repeating_events}
        self.changed_repeats = frozenset(single & _repeating(everything))
        """Each consumer and event whose step has repeated in one version and not in another."""

    def signature(self, name: str, fingerprint: str) -> str:
        """What a worker writes on a row that it leaves to other code, so that it does not claim the row again.

        It changes when a version comes or goes, because the worker may then decide otherwise.
        """
        in_use = sorted(each.fingerprint for each in self.versions.get(name, ()))
        return f"{fingerprint}/{digest(*in_use, length=6)}"

    def rows_for(self, publication: Publication) -> list[Row]:
        """A row for each consumer, or one unrouted row. Raises InputError only if a caller's event suits nobody."""
        rows = publication.rows
        if self.changed_repeats and publication.event_id is not None:
            self._key_repeats_by_id(rows)
        own = [row.saga for row in rows]
        others = {
            consumer: (name, versions)
            for name in publication.names
            for consumer, versions in self._consumers.get(name, {}).items()
            if consumer not in own
        }
        if others:
            return rows + self._rows_for_others(publication, list(others.values()))
        if rows:
            return rows
        unrouted = discarded(NOBODY, publication.name, publication, Discard.UNROUTED)
        return [follow(unrouted, publication.cause) if publication.cause else unrouted]

    def _rows_for_others(self, publication: Publication, others: list[tuple[str, list[Outline]]]) -> list[Row]:
        """Another application's deploy must not make this one's publishing fail, so its problems stay with it."""
        document = documents.decode(publication.payload)
        rows = [row_or_trouble(versions, name, publication, document) for name, versions in others]
        if not (publication.rows or publication.cause) and all(row.detail.unroutable for row in rows):
            name, versions = others[0]
            row_for(versions[0], name, publication, document)  # It raises, which tells the caller what is missing.
        for row in rows:
            row.detail.from_ledger = True
        self._key_repeats_by_id(rows)
        return rows

    def address(self, definition: Definition, unaddressed: Row, cause: Row | None) -> Row:
        """The row that an event would have had if its publisher had known `definition`, with its id and its time."""
        name, payload = unaddressed.name, unaddressed.payload or "{}"
        publication = Publication(name, payload, unaddressed.event_id, cause, unaddressed.detail.origin is not None)
        row = row_or_trouble([definition], name, publication, documents.decode(payload))
        row.id, row.recorded_at = unaddressed.id, unaddressed.recorded_at
        row.cause_id, row.cascade_id, row.depth = unaddressed.cause_id, unaddressed.cascade_id, unaddressed.depth
        row.detail.from_ledger = True
        self._key_repeats_by_id([row])
        return row

    def _key_repeats_by_id(self, rows: list[Row]) -> None:
        """While any version in use repeats a step, a second event for it is no conflict, whichever code publishes."""
        for row in rows:
            is_addressed = row.kind == Kind.EVENT and row.status == Status.PENDING and row.correlation_id != UNADDRESSED
            if is_addressed and (row.saga, row.name) in self._repeating:
                row.key = event_key(row.name, row.event_id)


def _repeating(outlines: Sequence[Outline]) -> set[tuple[str, str]]:
    return {(outline.name, event) for outline in outlines for event in outline.repeating_events}
