"""What must hold of every history. Each invariant yields a sentence for each breach.

They go by the plans and by the world's record of what ran, and use none of the engine's code.
"""

import json
from collections import Counter, defaultdict

from sagaops import CHILDREN
from tests.simulation.calls import RECEIPT
from tests.simulation.corrections import CORRECTION_INVARIANTS
from tests.simulation.history import payload_of
from tests.simulation.names import ROLLED_BACK, plain
from tests.simulation.operators import is_stuck
from tests.simulation.plans import PROCESS
from tests.simulation.services import SERVICE_INVARIANTS
from tests.simulation.workflows.invariants import WORKFLOW_INVARIANTS
from tests.simulation.world import LEASE, SECOND


def every_event_reaches_every_known_consumer(history):
    """Whichever code published it, and with the time at which it was recorded."""
    first_stored, addressed = {}, set()
    for transaction, before, row in history.changes:
        if row and row.payload:
            name = row.key.split("\x1f")[0] if row.saga.startswith("On_") else row.name
            delivery = (row.saga, name, payload_of(row).get("id"), payload_of(row).get("token"))
            first_stored.setdefault(delivery, transaction.number)
            addressed.update([delivery] if row.correlation_id else [])
        if before and row and before.recorded_at != row.recorded_at:
            yield f"{before} got another time in transaction {transaction.number}"
    for event, receipts, number in history.world.receipts:
        for consumer in history.plan.recipients(event.name, history.is_deployed(number)):
            delivery = (consumer, event.name, event.id, event.token)
            if not any((each.saga, each.event) == (consumer, event.name) for each in receipts):
                yield f"{event} has no receipt for {consumer}"
            elif event.token == "altered":
                continue  # Only so many conflicts are kept.
            elif first_stored.get(delivery, number + 1) > number:
                yield f"{event} was not stored for {consumer} in transaction {number}"
            elif (
                delivery not in addressed
                and history.tables_at("clear_up")
                and not history.plan.goes_by_alias(event.name)
            ):
                yield f"{event} never found its instance of {consumer}"


def every_event_is_accounted_for(history):
    for transaction, before, after in history.changes:
        if after is None and transaction.activity.verb == "withdraw":
            continue
        if after is None or after.status == "pruned":
            if before.attention or (
                before.is_open and before.kind not in ("timer", "scheduled", "children") and before.correlation_id
            ):
                yield f"{before} vanished in transaction {transaction.number}"
        elif after.reason == "late" and after.kind != "notice" and (before is None or before.is_open):
            if not after.attention:
                yield f"{after} is late and nobody is told"
            if _could_still_run(history, transaction, after):
                yield f"{after} was discarded though it could still run"
    if tables := history.tables_at("clear_up"):
        yield from _left_behind(history, tables)


def _could_still_run(history, transaction, row):
    saga, instance = history.plan.saga(row.saga), transaction.after.instances.get(row.instance)
    if not saga or row.kind != "event" or instance is None:
        return instance is None
    if instance.finished_at or instance.state == "compensating":
        return False
    visited = {plain(each.target) for at, each in history.settlements[row.instance] if at.number <= transaction.number}
    states = set(saga.step(row.name).states_in(history.is_deployed(transaction.number)))
    return plain(instance.state) in states or bool(states - visited - {None})


def _left_behind(history, tables):
    """Once all has settled, an open row is stuck for a reason, or behind one that is."""
    blocked = {row.instance for row in tables.rows.values() if is_stuck(row) and not row.stalls_at}
    is_deployed = history.is_deployed(history.world.marks["clear_up"])
    for row in (row for row in tables.rows.values() if row.is_open):
        instance, saga = tables.instances.get(row.instance), history.plan.saga(row.saga)
        workflow = history.plan.workflow(row.saga)
        if workflow and (row.instance in blocked or _waits_by_rule(history, tables, row)):
            continue
        if instance is None or instance.finished_at:
            yield f"{row} is open, and its instance is {instance}"
        elif row.instance in blocked or (row.shelf and _is_behind_a_stalled_event(tables, row)):
            continue
        elif not row.stalls_at:
            yield f"{row} is parked for no reason"
        elif saga or workflow:
            states = saga.step(row.name).states_in(is_deployed) if saga else workflow.step(row.name).states
            if plain(instance.state) in states:
                yield f"{row} was not woken in {instance.state}"
    yield from (f"{each} is leased with nothing to do" for each in tables.instances.values() if each.worker)


