"""What must hold of every workflow's lives. They restate the manual, and use none of the engine's code."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.simulation.history import payload_of
from tests.simulation.names import ROLLED_BACK, plain
from tests.simulation.workflows.application import MAX_ATTEMPTS
from tests.simulation.workflows.lives import NO_MORE_STEPS, OVER
from tests.simulation.workflows.plans import ENTRY, EVENT, GATHER, START
from tests.simulation.world import EDITED_RUNS, EXTENSION, SECOND

ROUNDING = 3
"""Microseconds by which the world's seconds and the ledger's times may differ."""


def a_step_leads_where_it_should(history):
    """A join is left exactly when all its steps have committed since the state was entered."""
    for life in history.lives:
        plan, joined = life.plan, set()
        for moment in life.moments:
            if verbs := moment.verbs:
                step = plan.step(moment.run.name)
                joined.add(step.name)
                awaited = {each.name for each in plan.steps_in(moment.state, EVENT) if each.join} - joined
                stays = verbs.stays or (step.join and awaited)
                expected = verbs.target or (None if stays else plan.default_target(step))
                if moment.state not in step.states or moment.target != expected:
                    yield f"{moment.row} led from {moment.state} to {moment.target}, and not to {expected}"
            joined = set() if moment.target else joined


def a_step_that_may_not_suspend_rolls_back(history):
    """With `then=FAIL`, once its tries have run out, and with nothing to acknowledge."""
    for life in history.lives:
        for moment in (each for each in life.moments if each.row.status == "failed"):
            runs, step = history.runs_of[moment.row.id], life.plan.step(moment.row.name)
            if not (step.then_fail and len(runs) >= MAX_ATTEMPTS and moment.target in ("compensating", "compensated")):
                yield f"{moment.row} failed for good after {len(runs)} tries, and led to {moment.target}"
            if moment.row.attention and not any(run.outcome == "hung" for run in history.runs):
                yield f"{moment.row} waits for ack, though no try was abandoned"
    for transaction, before, row in history.changes:
        plan = row and history.plan.workflow(row.saga)
        if plan and row.is_open and row.status == "failed" and before and before.status != "failed":
            run = history.run_under_the_lease(transaction, row.id)
            if run and run.verbs and run.outcome == "raised" and plan.step(run.name).then_fail:
                yield f"{row} has suspended its instance"


def an_entry_step_runs_first_and_once_for_each_entry(history):
    """That each has a key of its own is part of `nothing_tried_is_forgotten`."""
    for life in history.lives:
        is_owed = False
        for moment in life.moments:
            row = moment.row
            if row.kind == ENTRY:
                was_set_aside = moment.state in NO_MORE_STEPS or history.was_answered(row.id, "skip")
                if not is_owed or not (moment.ended_a_step or was_set_aside):
                    yield f"{row} settled in {moment.state}, which was {'owed a run' if is_owed else 'owed none'}"
                is_owed = False
            elif is_owed and (moment.run or (row.kind == "timer" and moment.target)):
                yield f"{row} overtook an entry step"
            if moment.target and life.plan.steps_in(moment.target, ENTRY):
                is_owed = True
        if is_owed and history.is_complete:
            yield f"{life} never ran the entry step of a state"


def an_entry_steps_cause_is_in_its_own_instance(history):
    """No index leads from a cause to its entry step, so operators look for it nowhere else."""
    for _, before, row in history.changes:
        if row and not before and row.kind == ENTRY and row.cause_id:
            _, cause = history.versions[row.cause_id][-1]
            if cause.instance != row.instance:
                yield f"{row} was caused by {cause}"


def a_scheduled_event_runs_once_or_is_dropped_by_rule(history):
    for life in (each for each in history.lives if each.plan.reminder):
        states, planned, visited = set(life.plan.reminder.states), None, set()
        reminder, forestalled, was_heard = life.plan.reminder, None, False
        for moment in life.moments:
            row = moment.row
            if forestalled:
                if (row.kind, row.reason) != ("scheduled", "dropped") or payload_of(row)["token"] != forestalled.token:
                    yield f"the event that {forestalled.token} scheduled outlived an outside one for its once-only step"
                forestalled = None
            elif row.kind == "scheduled":
                if not planned or payload_of(row)["token"] != planned.token:
                    yield f"{row} settled, though {planned and planned.token} had the schedule"
                elif was_heard:
                    if row.reason != "dropped":
                        yield f"{row} was not dropped, though an outside event had run its once-only step"
                elif moment.ended_a_step:
                    yield from _overtaken_or_early(history, life, moment, planned.verbs.reminder_at * SECOND)
                elif row.reason == "dropped":
                    has_left = moment.state not in states and visited & states
                    if row.attention or not (has_left or moment.state in NO_MORE_STEPS):
                        yield f"{row} was dropped in {moment.state}"
                elif not (history.runs_of[row.id] or row.attention == "uncommitted" or row.reason == "skipped"):
                    yield f"{row} neither ran nor was dropped"
                planned = None
            elif moment.verbs and row.name == reminder.name and not life.plan.runs_per_event(reminder):
                forestalled, planned, was_heard = planned, None, not moment.verbs.reminder_at
            if moment.verbs and (moment.verbs.reminder_at or moment.verbs.unschedules):
                # One that is scheduled by a step which ends the saga need not even be stored.
                planned = moment.run if moment.verbs.reminder_at else None
            visited.add(moment.target)
        if planned and history.is_complete and life.state in (*states, *OVER):
            yield f"the event that {planned.token} scheduled has neither run nor been dropped in {life.state}"


def _overtaken_or_early(history, life, moment, due_at):
    """For a timer or a scheduled event. It is judged as of the transaction that first chose it."""
    row, runs = moment.row, history.runs_of[moment.row.id]
    holding = (each for each in history.transactions if _holds(each.after.instances.get(row.instance), row))
    chosen = next(holding, moment.transaction) if runs else moment.transaction
    if chosen.time < due_at - ROUNDING or row.saga in chosen.before.paused:
        yield f"{row} was taken early, or during a pause, in transaction {chosen.number}"
    if any(_ran_in_between(each, chosen, moment) for each in life.moments):
        return
    for event in chosen.before.rows.values():
        if event.instance == row.instance and event.kind == EVENT and event.is_open and event.recorded_at < due_at:
            settled = next((each for each in life.moments if each.row.id == event.id), None)
            went_first = settled and life.moments.index(settled) < life.moments.index(moment)
            if not went_first and _fits(life, moment, event):
                yield f"{event} came in time and lost to {row} in transaction {chosen.number}"


def _holds(instance, row):
    return instance is not None and instance.running_key == row.key


def _ran_in_between(other, chosen, moment):
    """A row that was given back untried is chosen anew."""
    return other.run and other is not moment and chosen.number < other.transaction.number <= moment.transaction.number


def _fits(life, moment, event):
    """Whether the event's usual step could have run at that moment."""
    return moment.state in life.plan.step(event.name).states and _is_for_this_run(life, moment, event)


