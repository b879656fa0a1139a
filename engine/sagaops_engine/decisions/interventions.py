"""The changes that operators make to an instance. `operating.actions` decides whether each is allowed."""

from collections.abc import Callable
from typing import Final

from sagaops_engine.decisions.catching_up import CatchUp
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.lag import forget_lag
from sagaops_engine.decisions.rollback import conclude
from sagaops_engine.decisions.rows import BeforeOffer, Discard, Kind, Resolution, Row, Status, own_key
from sagaops_engine.values.contexts import StoredContext
from sagaops_engine.values.times import Micros

CANCEL: Final = "cancel"
COMPENSATE: Final = "compensate"
REPLAYED: Final = "replayed"
"""The reason of an unrouted event once it has been routed anew."""


def resume(instance: Instance, row: Row, now: Micros, payload: str | None = None) -> None:
    """Runs a failed row again with its counts cleared, or a row in backoff now."""
    _remember(row, replaces_payload=payload is not None)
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
    forget_lag(instance, now)  # It has waited for the operator, and not for a worker.
    conclude(instance, row, now)
    if instance.state and row.kind in (Kind.ENTRY, Kind.CHILDREN):
        # No event will come in its place, so the instance goes on as it would have after the step.
        instance.progress.stayed += (row.trigger,)
        if row.kind == Kind.CHILDREN:
            instance.progress.gathered = instance.progress.children
        way_on = CatchUp(instance.state, (row.trigger,)).as_row(row.saga, row.correlation_id, instance.version)
        instance.add(way_on.caused_by(row), now)
    _wake(instance, now)


def resolve(instance: Instance, row: Row, now: Micros, resolution: Resolution | None) -> None:
    """Answers a doubt. With no resolution, the command runs again."""
    _remember(row)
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


def edit_context(
    instance: Instance, context: StoredContext, now: Micros, reason: str | None, copies_in: Callable[[str], str | None]
) -> Row:
    """`copies_in` lists the secrets in a document."""
    both = f'{{"before":{instance.context},"after":{context.text}}}'
    row = instance.own_row(Kind.EDIT, Kind.EDIT, Kind.EDIT, instance.version, payload=both)
    row.detail.note, row.detail.secrets = reason, copies_in(both)
    instance.progress.secrets = copies_in(context.text)
    instance.add(row, now)
    instance.close(row, Status.PROCESSED, now)
    instance.set_context(context.text, context.types)
    return row


def withdraw_row(instance: Instance, row: Row, now: Micros) -> None:
    """Deletes a request or an event that no worker has begun."""
    instance.remove(row)
    # Rows that were parked behind it would otherwise never be due again.
    is_any_parked = any(each.due_at is None and each.stalls_at is None for each in instance.waiting)
    if row.passed_over_by or row.keeps_turn or is_any_parked:
        _wake(instance, now)


def put_back(instance: Instance, row: Row) -> None:
    """Makes a row as it was before a `resume`, `replay` or `resolve` that no worker has begun."""
    before, detail = row.detail.before_offer, row.detail
    assert before
    instance.schedule(row, before.due_at)
    row.status, row.attempts, row.failure = before.status, before.attempts, before.failure
    detail.counts, detail.crashes, detail.out_of_tries = before.counts, before.crashes, before.out_of_tries
    detail.resolution = detail.before_offer = detail.waiting_since = None
    if before.payload is not None:
        row.payload = before.payload
        detail.original_payload = None if detail.original_payload == row.payload else detail.original_payload
        instance.changes.payloads += (row,)
    instance.touch(row)


def _remember(row: Row, *, replaces_payload: bool = False) -> None:
    detail, payload = row.detail, row.payload if replaces_payload else None
    counts = (row.attempts, row.failure, detail.counts, detail.crashes, detail.out_of_tries)
    detail.before_offer = BeforeOffer(row.status, row.due_at, *counts, payload)


def _offer_again(instance: Instance, row: Row, now: Micros, *, clear_counts: bool) -> None:
    if clear_counts:
        row.detail.counts = {}
        row.detail.crashes = 0
        row.attempts, row.failure = 0, None
    row.status, row.passed_over_by, row.detail.out_of_tries = Status.PENDING, None, None
    instance.active_at = now
    instance.schedule(row, now)
    instance.touch(row)


def _wake(instance: Instance, now: Micros) -> None:
    """Makes sure that a worker looks at the instance again, unless a failure or a lease already decides that."""
    for row in instance.open_rows[:1]:
        # A row that was retrying behind the skipped one has been parked, and has lost its time.
        is_parked_retry = row.due_at is None and not (row.is_blocked or row.service)
        if (not row.failure or is_parked_retry) and instance.running_key is None:
            row.passed_over_by = None
            instance.schedule(row, now, row.stalls_at)
            instance.touch(row)
