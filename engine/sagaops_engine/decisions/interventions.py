"""What an operator may do to an instance, and what that changes. None of it needs the application's code.

`row_meant` and `require_applicable` raise NotApplicable, with a sentence for the operator. The rest only change.
"""

from typing import Final

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rollback import conclude
from sagaops_engine.decisions.rows import Discard, Kind, Resolution, Row, Status, own_key
from sagaops_engine.definitions.model import WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.values.times import Micros

CANCEL: Final = "cancel"
COMPENSATE: Final = "compensate"
REPLAYED: Final = "replayed"
"""The reason of an unrouted event once it has been routed anew."""

_NO_ROW = {
    "resume": "It has no failed or retrying row.",
    "retry_stalled": "It has no stalled event.",
    "skip": "It has no failed or stalled row.",
    "resolve": "It has no command in doubt.",
    "replay": "Only a policy's failed or refused reaction, or an unrouted event, can be replayed.",
}


class NotApplicable(Exception):
    """An action does not fit the condition that the instance is in."""


def row_meant(instance: Instance, action: str, row_id: int | None, settled: Row | None) -> Row | None:
    """The row that an action is about. `settled` is the named row as stored, which only `replay` may reopen."""
    if action == "replay":
        return next((row for row in instance.open_rows if row.id == row_id), settled)
    if instance.finished_at is not None:
        raise NotApplicable(f"It has finished as {instance.state}." if instance.state else "It has finished.")
    if action in (CANCEL, COMPENSATE):
        return None
    if row_id is not None:
        if row := next((row for row in instance.open_rows if row.id == row_id), None):
            return row
        raise NotApplicable("The row is already settled.")
    head = instance.run_first[0] if instance.run_first else None
    stalled = [row for row in instance.waiting if row.stalls_at is not None]
    if action == "retry_stalled":
        return stalled[0] if stalled else None
    if action != "skip" or (head and (head.failure or head.passed_over_by)):
        return head
    candidates = [row for row in instance.open_rows if row.stalls_at is not None or row.passed_over_by]
    if len(candidates) > 1:
        raise NotApplicable("It has more than one row that could be skipped. Name the row.")
    return candidates[0] if candidates else None


def require_applicable(instance: Instance, action: str, row: Row | None, now: Micros, new_payload: bool) -> None:
    if action in (CANCEL, COMPENSATE):
        refusal = _against_rollback(instance)
    elif action == "retry_stalled" and instance.must_finish:
        refusal = _must_finish(instance)
    elif row is None:
        refusal = _NO_ROW[action]
    elif row.status == Status.IN_DOUBT:
        refusal = None if action == "resolve" else f"{row.name} is in doubt. Answer that with resolve."
    elif action == "resume":
        refusal = _against_resume(instance, row, now, new_payload)
    elif action == "skip":
        refusal = _against_skip(instance, row)
    elif action == "replay":
        fits = instance.kind == DefinitionKind.POLICY and row.status in (Status.FAILED, Status.REFUSED)
        refusal = None if fits else _NO_ROW[action]
    else:
        refusal = None if action == "retry_stalled" and row.stalls_at is not None else _NO_ROW[action]
    if refusal:
        raise NotApplicable(refusal)


def _must_finish(instance: Instance) -> str:
    work = "rolling back" if instance.is_rolling_back else "running the commands of its REFUSED leg"
    return f"It is {work}, and takes only resume, skip and resolve."


def _against_rollback(instance: Instance) -> str | None:
    if instance.kind not in WORKFLOW_KINDS:
        return "It is a single command, with nothing to undo. Use replay or skip."
    if instance.must_finish:
        return _must_finish(instance)
    if instance.request:
        return f"A request to {instance.request.name} it is already queued."
    if instance.run_first and instance.run_first[0].status == Status.IN_DOUBT:
        return f"{instance.run_first[0].name} is in doubt. Answer that with resolve first."
    return None


