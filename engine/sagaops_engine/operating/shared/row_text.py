"""How a stored row is named and summed up for operators."""

from datetime import datetime

from sagaops_engine.decisions.children import Notice, positions_of
from sagaops_engine.decisions.rows import Call, Kind, Row, Status
from sagaops_engine.definitions.model import CHILDREN
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.row_search import STALLED
from sagaops_engine.values.text import counted
from sagaops_engine.values.times import Micros, to_datetime

_NOTICES = {
    Notice.FINISHED: "its child {} finished",
    Notice.ROLLED_BACK: "its child {} rolled back",
    Notice.TAKEN: "the id of its child {} was taken",
    Notice.UNDONE: "its child {} was undone",
    Notice.OUT_OF_REACH: "its child {} had begun a new run, and was not undone",
    Notice.UNDO: "its parent {} asked it to roll back",
}


def when(time: Micros | None) -> datetime | None:
    return None if time is None else to_datetime(time)


def row_title(name: str, is_undo: bool) -> str:
    return f"undo: {name}" if is_undo else name


def undoes_children(row: Row) -> bool:
    return row.kind == Kind.COMPENSATION and row.name == CHILDREN


def counted_children(number: int) -> str:
    return counted(number, "child", "children")


def name_in_words(row: Row) -> str:
    """The row's name, unless that is one of the engine's own."""
    if undoes_children(row):
        return f"the undoing of {counted_children(len(positions_of(Call(row.name, row.payload))))}"
    if row.kind == Kind.NOTICE:
        return f"a notice from its {'parent' if row.name == Notice.UNDO else 'child'}"
    return row.name


def notice_text(row: Row) -> str:
    """What a notice tells its instance."""
    assert row.detail.parent
    saga, correlation_id = row.detail.child or (row.detail.parent.saga, row.detail.parent.correlation_id)
    return _NOTICES[row.name].format(f"{saga} {correlation_id!r}")


def last_error(row: Row) -> str | None:
    return next((f"{each.error_type}: {each.message}" for each in reversed(row.detail.tries)), None)


def shown_status(stored: reading.StoredRow, now: Micros) -> str:
    row = stored.row
    if row.status != Status.PENDING:
        return row.status
    if stored.is_leased:
        return Status.RUNNING
    return STALLED if row.stalls_at is not None and row.stalls_at <= now else Status.PENDING
