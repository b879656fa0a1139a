"""How a stored row is named and summed up for operators."""

from datetime import datetime

from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.row_search import STALLED
from sagaops_engine.values.times import Micros, to_datetime


def when(time: Micros | None) -> datetime | None:
    return None if time is None else to_datetime(time)


def row_title(name: str, is_undo: bool) -> str:
    return f"undo: {name}" if is_undo else name


def last_error(row: Row) -> str | None:
    return next((f"{each.error_type}: {each.message}" for each in reversed(row.detail.tries)), None)


def shown_status(placed: reading.Placed, now: Micros) -> str:
    row = placed.row
    if row.status != Status.PENDING:
        return row.status
    if placed.is_leased:
        return Status.RUNNING
    return STALLED if row.stalls_at is not None and row.stalls_at <= now else Status.PENDING
