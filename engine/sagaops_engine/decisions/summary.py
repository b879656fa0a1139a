"""Brings what is derived from an instance's open rows up to date, just before it is saved."""

from sagaops_engine.decisions.debts import abridge
from sagaops_engine.decisions.instances import FailureStatus, Instance
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.values.times import Micros

_MAX_HOLDS = 20


def summarize(instance: Instance, now: Micros) -> None:
    head = instance.head
    instance.failure_status = None
    if head and head.failure:
        instance.failure_status = FailureStatus.SUSPENDED if head.is_blocked else FailureStatus.RETRYING
    if instance.stalls_at is not None or instance.running_key is None:
        instance.stalls_at = next((row.stalls_at for row in instance.waiting if row.stalls_at is not None), None)
    instance.deadline = instance.timer.detail.deadline if instance.timer else None
    for row in instance.timed_rows if instance.timer or instance.scheduled else ():
        # An entry step holds them only once it has failed or waits, which spares a write for each one that does not.
        _track_hold(instance, row, head is not None and (head.kind != Kind.ENTRY or head.keeps_turn), now)
    abridge(instance)
    instance.version += 1


def _track_hold(instance: Instance, timer: Row, held_now: bool, now: Micros) -> None:
    holds = timer.detail.held
    if held_now == bool(holds and holds[-1][1] is None):
        return
    if held_now:
        holds = (*holds, (now, None)) if len(holds) < _MAX_HOLDS else (*holds[:-1], (holds[-1][0], None))
    else:
        holds = (*holds[:-1], (holds[-1][0], now)) if now > (timer.detail.deadline or 0) else ()
    timer.detail.held = holds
    instance.touch(timer)
