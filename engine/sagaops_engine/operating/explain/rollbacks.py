"""What a rollback would undo, or how far it has come."""

from collections.abc import Iterable

from msgspec import Struct

from sagaops_engine.decisions.attention import ATTENTION_REASONS
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Attention, Discard, Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED
from sagaops_engine.operating.actions.rollback import rollback_warnings
from sagaops_engine.operating.shared.blockers import owed_names
from sagaops_engine.operating.shared.row_text import last_error, name_in_words
from sagaops_engine.store import loading
from sagaops_engine.store.operating.children import can_be_undone_by_parent
from sagaops_engine.store.operating.snapshot import Snapshot

DONE, SKIPPED, RETRYING, OWED = "done", "skipped", "retrying", "owed"


class Undo(Struct, frozen=True):
    name: str
    status: str
    """One of done, skipped, failed, in_doubt, retrying, running and owed."""
    row_id: int | None = None
    error: str | None = None


class Rollback(Struct, frozen=True):
    begun: bool
    finished: bool
    reason: str | None
    steps: list[Undo]
    """In the order in which they run."""
    warnings: tuple[str, ...]


def rollback_of(snapshot: Snapshot, instance: Instance, rows: list[Row]) -> Rollback:
    finished = instance.state in (COMPENSATED, CANCELLED)
    if finished or instance.is_rolling_back:
        rows = of_latest_run(rows)
        steps = latest_undos(snapshot, instance, rows)
        warnings = tuple(uncommitted(row) for row in rows if was_abandoned(row))
        return Rollback(True, finished, instance.reason, steps, warnings)
    loading.restore_debts(snapshot.database, snapshot.connection, instance)
    steps = [Undo(name, OWED) for name in owed_names(instance, snapshot.outline(instance.saga))]
    if instance.finished_at is not None:
        return Rollback(False, False, None, steps if can_be_undone_by_parent(snapshot, instance) else [], ())
    return Rollback(False, False, None, steps, rollback_warnings(snapshot, instance))


def run_starts(rows: Iterable[Row]) -> list[Row]:
    """The rows that began a run, in order."""
    return sorted((row for row in rows if row.source is None and row.target), key=lambda row: row.sequence or 0)


def of_latest_run(rows: list[Row]) -> list[Row]:
    since = next((start.sequence or 0 for start in reversed(run_starts(rows))), 0)
    return [row for row in rows if row.sequence is None or row.sequence >= since]


def was_abandoned(row: Row) -> bool:
    """Whether a rollback went past it after it had been tried. That stays so after `ack`."""
    return row.reason == Discard.LATE and bool(row.detail.tries)


def uncommitted(row: Row) -> str:
    return f"{row.name} {ATTENTION_REASONS[Attention.UNCOMMITTED].explanation}"


def latest_undos(snapshot: Snapshot, instance: Instance, rows: list[Row]) -> list[Undo]:
    """Those of its last rollback. A process manager has one for each refusal."""
    undos = [row for row in rows if row.kind == Kind.COMPENSATION]
    return [_undo(snapshot, instance, row) for row in undos if row.cause_id == undos[-1].cause_id]


def _undo(snapshot: Snapshot, instance: Instance, row: Row) -> Undo:
    if row.settled_at is not None:
        status = DONE if row.status == Status.PROCESSED else SKIPPED
    elif row.is_blocked:
        status = row.status
    else:
        is_running = row.key == instance.running_key or row.detail.awaited
        status = Status.RUNNING if is_running else RETRYING if row.failure else OWED
    return Undo(
        snapshot.current_name(row.saga, name_in_words(row)), status, row.id, last_error(row) if row.failure else None
    )