def _is_for_this_run(life, moment, event):
    """Not if its step has had its one turn, or if only an earlier run has bound its alias."""
    step, earlier = life.plan.step(event.name), [each for each in life.before(moment) if each.verbs]
    has_run = any(each.row.kind in (EVENT, "scheduled") and each.row.name == event.name for each in earlier)
    if step.by_alias and all(each.verbs.alias != payload_of(event)["id"] for each in earlier):
        return False
    return life.plan.runs_per_event(step) or not has_run


def a_deadline_moves_only_when_told(history):
    """Each entry sets one, `set_deadline` replaces it, `extend` moves it, and a step that stays leaves it alone."""
    for life in history.lives:
        deadline, expected = None, {}
        for transaction, moment in _with_extensions(history, life):
            now = transaction.time
            if moment is None:
                expected[transaction.number] = deadline = deadline and max(deadline, now) + EXTENSION * SECOND
                continue
            if moment.row.kind == "timer":
                if deadline is None:
                    yield f"{moment.row} settled, though {moment.state} had no deadline"
                elif moment.target:
                    yield from _overtaken_or_early(history, life, moment, deadline)
                deadline = None
            if moment.target:
                timeout = life.plan.timeouts.get(moment.target)
                deadline = timeout and now + timeout[0] * SECOND
            if moment.verbs and moment.verbs.deadline:
                deadline = max(now, moment.verbs.deadline * SECOND)
            expected[transaction.number] = deadline
        is_followed = life is not history.lives_of[life.instance][-1]
        for number, deadline in list(expected.items())[: -1 if is_followed else None]:
            stored = history.transactions[number].after.instances.get(life.instance)
            later_by = ((stored.deadline or 0) - (deadline or 0)) if stored else 0
            # Time that it or its children have lost is added to a timeout.
            may_move = history.plan.service or (stored and life.plan.steps_in(plain(stored.state), GATHER))
            if later_by < -ROUNDING or (later_by > ROUNDING and not (deadline and may_move)):
                yield f"{stored} should have the deadline {deadline} after transaction {number}"


