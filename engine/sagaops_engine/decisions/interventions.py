"""What an operator may do to an instance, and what that changes. None of it needs the application's code.

Each function raises NotApplicable, with a sentence for the operator, before it changes anything.
"""

from sagaops_engine.decisions.choosing import CANCEL, COMPENSATE
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rollback import conclude
from sagaops_engine.decisions.rows import Discard, Kind, Resolution, Row, Status, own_key
from sagaops_engine.definitions.model import WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.values.times import Micros


class NotApplicable(Exception):
    """An action does not fit the condition that the instance is in."""


def resume(instance: Instance, now: Micros, payload: str | None = None) -> Row:
    """Runs a failed row again with its counts cleared, or a row in backoff now."""
    _require_open(instance)
    row = instance.duties[0] if instance.duties else None
    if row and row.status == Status.IN_DOUBT:
        raise NotApplicable(f"{row.name} is in doubt. Answer that with resolve.")
    if instance.request:
        raise NotApplicable(f"A request to {instance.request.name} it is already queued.")
    in_backoff = row and row.failure and row.key != instance.running_key
    if row is None or not (row.status == Status.FAILED or (in_backoff and payload is None)):
        raise NotApplicable("It has no failed row." if payload is not None else "It has no failed or retrying row.")
    if payload is not None:
        if row.payload is None:
            raise NotApplicable(f"{row.name} takes no payload.")
        row.note(original_payload=row.detail.original_payload or row.payload)
        row.payload = payload
        instance.changes.payloads.append(row)
    _offer_again(instance, row, now, clear_counts=row.status == Status.FAILED)
    return row


def retry_stalled(instance: Instance, now: Micros) -> list[Row]:
    """Offers parked early events to a worker again."""
    _require_forward(instance)
    rows = [row for row in instance.waiting if row.stalls_at is not None]
    if not rows:
        raise NotApplicable("It has no stalled event.")
    for row in rows:
        instance.schedule(row, now)
    return rows


def request_rollback(instance: Instance, now: Micros, *, cancel: bool, reason: str | None) -> Row:
    _require_forward(instance)
    if instance.kind not in WORKFLOW_KINDS:
        raise NotApplicable("It is a single command, with nothing to undo. Use replay or skip.")
    if instance.request:
        raise NotApplicable(f"A request to {instance.request.name} it is already queued.")
    if instance.duties and instance.duties[0].status == Status.IN_DOUBT:
        raise NotApplicable(f"{instance.duties[0].name} is in doubt. Answer that with resolve first.")
    key = own_key("request", str(instance.version))
    row = Row(instance.saga, instance.correlation_id, key, Kind.REQUEST, CANCEL if cancel else COMPENSATE)
    row.note(note=reason)
    instance.add(row, now)
    return row


def skip(instance: Instance, row_id: int, now: Micros, reason: str | None) -> Row:
    """Sets aside a failed or stalled row, or one that a worker's code could not run."""
    row = _open_row(instance, row_id)
    if row.status == Status.IN_DOUBT:
        raise NotApplicable(f"{row.name} is in doubt. Answer that with resolve.")
    if row.key == instance.running_key or not (row.status == Status.FAILED or row.stalls_at or row.passed_by):
        raise NotApplicable(f"{row.name} is neither failed nor stalled.")
    if row.kind == Kind.REQUEST:
        raise NotApplicable("A request cannot be skipped.")
    row.note(note=reason)
    instance.close(row, Status.DISCARDED, now, Discard.SKIPPED)
    instance.active_at = now
    conclude(instance, row, now)
    _wake(instance, now)
    return row


def resolve(instance: Instance, row_id: int, now: Micros, resolution: Resolution | None) -> Row:
    """Answers a doubt. With no resolution, the command runs again."""
    row = _open_row(instance, row_id)
    if row.status != Status.IN_DOUBT:
        raise NotApplicable(f"{row.name} is not in doubt.")
    row.note(resolution=resolution)
    _offer_again(instance, row, now, clear_counts=True)
    return row


def replay(instance: Instance, row: Row, now: Micros) -> Row:
    """Runs a policy's failed or refused reaction again. `row` may be a settled one."""
    if instance.kind != DefinitionKind.POLICY or row.status not in (Status.FAILED, Status.REFUSED):
        raise NotApplicable(f"{row.name} is not a failed or refused reaction of a policy.")
    if row.settled_at is None:
        return resume(instance, now)
    row.depth = 1
    return reopen(instance, row, now)


def reopen(instance: Instance, row: Row, now: Micros) -> Row:
    """Makes the only row of a finished reaction or dispatch pending again."""
    instance.finished_at = row.settled_at = row.reason = row.sequence = None
    instance.attach(row)
    _offer_again(instance, row, now, clear_counts=True)
    return row


def _offer_again(instance: Instance, row: Row, now: Micros, *, clear_counts: bool) -> None:
    if clear_counts:
        row.note(counts={}, crashes=0)
        row.attempts, row.failure = 0, None
    row.status, row.passed_by = Status.PENDING, None
    instance.active_at = now
    instance.schedule(row, now)
    instance.touch(row)


def _wake(instance: Instance, now: Micros) -> None:
    """Makes sure that a worker looks at the instance again."""
    for row in instance.open_rows[:1]:
        if not row.failure:
            row.passed_by = None
            instance.schedule(row, now)
            instance.touch(row)


def _open_row(instance: Instance, row_id: int) -> Row:
    _require_open(instance)
    if row := next((row for row in instance.open_rows if row.id == row_id), None):
        return row
    raise NotApplicable(f"Row {row_id} is already settled.")


def _require_open(instance: Instance) -> None:
    if instance.finished_at is not None:
        raise NotApplicable(f"It has finished as {instance.state}." if instance.state else "It has finished.")


def _require_forward(instance: Instance) -> None:
    _require_open(instance)
    if instance.is_rolling_back:
        raise NotApplicable("It is rolling back, and takes only resume, skip and resolve.")