def _is_behind_a_stalled_event(tables, row):
    alike = (each for each in tables.rows.values() if (each.instance, each.name) == (row.instance, row.name))
    return any(each.stalls_at and not each.shelf for each in alike)


def _waits_by_rule(history, tables, row):
    """For its alias, for the state of a scheduled event, or behind the undoing of children."""
    if not row.correlation_id:
        return True
    if row.kind == "scheduled":
        return plain(tables.instances[row.instance].state) not in history.plan.workflow(row.saga).reminder.states
    return any(
        each.instance == row.instance and each.name == CHILDREN and each.is_open for each in tables.rows.values()
    )


def only_the_live_lease_writes(history):
    heard_at = {}
    for each in history.transactions:
        actor, verb, leases = each.activity
        for worker in each.before.workers - each.after.workers - {actor}:
            if each.time - heard_at[worker] < 0.75 * LEASE * SECOND:
                yield f"a live worker lost its leases in transaction {each.number}"
        if verb == "beat" or actor in each.after.workers - each.before.workers:
            heard_at[actor] = each.time
        for before, after in each.instances:
            if verb == "commit" and not (before and before.worker == actor and (*before[:2], before.lease) in leases):
                yield f"transaction {each.number} wrote {after or before} without its lease"
            if before and before.worker in each.before.workers - {actor} and (not after or after.lease != before.lease):
                yield f"transaction {each.number} took {before} from a live worker"
    for settled in history.settlements.values():
        for each, row in settled:
            is_explained = row.id in history.run_behind or history.was_answered(row.id, "happened")
            if row.status == "processed" and history.needs_code(row) and not is_explained:
                yield f"transaction {each.number} committed {row}, which had not succeeded under the live lease"
    yield from _lost_updates(history)


def _lost_updates(history):
    """Each run of a saga adds its number to the context."""
    expected = defaultdict(list)
    for run in history.committed:
        expected[run.instance].append(run.number)
    latest = {new[:2]: new for each in history.transactions for _, new in each.instances if new and not new.pruned_at}
    for key, instance in latest.items():
        if history.plan.saga(key[0]) and json.loads(instance.context).get("runs", []) != expected[key]:
            yield f"{instance} should hold the runs {expected[key]}"


def a_rollback_undoes_everything_in_reverse(history):
    for instance, settled in history.settlements.items():
        if saga := history.plan.saga(instance[0]):
            yield from _saga_rollback(history, saga, instance, settled)
            if len(set(moves := [plain(row.target) for _, row in settled if row.target])) < len(moves):
                yield f"{instance} went back: {moves}"
        elif instance[0] == PROCESS:
            yield from _process_rollbacks(history, instance, settled)
    for life in history.lives:
        settled = [(each.transaction, each.row) for each in life.moments]
        yield from _saga_rollback(history, life.plan, life.instance, settled)
    for run in history.runs:
        rows = history.transactions[run.after - 1].after.rows
        if (row := rows.get(run.row_id)) and row.kind == "compensation":
            ahead = [each for each in rows.values() if each.instance == row.instance and each.id < row.id]
            if any(each.kind == "compensation" and each.is_open for each in ahead):
                yield f"{row} ran before the compensation ahead of it was on disk"


def _is_undone(history, row):
    return row.status == "processed" or (row.reason == "skipped" and history.was_answered(row.id, "skip"))


def _saga_rollback(history, saga, instance, settled):
    runs = [history.run_behind[row.id] for _, row in settled if row.id in history.run_behind]
    owed = [*reversed(dict.fromkeys(run.owes for run in runs if run.outcome == "done" and run.owes))]
    has_started = any(row.kind == "event" and row.target for _, row in settled)
    owed += ["tidy"] * (saga.after_rollback and has_started)
    undone = [plain(row.name) for _, row in settled if row.kind == "compensation" and _is_undone(history, row)]
    undone = [name for name in undone if name != CHILDREN]
    moves = [plain(row.target) for _, row in settled if row.target]
    if "compensating" not in moves and not set(moves) & set(ROLLED_BACK):
        owed = []
    if undone != (owed if set(moves) & set(ROLLED_BACK) else owed[: len(undone)]):
        yield f"{instance} owed {owed}, and undid {undone}"