def _with_extensions(history, life):
    """Each of its moments after its transaction. None stands for an operator's `extend`."""
    numbers = [each.transaction.number for each in life.moments]
    is_last = life is history.lives_of[life.instance][-1]
    extensions = [
        (each, None)
        for each in history.transactions[numbers[0] : None if is_last else numbers[-1]]
        if each.activity.verb == "extend" and any(new and new[:2] == life.instance for _, new in each.instances)
    ]
    return sorted([*((each.transaction, each) for each in life.moments), *extensions], key=lambda each: each[0].number)


def a_straggler_runs_once_and_after_any_rollback(history):
    """And no event counts as late while its step could still run."""
    for life in history.lives:
        for moment in (each for each in life.moments if each.row.kind == EVENT):
            row, step = moment.row, life.plan.step(moment.row.name)
            is_untried_and_late = row.reason == "late" and row.attention != "uncommitted"
            if (moment.is_straggler or is_untried_and_late) and _could_still_run(life, moment, step):
                yield f"{row} was taken for late in {moment.state}"
            if moment.is_straggler and (moment.state == "compensating" or moment.target or row.attention):
                yield f"{row} ran as a straggler in {moment.state}, and led to {moment.target}"
            stored = moment.transaction.before.instances.get(life.instance)
            if is_untried_and_late and step.has_late_step and not (stored and stored.pruned_at):
                yield f"{row} was discarded, though it has a when_late step"


def _could_still_run(life, moment, step):
    if moment.state in NO_MORE_STEPS or step.kind == START or not _is_for_this_run(life, moment, moment.row):
        return False
    left_for_good = {each.target for each in life.before(moment)} - {moment.state, *life.plan.revisit}
    return bool(set(step.states) - left_for_good)


def runs_share_neither_events_nor_context(history):
    """Each run of a step adds its number to the context. That keys differ is part of `nothing_tried_is_forgotten`."""
    for instance, lives in history.lives_of.items():
        if not lives[0].plan.again and any(life.moments[0].row.name != "restart" for life in lives[1:]):
            yield f"{instance} was started again"
        taken = [each.row for life in lives for each in life.moments if each.row.kind == EVENT and each.run]
        taken = [row for row in taken if history.versions[row.id][0][0].activity.verb != "restart"]
        for event, count in Counter((row.name, row.event_id or row.payload) for row in taken).items():
            if count > 1:
                yield f"{instance} ran {event} {count} times"
    for life in history.lives:
        context, events = [], Counter()
        for moment in life.moments:
            context = EDITED_RUNS if moment.row.kind == "edit" else context
            if not moment.run:
                continue
            if moment.run.saw != context:
                yield f"{moment.run.token} of {life} saw the context {moment.run.saw}, and not {context}"
            context = [*context, moment.run.number]
            if moment.verbs and moment.row.kind == EVENT:
                events[life.plan.step(moment.row.name)] += 1
        for step, count in events.items():
            if count > 1 and not life.plan.runs_per_event(step):
                yield f"{life} ran {step.name} {count} times in one run"


