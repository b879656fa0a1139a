"""Follows a chain of policies' reactions downwards from the rows that began it."""

from collections.abc import Sequence

from sqlalchemy import select

from sagaops_engine.decisions.rows import Attention, Row
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.reading import bare_rows
from sagaops_engine.store.operating.searching import Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger


def caused_by(snapshot: Snapshot, ids: Sequence[int], limit: int, attention: str | None = None) -> list[Row]:
    """The policies' rows that these rows caused."""
    tests: list[Test] = [
        ledger.c.cause_id.in_(ids),
        unindexed(ledger.c.saga).in_(snapshot.named(DefinitionKind.POLICY)),
    ]
    tests += [unindexed(ledger.c.attention) == attention] if attention else []
    return [*bare_rows(snapshot, snapshot.column(select(ledger.c.id).where(*tests).limit(limit))).values()]


def has_depth_refusals(snapshot: Snapshot) -> bool:
    return snapshot.scalar(select(ledger.c.id).where(ledger.c.attention == Attention.DEPTH).limit(1)) is not None
