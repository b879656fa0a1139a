"""Finds the ids that differ from one only in letter case, in Unicode normal form or in blanks around it.

It spells the id out one character at a time and keeps the spellings that some stored id begins with, so each step
is a few lookups in the ledger's key, however large that is.
"""

import unicodedata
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
    found = snapshot.database.cached(_first_from)(snapshot.connection, batch) if batch else ()
    return dict([(prefix, first) for prefix, first in found if first and first.startswith(prefix)][:_MOST_SPELLINGS])


def _with_blanks(snapshot: Snapshot, spellings: dict[str, str]) -> dict[str, str]:
    found, longest = dict(spellings), spellings
    for _ in range(_MOST_BLANKS):
        longest = _begun(snapshot, (spelling + blank for spelling in longest for blank in BLANKS))
        found |= longest
    return found


def _letters(text: str) -> list[str]:
    """Its characters, each with the accents that follow it."""
    letters: list[str] = []
    for character in text:
        if letters and unicodedata.combining(character):
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def _ways_to_write(letter: str) -> set[str]:
    cases = cases_of(letter)
    return cases | {unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")}


def _stored_spellings(snapshot: Snapshot, core: str) -> set[str]:
    spellings, run = _with_blanks(snapshot, {"": ""}), ""
    letters = _letters(core)
    for position, letter in enumerate(letters, 1):
        ways = _ways_to_write(letter)
        if len(ways) == 1 and position < len(letters):
            run += letter
        else:
            spellings, run = _begun(snapshot, (each + run + way for each in spellings for way in ways)), ""
    return {spelling for spelling, first in _with_blanks(snapshot, spellings).items() if spelling == first}


def near_ids(snapshot: Snapshot, correlation_id: str) -> list[str]:
    core = correlation_id.strip(BLANKS)
    # Composing also joins what is no accent, such as the parts of a Korean syllable.
    forms = {core, unicodedata.normalize("NFC", core)}
    return sorted({near for form in forms for near in _stored_spellings(snapshot, form)} - {correlation_id, ""})