def every_aliased_event_arrives(history):
    """At the instance that holds its alias. That it keeps its time is part of the first invariant of all."""
    bindings = defaultdict(list)
    for life in history.lives:
        for moment in (each for each in life.moments if each.verbs and each.verbs.alias):
            bindings[moment.verbs.alias].append((moment.transaction.number, life))
    for value, bound in bindings.items():
        bound.sort(key=lambda each: each[0])
        for (_, earlier), (number, life) in pairwise(bound):
            was_open = all(earlier.state_after(each) not in OVER for each in (number - 1, number))
            if earlier is not life and was_open:
                yield f"{life} took the alias {value} from {earlier}, which was open"
    recipients = {}
    for transaction, before, row in history.changes:
        is_aliased = row and history.plan.goes_by_alias(row.name) and row.kind == EVENT and row.saga and row.payload
        if is_aliased and transaction.activity.verb != "restart":  # Its copies stay with their instance.
            bound = bindings[payload_of(row)["id"]]
            earlier = [life.instance for number, life in bound if number < transaction.number][-1:]
            holders = earlier + [life.instance for number, life in bound if number == transaction.number]
            if row.event_id and row.correlation_id:  # A redelivery follows the first.
                event = (row.name, payload_of(row)["id"], row.event_id)
                if event in recipients:
                    holders = [recipients[event]]
                recipients.setdefault(event, row.instance)
            if row.correlation_id and not (before and before.correlation_id) and row.instance not in holders:
                yield f"{row} went to an instance that does not hold its alias"
    if tables := history.tables_at("clear_up"):
        for row in tables.rows.values():
            bound = row.is_open and not row.correlation_id and bindings[payload_of(row)["id"]]
            number = history.world.marks["clear_up"]
            if (
                bound
                and bound[-1][0] < number
                and not history.was_pruned(bound[-1][1].instance, number, since=bound[-1][0])
            ):
                yield f"{row} still waits, though {bound[-1][1]} has its alias"


def children_of(history, parent):
    """For each child that the parent started: the moment, its id, whether it is required, and its life if it began."""
    for moment in parent.moments:
        for id, is_required in moment.verbs.children.items() if moment.verbs else ():
            lives = history.lives_of.get((parent.plan.child, id), ())
            yield (
                moment,
                id,
                is_required,
                next((life for life in lives if _was_started_by(history, life, moment)), None),
            )


def _was_started_by(history, life, moment):
    """Otherwise its id was taken: by an earlier start, or by an operator who had rolled it back."""
    starts = [each.row for each in life.moments if each.row.name == life.plan.start and each.row.reason != "conflict"]
    first = life.start.row if life.start else min(starts, key=lambda row: row.id, default=None)
    first = first and history.versions[first.id][0][1]  # An operator may have replaced its payload since.
    end = life.reached(NO_MORE_STEPS)
    was_free = end is None or end.transaction.number > moment.transaction.number
    return bool(first) and payload_of(first).get("token") == moment.run.token and was_free


def a_parent_gathers_its_children_once_all_have_finished(history):
    for parent in (each for each in history.lives if each.plan.child):
        children, gathered = list(children_of(history, parent)), 0
        for moment in (each for each in parent.moments if each.row.kind == GATHER and each.run):
            started = [each for each in children if parent.moments.index(each[0]) < parent.moments.index(moment)]
            states = [(id, req, life and life.state_after(moment.run.after - 1)) for _, id, req, life in started]
            expected = [(id, state) for id, _, state in states[gathered:] if state]
            if [(id, plain(state)) for id, state in moment.run.gathered] != expected:
                yield f"{moment.run.token} of {parent} was given {moment.run.gathered}, and not {expected}"
            for id, is_required, state in states:
                if state and (state not in OVER or (is_required and state in ROLLED_BACK)):
                    yield f"{moment.run.token} of {parent} gathered while its child {id} was {state}"
            gathered = len(started)
        if history.is_complete:
            yield from _unanswered(history, parent, children)


