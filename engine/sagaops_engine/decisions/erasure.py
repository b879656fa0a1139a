"""What stays of an erased instance: digests, by which the ledger refuses its events, and a placeholder for its id."""

import re
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from sagaops_engine.decisions.identity import identity_of
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Parent, Row
from sagaops_engine.values.text import digest

ERASED: Final = "(erased)"
"""Stands where an erased id or text was."""

InstanceKeys = set[tuple[str, str]]


def id_digest(saga: str, correlation_id: str) -> str:
    return digest(saga, correlation_id)


def alias_digest(saga: str, name: str, value: str) -> str:
    return digest(saga, name, value)


def erasure_digest(row: Row) -> str | None:
    """If the ledger has this digest, it does not store the row. None while only a worker can find the row's id."""
    if row.correlation_id:
        return id_digest(row.saga, row.correlation_id)
    if alias := row.detail.alias:
        return alias_digest(row.saga, alias.name, alias.value)
    # An event that no instance takes is known only by what it says.
    return digest(row.saga, "", row.name, identity_of(row).digest or "") if row.reason else None


def without_words(text: str, words: Iterable[str]) -> str:
    """Replaces each of the words where it stands alone, so that erasing `A1` leaves `A12` and `A1-b` as they are."""
    for word in sorted((each for each in words if each in text), key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){re.escape(word)}(?![\w-])", ERASED, text)
    return text


def forget_relatives(relative: Instance, rows: Iterable[Row], erased: InstanceKeys) -> list[Row]:
    """Takes the erased ids out of a parent or child of theirs, and returns those of its rows that it has changed."""
    if _is_among(relative.progress.parent, erased):
        relative.progress.parent = _without_id(relative.progress.parent)
    changed, quoted = [], set()
    for row in rows:
        detail = row.detail
        if detail.child in erased:
            quoted.add(detail.child)
            detail.child, detail.note = (detail.child[0], ERASED), detail.note and ERASED
            detail.tries = tuple(replace(each, message=ERASED) for each in detail.tries)
            row.error = row.error and ERASED
            changed.append(row)
        elif detail.parent and _is_among(detail.parent, erased):
            quoted.add((detail.parent.saga, detail.parent.correlation_id))
            detail.parent = _without_id(detail.parent)
            changed.append(row)
        elif detail.note and (note := _without_quotes(detail.note, erased)) != detail.note:
            detail.note = note  # One child's report can quote the rollback of the parent.
            changed.append(row)
    relative.reason = relative.reason and _without_quotes(relative.reason, quoted)
    return changed


def _without_quotes(reason: str, erased: InstanceKeys) -> str:
    """A rollback's reason names the relative that caused it, and goes on with that one's own reason."""
    for saga, correlation_id in erased:
        before, found, _ = reason.partition(f"{saga} {correlation_id!r} rolled back")
        if found:
            reason = f"{before}{saga} {ERASED} rolled back"
    return reason


def _is_among(parent: Parent | None, keys: InstanceKeys) -> bool:
    return parent is not None and (parent.saga, parent.correlation_id) in keys


def _without_id(parent: Parent | None) -> Parent | None:
    return parent and replace(parent, correlation_id=ERASED)