def _against_resume(instance: Instance, row: Row, now: Micros, new_payload: bool) -> str | None:
    if instance.request and not instance.must_finish:
        return f"A request to {instance.request.name} it is already queued."
    if not row.detail.tries:
        return _NO_ROW["resume"]
    if row.key == instance.running_key:
        return f"{row.name} is running."
    if row.status != Status.FAILED and (row.due_at or 0) <= now:
        return f"{row.name} is already queued to run again."
    if new_payload and row.status != Status.FAILED:
        return f"{row.name} is still retrying. Only a failed row's payload can be replaced."
    if new_payload and row.payload is None:
        return f"{row.name} takes no payload."
    return None


def _against_skip(instance: Instance, row: Row) -> str | None:
    if row.key == instance.running_key:
        return f"{row.name} is running."
    if row.kind == Kind.REQUEST or not (row.status == Status.FAILED or row.stalls_at is not None or row.passed_over_by):
        return f"{row.name} is neither failed nor stalled."
    return None


def resume(instance: Instance, row: Row, now: Micros, payload: str | None = None) -> None:
    """Runs a failed row again with its counts cleared, or a row in backoff now."""
    if payload is not None:
        row.detail.original_payload = row.detail.original_payload or row.payload
        row.payload = payload
        instance.changes.payloads += (row,)
    _offer_again(instance, row, now, clear_counts=row.status == Status.FAILED)


def retry_stalled(instance: Instance, now: Micros) -> None:
    """Offers parked early events to a worker again. They show as stalled until one of them runs."""
    for row in instance.waiting:
        if row.stalls_at is not None:
            instance.schedule(row, now, row.stalls_at)


def request_rollback(instance: Instance, now: Micros, *, cancel: bool, reason: str | None) -> Row:
    key = own_key("request", str(instance.version))
    row = Row(instance.saga, instance.correlation_id, key, Kind.REQUEST, CANCEL if cancel else COMPENSATE)
    row.detail.note = reason
    instance.add(row, now)
    return row


def skip(instance: Instance, row: Row, now: Micros, reason: str | None) -> None:
    """Sets aside a failed or stalled row, or one that a worker's code could not run."""
    row.detail.note = reason
    instance.close(row, Status.DISCARDED, now, Discard.SKIPPED)
    instance.active_at = now
    conclude(instance, row, now)
    _wake(instance, now)


def resolve(instance: Instance, row: Row, now: Micros, resolution: Resolution | None) -> None:
    """Answers a doubt. With no resolution, the command runs again."""
    row.detail.resolution = resolution
    _offer_again(instance, row, now, clear_counts=True)


def replay(instance: Instance, row: Row, now: Micros) -> None:
    """Runs a policy's failed or refused reaction again. A refused one starts a new chain of reactions."""
    if row.settled_at is None:
        resume(instance, row, now)
    else:
        row.depth = 1
        reopen(instance, row, now)


def reopen(instance: Instance, row: Row, now: Micros) -> None:
    """Makes the only row of a finished reaction or dispatch pending again."""
    instance.finished_at = row.settled_at = row.reason = row.attention = row.sequence = None
    instance.attach(row)
    _offer_again(instance, row, now, clear_counts=True)


def _offer_again(instance: Instance, row: Row, now: Micros, *, clear_counts: bool) -> None:
    if clear_counts:
        row.detail.counts = {}
        row.detail.crashes = 0
        row.attempts, row.failure = 0, None
    row.status, row.passed_over_by = Status.PENDING, None
    instance.active_at = now
    instance.schedule(row, now)
    instance.touch(row)


def _wake(instance: Instance, now: Micros) -> None:
    """Makes sure that a worker looks at the instance again, unless a failure or a lease already decides that."""
    for row in instance.open_rows[:1]:
        if not row.failure and instance.running_key is None:
            row.passed_over_by = None
            instance.schedule(row, now, row.stalls_at)
            instance.touch(row)