def _unanswered(history, parent, children):
    lives = [life for *_, life in children if life]
    for _, id, is_required, life in children:
        if life and is_required and life.state in ROLLED_BACK and parent.state not in (*ROLLED_BACK, "compensating"):
            rows = (each.row for its in history.lives_of[parent.instance] for each in its.moments)
            if not (parent.state in OVER and any(row.attention == "child" for row in rows)):
                yield f"{parent} is {parent.state}, and nobody is told that its required child {id} rolled back"
    if parent.plan.steps_in(parent.state, GATHER) and all(life.state in OVER for life in lives):
        causes = [n for n, each in enumerate(parent.moments) if each.target or (each.verbs and each.verbs.children)]
        if not any(each.row.kind == GATHER for each in parent.moments[causes[-1] + 1 :]):
            yield f"{parent} never gathered its children"


def lag_does_not_time_a_parent_out(history):
    """Not while a child's event from before the deadline awaits a worker, nor once such events have ended them all.

    Nor before a child that started late has had as long for its answer as it would have had.
    """
    for parent in (each for each in history.lives if each.plan.child):
        for moment in parent.moments:
            stored = moment.transaction.before.instances.get(parent.instance)
            is_stored_timer = moment.row.kind == "timer" and moment.row.id in moment.transaction.before.rows
            if not (is_stored_timer and moment.target and parent.plan.steps_in(moment.state, GATHER)):
                continue
            earlier = parent.before(moment)
            gatherings = [number for number, each in enumerate(earlier) if each.row.kind == GATHER and each.run]
            ungathered = earlier[max(gatherings, default=0) :]
            children = [life for started, _, _, life in children_of(history, parent) if started in ungathered]
            for child in (each for each in children if each and history.lives_of[each.instance] == [each]):
                for event in _untouched_events(history, child, moment.transaction, stored.deadline):
                    yield f"{moment.row} fired while {event} waited for a worker"
                since_entry = earlier[earlier.index(_entry(earlier)) :]
                lost = _start_lag_of_waiting(history, child, moment.transaction, moment.row.recorded_at)
                if lost > SECOND and not any(each.verbs and each.verbs.deadline for each in since_entry):
                    limit = moment.row.recorded_at + parent.plan.timeouts[moment.state][0] * SECOND + lost
                    if moment.transaction.time < limit - ROUNDING:
                        yield f"{moment.row} fired before {child} had got back the time by which it started late"
            was_gathered = any(each.row.kind == GATHER for each in earlier[earlier.index(_entry(earlier)) + 1 :])
            ended = [
                child and _ended_by_events(history, child, moment.transaction, stored.deadline) for child in children
            ]
            if ended and all(ended) and not was_gathered:
                yield f"{moment.row} fired, though events from before it had ended all its children"


def _entry(moments):
    return [each for each in moments if each.target][-1]


def _start_lag_of_waiting(history, child, transaction, since):
    """How long its start waited for a worker, if it has had nothing else and waits for an event."""
    rows = [row for row in transaction.before.rows.values() if row.instance == child.instance and row.kind != "timer"]
    start, state = child.start, child.state_after(transaction.number - 1)
    is_waiting = start and len(rows) == 1 and state == start.target and child.plan.steps_in(state, EVENT)
    if not is_waiting or start.run.uses_service or start.row.recorded_at < since:
        return 0
    first_try = next(
        each for each in history.transactions if _holds(each.after.instances.get(child.instance), start.row)
    )
    return first_try.time - start.row.recorded_at


