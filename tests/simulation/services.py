"""What must hold of the one outside service that some seeds have. It uses none of the engine's code."""

from itertools import pairwise, takewhile

from tests.simulation.names import SERVICE
from tests.simulation.workflows.invariants import children_of
from tests.simulation.workflows.plans import GATHER
from tests.simulation.world import RETRY_AFTER, SECOND


def _admissions(history):
    """By each run that called the service for a worker, the transaction that let it. None if none did."""
    admissions = {}
    for run in (each for each in history.runs if each.uses_service and not each.instance[0].startswith("Sim::")):
        admitting = (each for each in history.transactions[: run.after] if each.activity.verb == "admit")
        leasing = (each for each in admitting if any(new and _is_held(new, run) for _, new in each.instances))
        admissions[run] = next(leasing, None)
    return admissions


def _is_held(instance, run):
    return instance is not None and (instance[:2], instance.worker, instance.lease) == (
        run.instance,
        run.actor,
        run.lease,
    )


def _end_of(history, run, admitted):
    """The first transaction that stored the result of a run, or by which its worker had lost the lease."""
    for each in history.transactions[admitted.number :]:
        is_stored = each.number >= run.after and any(row and row.id == run.row_id for _, row in each.rows)
        if (
            is_stored
            or run.actor not in each.after.workers
            or not _is_held(each.after.instances.get(run.instance), run)
        ):
            return each
    return history.transactions[-1]


def a_services_limits_hold(history):
    """A call counts from its admission until its result is stored, however long its worker takes over it."""
    if not (service := history.plan.service):
        return
    admissions = _admissions(history)
    yield from (f"{run.token} called the service unadmitted" for run, each in admissions.items() if each is None)
    if len({(run.instance, run.lease) for run in admissions}) < len(admissions):
        yield "one admission served two calls"
    calls = [(admitted, _end_of(history, run, admitted), run) for run, admitted in admissions.items() if admitted]
    calls.sort(key=lambda call: call[0].number)
    for admitted, _, run in calls:
        under_way = [each for since, until, each in calls if since.number <= admitted.number < until.number]
        probes = [each for each in under_way if _is_down(admissions[each])]
        if len(under_way) > (service.concurrency or len(under_way)) or (_is_down(admitted) and len(probes) > 1):
            yield f"{[each.token for each in under_way]} were all under way"
        if SERVICE in admitted.before.paused:
            yield f"{run.token} was admitted while the service was paused"
        if _is_down(admitted) and run.effect == "once":
            yield f"{run.token} is a once command, and was used as a probe"
        for _, stored, earlier in calls:
            is_heard = earlier.outcome == "postponed" and history.run_under_the_lease(stored, earlier.row_id) is earlier
            is_heard = is_heard and stored.activity.verb == "commit" and stored.number < admitted.number
            if is_heard and admitted.time < (earlier.seconds + RETRY_AFTER) * SECOND - 3:
                yield f"{run.token} did not wait for the RetryAfter of {earlier.token}"
    for (first, _, _), (second, _, run) in pairwise(calls) if service.per_second else ():
        if second.time - first.time < SECOND / service.per_second - 3:
            yield f"{run.token} came {second.time - first.time} microseconds after the call before it"


def _is_down(transaction):
    return transaction.before.is_service_down and transaction.after.is_service_down


def waiting_costs_no_attempt(history):
    """Neither a RetryAfter does, nor a probe that finds the service still down."""
    probes = {run for run, admitted in _admissions(history).items() if admitted and _is_down(admitted)}
    for row_id, runs in history.runs_of.items():
        free = [run for run in runs if run.outcome == "postponed" or (run in probes and run.outcome == "unreachable")]
        if not free or runs[0].effect == "once" or runs[0].name == "dispatched":  # Its caller gets the error.
            continue
        for transaction, row in history.versions[row_id]:
            # A probe's try is counted until the next review of the service, which may not come before a rollback.
            if row.status in ("processed", "failed") and row.attempts > len(runs) - len(free):
                yield f"{row} has paid for {[run.token for run in free]} in transaction {transaction.number}"


def timers_are_held_while_work_waits_for_a_service(history):
    for instance, settled in history.settlements.items():
        for transaction, row in settled:
            if row.kind in ("timer", "scheduled") and row.status == "processed":
                for waiting in transaction.before.rows.values():
                    is_its = waiting.instance == instance and waiting.service and waiting.id != row.id
                    if is_its and (waiting.id, "skipped") not in [(each.id, each.reason) for _, each in settled]:
                        yield f"{row} fired while {waiting} waited"


def a_parent_does_not_time_out_while_its_child_waits_for_a_service(history):
    """If that wait began before the deadline, and no step has set the deadline."""
    for life in (each for each in history.lives if each.plan.child):
        is_fixed, children = False, set()
        for moment in life.moments:
            timer = moment.row
            if timer.kind == "timer" and moment.target and life.plan.steps_in(moment.state, GATHER) and not is_fixed:
                deadline = timer.recorded_at + life.plan.timeouts[moment.state][0] * SECOND
                for row in moment.transaction.before.rows.values():
                    if row.service and row.instance in children and _queued_at(history, row, moment) < deadline - 3:
                        yield f"{timer} fired while {row} waited"
            is_fixed = bool(moment.verbs and moment.verbs.deadline) or (is_fixed and not moment.target)
            if timer.kind == GATHER and moment.run:
                children = set()
            children |= {
                child.instance
                for started, _, _, child in children_of(history, life)
                if started is moment and child and history.lives_of[child.instance] == [child]
            }


def _queued_at(history, row, moment):
    versions = [each for each in history.versions[row.id] if each[0].number < moment.transaction.number]
    return list(takewhile(lambda each: each[1].service, reversed(versions)))[-1][0].time


SERVICE_INVARIANTS = (
    a_services_limits_hold,
    waiting_costs_no_attempt,
    timers_are_held_while_work_waits_for_a_service,
    a_parent_does_not_time_out_while_its_child_waits_for_a_service,
)