def _process_rollbacks(history, instance, settled):
    undoable = {call.tag for leg in history.plan.legs for call in leg.calls if call.undo_effect}
    owed = []
    for _, row in settled:
        call = (payload_of(row).get("tag"), payload_of(row).get("token"))
        if row.kind == "command" and row.status == "processed" and call[0] in undoable:
            owed.append((f"undo {call[0]}", call[1]))
        elif row.kind == "compensation" and row.name != "REFUSED" and _is_undone(history, row):
            if owed[-1:] != [call]:
                yield f"{instance} owed {owed}, and ran {call}"
            owed = owed[:-1]
        if owed and (row.target in ROLLED_BACK or row.name == "REFUSED"):
            yield f"{instance} ended a rollback still owing {owed}"


def nothing_tried_is_forgotten(history):
    keys = {}
    for row_id, runs in history.runs_of.items():
        for key in {run.key for run in runs}:
            if keys.setdefault(key, row_id) != row_id or key != runs[0].key:
                yield f"row {row_id} has no idempotency key of its own"
        dropped = next((row for _, row in history.versions[row_id] if row.status == "discarded"), None)
        # A local command whose transaction was rolled back has left nothing to mark.
        tried = [run for run in runs if run.effect != "local" or run.number in history.world.local_effects]
        tried = [run for run in tried if run.outcome != "postponed"]  # It was turned away.
        if tried and dropped and dropped.attention != "uncommitted" and not history.was_answered(row_id, "skip"):
            yield f"{dropped} ran as run {tried[0].number}, and was dropped without a mark"
    not_refused = {run.token for run in history.runs if run.outcome != "refused"}
    for _, _, row in history.changes:
        if row and row.status == "refused" and row.reason in not_refused:
            yield f"{row} shows a defect as a refusal"


def an_event_in_time_beats_its_timer(history):
    for instance, settled in history.settlements.items():
        saga, entered_at = history.plan.saga(instance[0]), None
        for position, (transaction, row) in enumerate(settled):
            if saga and row.kind == "timer" and row.status == "processed":
                state = plain(row.source)
                deadline = entered_at + saga.timeout(state) * SECOND
                if transaction.time < deadline - 1 or instance[0] in transaction.before.paused:
                    yield f"{row} fired early, or during a pause"
                gone = {earlier.id for _, earlier in settled[:position]}
                for event in transaction.before.rows.values():
                    is_its = (event.saga, event.correlation_id or payload_of(event).get("id")) == instance
                    waits = is_its and event.kind == "event" and event.is_open and event.id not in gone
                    # An event with no id that turns out to be a redelivery is deleted.
                    waits = waits and event.id in transaction.after.rows
                    states = saga.step(event.name).states_in(history.is_deployed(transaction.number)) if waits else ()
                    could_run = state in states
                    if could_run and _came_in_time(history, event, row, deadline):
                        yield f"{event} lost to its timer in transaction {transaction.number}"
            entered_at = transaction.time if row.target else entered_at


def _came_in_time(history, event, timer, deadline):
    recording = history.versions[event.id][0][0]
    if any(version.failure for _, version in history.versions[timer.id]):
        return False  # The timer had already won, and then failed to move.
    is_held = event.saga in recording.before.paused or all(
        any(row.instance == event.instance and row.failure for row in tables.rows.values())
        for tables in (recording.before, recording.after)
    )
    return recording.time < deadline or is_held


def events_of_one_name_run_in_order(history):
    """Also where most of them were shelved. One that is still finding its instance is not yet in the line."""
    for run in history.runs:
        rows = history.transactions[run.after - 1].after.rows
        if run in history.committed and (row := rows[run.row_id]).kind == "event" and run.name == row.name:
            chosen_at = history.versions[row.id][0][0].after.rows
            for earlier in chosen_at.values():
                is_alike = (earlier.instance, earlier.kind, earlier.name) == (row.instance, row.kind, row.name)
                if is_alike and earlier.id < row.id and earlier.id in rows and rows[earlier.id].is_open:
                    yield f"{row} overtook {earlier}"


def staged_events_appear_exactly_once(history):
    appearances = defaultdict(list)
    for transaction, before, row in history.changes:
        if before is None and row.name == RECEIPT:
            appearances[payload_of(row)["token"]].append(transaction.number)
    for run in history.runs:
        transaction = history.committed.get(run) if run.outcome == "done" else None
        if appearances[run.token] != ([transaction.number] if transaction else []):
            yield f"the events of run {run.number} ({run.outcome}) appeared in {appearances[run.token]}"
        for event, id in run.staged if transaction else ():
            for saga in history.plan.recipients(event, history.is_deployed(transaction.number)):
                if not any(_delivers(row, saga, event, id, run) for row in transaction.after.rows.values()):
                    yield f"{event} of run {run.number} did not reach {saga}"