def _untouched_events(history, child, transaction, deadline):
    """Its due events, if nobody has done anything for the child since the deadline."""
    since = (each for each in history.transactions[: transaction.number] if each.time >= deadline)
    if child.state_after(transaction.number - 1) in OVER or any(
        new and new[:2] == child.instance for each in since for _, new in each.instances
    ):
        return []
    rows = (row for row in transaction.before.rows.values() if row.instance == child.instance and row.kind == EVENT)
    return [row for row in rows if row.due_at and row.due_at < deadline and row.recorded_at < deadline]


def _ended_by_events(history, child, transaction, deadline):
    """Whether its events, and all the time that its steps took after them, add up to an end before the deadline."""
    end = child.reached(OVER)
    if end is None or end.transaction.number >= transaction.number:
        return False
    moments, took = [*child.before(end), end], 0
    for moment in moments:
        if moment.row.kind not in (EVENT, ENTRY) or not moment.verbs or moment.run.uses_service:
            return False
        chosen = next(
            each for each in history.transactions if _holds(each.after.instances.get(child.instance), moment.row)
        )
        took += moment.transaction.time - chosen.time + SECOND // 10  # A shorter wait for a worker is no lag.
    return max(each.row.recorded_at for each in moments if each.row.kind == EVENT) + took < deadline


def a_rolled_back_parent_leaves_no_childs_debt(history):
    """That a child which rolled back has paid its own is part of `a_rollback_undoes_everything_in_reverse`."""
    for parent in (each for each in history.lives if each.plan.child):
        for started, id, _, child in children_of(history, parent):
            if child is None or not (child.start or parent.reached(NO_MORE_STEPS)):
                continue
            if (end := parent.reached(ROLLED_BACK)) and child.state_after(end.transaction.number) not in ROLLED_BACK:
                was_replaced = child is not history.lives_of[child.instance][-1]
                if not (was_replaced and any(each.row.attention == "child" for each in parent.moments)):
                    yield f"{parent} rolled back, and left its child {id} in {child.state}"
            elif child is history.lives_of[child.instance][-1]:
                yield from _undone_out_of_order(history, parent, started, child)
            last = parent.reached(OVER)
            number = last.transaction.number if last else len(history.transactions)
            is_still_its_child = child is history.lives_of[child.instance][-1]  # A new run is nobody's.
            if is_still_its_child and history.was_pruned(child.instance, number, since=started.transaction.number):
                yield f"the child {id} was pruned before {parent} had finished"


def _undone_out_of_order(history, parent, started, child):
    """A compensation that was first owed after the child's start runs before the child is asked, and others after."""
    until_then = parent.moments[: parent.moments.index(started) + 1]
    owed_earlier = {each.run.owes for each in until_then if each.verbs} | {"tidy"}
    asked = next((each for each in child.moments if each.row.kind == "notice" and each.target), None)
    for moment in (each for each in parent.moments if each.row.kind == "compensation" and each.run):
        if moment.run.name in owed_earlier:
            if child.state_after(history.runs_of[moment.row.id][0].after - 1) not in ROLLED_BACK:
                yield f"{moment.row} ran before the child {child} had been undone"
        elif asked and asked.row.name == "parent_rolling_back" and asked.transaction.number < moment.transaction.number:
            yield f"the child {child} was undone before {moment.row}"


WORKFLOW_INVARIANTS = (
    a_step_leads_where_it_should,
    a_step_that_may_not_suspend_rolls_back,
    an_entry_step_runs_first_and_once_for_each_entry,
    an_entry_steps_cause_is_in_its_own_instance,
    a_scheduled_event_runs_once_or_is_dropped_by_rule,
    a_deadline_moves_only_when_told,
    a_straggler_runs_once_and_after_any_rollback,
    runs_share_neither_events_nor_context,
    every_aliased_event_arrives,
    a_parent_gathers_its_children_once_all_have_finished,
    lag_does_not_time_a_parent_out,
    a_rolled_back_parent_leaves_no_childs_debt,
)
