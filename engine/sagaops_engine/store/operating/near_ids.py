"""Finds the ids that differ from one only in letter case or in blanks around it.

It spells the id out one character at a time and keeps the spellings that some stored id begins with, so each step
is a few lookups in the ledger's key, however large that is.
"""

from collections.abc import Iterable

from sagaops_engine.store.batches import Query
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.searching import cases_of
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger

BLANKS = " \t\n\r\u00a0\u200b\ufeff"
_MOST_BLANKS, _MOST_SPELLINGS = 8, 50


def _first_from(database: Database) -> Query:
    first = (
        f"SELECT t.correlation_id FROM {database.table(ledger)} AS t "
        "WHERE t.correlation_id >= r.prefix ORDER BY t.correlation_id LIMIT 1"
    )
    batch = database.dialect.batch({"prefix": "text"})
    return Query(database, f"SELECT r.prefix AS prefix, ({first}) AS id FROM {batch}", ("prefix", "id"))


def _begun(snapshot: Snapshot, prefixes: Iterable[str]) -> dict[str, str]:
    """Those that a stored id begins with, each with the first such id."""
    batch = [(prefix,) for prefix in prefixes]
    found = snapshot.database.built(_first_from)(snapshot.connection, batch) if batch else ()
    return dict([(prefix, first) for prefix, first in found if first and first.startswith(prefix)][:_MOST_SPELLINGS])


def _with_blanks(snapshot: Snapshot, spellings: dict[str, str]) -> dict[str, str]:
    found, longest = dict(spellings), spellings
    for _ in range(_MOST_BLANKS):
        longest = _begun(snapshot, (spelling + blank for spelling in longest for blank in BLANKS))
        found |= longest
    return found


def near_ids(snapshot: Snapshot, correlation_id: str) -> list[str]:
    spellings, run = _with_blanks(snapshot, {"": ""}), ""
    core = correlation_id.strip(BLANKS)
    for position, character in enumerate(core, 1):
        cases = cases_of(character)
        if len(cases) == 1 and position < len(core):
            run += character
        else:
            spellings, run = _begun(snapshot, (each + run + case for each in spellings for case in cases)), ""
    whole = (spelling for spelling, first in _with_blanks(snapshot, spellings).items() if spelling == first)
    return sorted(set(whole) - {correlation_id, ""})