def _delivers(row, saga, event, id, run):
    if saga.startswith("On_"):
        return row.saga == saga and payload_of(row).get("token") == run.token
    if row.saga == saga and row.name == event:
        return id == (row.correlation_id or payload_of(row).get("id"))
    return False


def commands_keep_to_their_effect(history):
    committed = [run for run in history.committed if run.effect == "local"]
    if sorted(history.world.local_effects) != sorted(run.number for run in committed):
        yield f"the local runs {history.world.local_effects} took effect, and {[r.number for r in committed]} committed"
    yield from (f"{key} took effect {n} times" for key, n in Counter(run.key for run in committed).items() if n > 1)
    for row_id, all_runs in history.runs_of.items():
        runs = [run for run in all_runs if run.outcome != "postponed"]
        if runs and runs[0].effect == "once":
            allowed = 1 + sum(
                _is_permission(*change) for change in history.changes if change[1] and change[1].id == row_id
            )
            if len(runs) > allowed:
                yield f"the once command of row {row_id} ran as {[run.number for run in runs]}, allowed {allowed}"


def _is_permission(transaction, before, after):
    """A doubt takes an explicit answer. A refusal may be put again, by an operator or by the caller of `dispatch`."""
    if before.status == "in_doubt":
        return transaction.activity.verb == "run_again"
    if before.status == "refused" and before.saga == before.name:
        return after is not None and after.is_open
    return before.status in ("failed", "refused") and transaction.activity.verb in ("resume", "replay")


def a_late_thread_is_told_so(history):
    """That its result, events and local writes do not count follows from the other invariants."""
    yield from (f"run {run.number} used {run.late_verbs} past its limit" for run in history.runs if run.late_verbs)


def a_replay_changes_no_saga(history):
    if (before := history.tables_at("replay")) is None:
        return
    start = history.world.marks["replay"]
    yield from (f"the replay ran {run}" for run in history.runs if run.after > start)
    for transaction in history.transactions[start:]:
        for _, after in transaction.instances:
            if after and history.is_workflow(after.saga) and after.state:
                earlier = before.instances.get(after[:2])
                if not earlier or (plain(earlier.state), earlier.finished_at) != (
                    plain(after.state),
                    after.finished_at,
                ):
                    yield f"the replay turned {earlier} into {after}"


def why_frees_every_stuck_instance(history):
    if tables := history.tables_at("replay"):
        for row in tables.rows.values():
            if row.is_open and not (row.kind == "scheduled" and _waits_by_rule(history, tables, row)):
                yield f"{row} is still open"


def each_filter_agrees_with_its_attribute(history):
    for condition, by_filter, by_attribute in history.world.listings:
        if by_filter != by_attribute:
            yield f"is:{condition} finds {sorted(by_filter)}, and the attribute holds for {sorted(by_attribute)}"


def only_a_moving_instance_is_out_of_the_indexes(history):
    for transaction in history.transactions:
        for each in (after for _, after in transaction.instances if after):
            indexed = (each.indexed_state, each.indexed_active_at)
            if indexed == (None, None):
                rows = (row for row in transaction.after.rows.values() if row.instance == each[:2])
                if each.failure_status or each.finished_at or not any(row.due_at for row in rows):
                    yield f"{each} is at rest, and in no index"
            elif indexed != (each.state or "", each.active_at):
                yield f"{each} is indexed as it once was"


INVARIANTS = (
    every_event_reaches_every_known_consumer,
    every_event_is_accounted_for,
    only_the_live_lease_writes,
    a_rollback_undoes_everything_in_reverse,
    nothing_tried_is_forgotten,
    an_event_in_time_beats_its_timer,
    events_of_one_name_run_in_order,
    staged_events_appear_exactly_once,
    commands_keep_to_their_effect,
    a_late_thread_is_told_so,
    a_replay_changes_no_saga,
    why_frees_every_stuck_instance,
    each_filter_agrees_with_its_attribute,
    only_a_moving_instance_is_out_of_the_indexes,
    *WORKFLOW_INVARIANTS,
    *SERVICE_INVARIANTS,
    *CORRECTION_INVARIANTS,
)
