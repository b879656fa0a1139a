"""Ways to break the engine on purpose. Each edits the source of one function, for the length of a `with` block."""

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple

from tests.simulation.world import World


class Breakage(NamedTuple):
    function: str
    old: str
    new: str
    invariant: str
    """The one that must notice."""
    seed: int
    """One that caught it. Odd seeds draw workflows, and even ones all else."""
    needs: tuple = ()
    """The features without which a seed cannot catch it."""

    def seeds(self):
        """Any change to the engine's transactions reshuffles a seed's luck, so those after the known one may help."""
        promising = (seed for seed in count(self.seed, 2) if World(seed).features.issuperset(self.needs))
        return islice(promising, 300)

    @contextmanager
    def applied(self):
        function = pkgutil.resolve_name(f"sagaops_engine.{self.function}")
        source, compiled = textwrap.dedent(inspect.getsource(function)), {}
        assert source.count(self.old) == 1, f"{self.function} has changed, and this breakage must follow it"
        # Inside a class, so that a method which calls `super()` gets the cell that it needs.
        in_class = "class Broken:\n" + textwrap.indent(source.replace(self.old, self.new), "    ")
        exec(in_class, function.__globals__, compiled)
        sound, function.__code__ = function.__code__, vars(compiled["Broken"])[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = sound


BREAKAGES = {
    "a publisher keeps the routes that it first read": Breakage(
        "store.publishing:publish",
        "rows, now, routes)",
        "rows, now, None)",
        "every_event_reaches_every_known_consumer",
        seed=56,
        needs=("deploying",),
    ),
    "an event loses its time when a worker finds its id": Breakage(
        "decisions.routing:addressed_row",
        "unaddressed.recorded_at",
        "unaddressed.recorded_at + 1",
        "every_event_reaches_every_known_consumer",
        seed=0,
    ),
    "old code discards an event that new code can run": Breakage(
        "decisions.deploys:fit_among_versions",
        "fit is Fit.EARLY or fit is Fit.LATE or fit is Fit.STRAGGLER",
        "False",
        "every_event_is_accounted_for",
        seed=38,
        needs=("deploying",),
    ),
    "an instance that sets out keeps its old index entries": Breakage(
        "store.saving:_save_instances",
        "was_moving and instance.is_moving",
        "instance.id and instance.is_moving",
        "only_a_moving_instance_is_out_of_the_indexes",
        seed=0,
    ),
    "a commit skips the lease check": Breakage(
        "runtime.committing:write_results",
        "lease_token != result.job.lease_token",
        "False",
        "only_the_live_lease_writes",
        seed=6,
        needs=("freezing",),
    ),
    "a worker that is alive loses its leases": Breakage(
        "runtime.leases:LeaseMonitor.look",
        "moment - since < grace_seconds(seconds)",
        "False",
        "only_the_live_lease_writes",
        seed=6,
    ),
    "a rollback undoes the oldest step first": Breakage(
        "decisions.rollback:planned_compensations",
        "reversed(",
        "list(",
        "a_rollback_undoes_everything_in_reverse",
        seed=6,
    ),
    "a rollback undoes in the order of arrival": Breakage(
        "decisions.steps:_remember",
        "progress.owed.append(debt)",
        "arrivals = globals().setdefault('ARRIVALS', {}); "
        "arrivals[row.saga, row.correlation_id, debt.key] = row.id; "
        "progress.owed.append(debt); "
        "progress.owed.sort(key=lambda owed: arrivals[row.saga, row.correlation_id, owed.key])",
        "a_rollback_undoes_everything_in_reverse",
        seed=8,
    ),
    "a rollback passes a tried step without a mark": Breakage(
        "decisions.rollback:_close_forward_rows",
        "Attention.UNCOMMITTED",
        "Attention.LATE",
        "nothing_tried_is_forgotten",
        seed=34,
    ),
    "an expired timer overtakes every event": Breakage(
        "decisions.choosing:_next_event",
        "beat_deadline(row, expired, env.pauses)",
        "False",
        "an_event_in_time_beats_its_timer",
        seed=20,
    ),
    "a commit drops its staged events": Breakage(
        "decisions.instances:Instance.commit",
        "tuple(done.publications)",
        "tuple(done.publications[:1])",
        "staged_events_appear_exactly_once",
        seed=0,
    ),
    "a once command starts without a mark on disk": Breakage(
        "decisions.failures:needs_start_mark",
        "runs_once or ",
        "",
        "commands_keep_to_their_effect",
        seed=12,
    ),
    "a local command commits without its lease": Breakage(
        "runtime.committing:write_results",
        "raise LeaseLost",
        "pass",
        "commands_keep_to_their_effect",
        seed=94,
        needs=("freezing",),
    ),
    "a late thread's verbs seem to work": Breakage(
        "runtime.calling.attempts:RunningAttempt.require_running",
        "if self.interruption:",
        "if False:",
        "a_late_thread_is_told_so",
        seed=6,
        needs=("hanging",),
    ),
    "a late thread's result is used": Breakage(
        "runtime.executor:JobExecutor._outcome_of",
        "raise Abandoned",
        "return call.attempt.end(error)",
        "only_the_live_lease_writes",
        seed=6,
        needs=("hanging",),
    ),
    "pruning forgets that a saga has run": Breakage(
        "store.retention:_remove",
        "instance.kind in WORKFLOW_KINDS",
        "False",
        "a_replay_changes_no_saga",
        seed=4,
    ),
    "an early event is thrown away": Breakage(
        "decisions.parking:discard_if_useless",
        "fit is not Fit.LATE",
        "fit not in (Fit.LATE, Fit.EARLY)",
        "every_event_is_accounted_for",
        seed=0,
    ),
    "is:stalled also finds an event that is only early": Breakage(
        "store.operating.instance_search:_being",
        "unindexed(stalls_at) <= snapshot.now",
        "stalls_at.is_not(None)",
        "each_filter_agrees_with_its_attribute",
        seed=12,
    ),
    "resume leaves the row failed": Breakage(
        "decisions.interventions:_offer_again",
        "Status.PENDING",
        "row.status",
        "why_frees_every_stuck_instance",
        seed=6,
        needs=("raising",),
    ),
    "a debt that was left off the list is forgotten": Breakage(
        "decisions.rollback:begin_rollback",
        "if progress.omitted_debts:",
        "if False:",
        "a_rollback_undoes_everything_in_reverse",
        seed=62,
        needs=("low thresholds", "legs", "giving_up"),
    ),
    "a shelf is forgotten after its first page": Breakage(
        "decisions.shelves:restock",
        "shelves[name] = rows[-1].id",
        "del shelves[name]",
        "every_event_is_accounted_for",
        seed=17,
        needs=("low thresholds",),
    ),
    "the newest event runs first": Breakage(
        "decisions.instances:Instance.attach",
        "self.waiting.append(row)",
        "self.waiting.insert(0, row)",
        "events_of_one_name_run_in_order",
        seed=1,
    ),
    "a join is left by its first step": Breakage(
        "decisions.steps:_target",
        "if step.join and",
        "if False and",
        "a_step_leads_where_it_should",
        seed=11,
    ),
    "a join remembers an earlier visit": Breakage(
        "decisions.instances:Instance.move",
        "self.progress.stayed = ()",
        "pass",
        "a_step_leads_where_it_should",
        seed=4937,
        needs=("join in a loop", "jumping"),
    ),
    "stay is ignored": Breakage(
        "decisions.steps:_target",
        "done.plans.stays",
        "False",
        "a_step_leads_where_it_should",
        seed=17,
    ),
    "then=FAIL suspends": Breakage(
        "decisions.failures:rolls_back_in_the_end",
        "position is not None and",
        "False and",
        "a_step_that_may_not_suspend_rolls_back",
        seed=25,
        needs=("raising",),
    ),
    "an entry step runs only on the first visit": Breakage(
        "decisions.moves:enter",
        "if step := outline.step_at.get((state, ENTRY)):",
        "if (step := outline.step_at.get((state, ENTRY))) and not progress.reentries:",
        "an_entry_step_runs_first_and_once_for_each_entry",
        seed=211,
        needs=("entry in a loop", "jumping"),
    ),
    "an entry step takes the cause of its cause": Breakage(
        "decisions.moves:enter",
        "entry.caused_by(cause)",
        "entry.caused_by(Row('', '', '', '', '', cause_id=cause.cause_id))",
        "an_entry_steps_cause_is_in_its_own_instance",
        seed=5,
        needs=("children",),
    ),
    "scheduling again does not replace": Breakage(
        "decisions.timers:schedule_event",
        "earlier.name == name",
        "False",
        "a_scheduled_event_runs_once_or_is_dropped_by_rule",
        seed=3,
        needs=("reminder",),
    ),
    "a scheduled event does not wait for its state": Breakage(
        "decisions.parking:_rest_timed_row",
        "if fit is Fit.LATE:",
        "if fit is not Fit.NOW:",
        "a_scheduled_event_runs_once_or_is_dropped_by_rule",
        seed=19,
        needs=("reminder",),
    ),
    "a once-only step that an outside event has run can be scheduled": Breakage(
        "decisions.steps:_carry_out",
        "name in instance.progress.heard",
        "False",
        "a_scheduled_event_runs_once_or_is_dropped_by_rule",
        seed=441,
        needs=("reminder",),
    ),
    "an outside event leaves the scheduled one of its name": Breakage(
        "decisions.steps:_use_up_turn",
        "instance.scheduled",
        "False",
        "a_scheduled_event_runs_once_or_is_dropped_by_rule",
        seed=33,
        needs=("reminder",),
    ),
    "set_deadline is ignored": Breakage(
        "decisions.steps:commit_step",
        "if plans.deadline is not None:",
        "if False:",
        "a_deadline_moves_only_when_told",
        seed=11,
    ),
    "a straggler is discarded in a rollback": Breakage(
        "decisions.kinds.sagas:_late",
        "has_step and",
        "has_step and not instance.is_rolling_back and",
        "a_straggler_runs_once_and_after_any_rollback",
        seed=3,
    ),
    "a new run keeps the old context": Breakage(
        "runtime.calling.step_attempts:StepAttempt.start",
        "job.instance.finished_at is not None and",
        "False and",
        "runs_share_neither_events_nor_context",
        seed=15,
        needs=("new runs",),
    ),
    "a context that does not fit its type is mended and stored": Breakage(
        "runtime.calling.step_attempts:StepAttempt._stored_context",
        "commits_start = ",
        "self._saga.context.runs = [n for n in self._saga.context.runs if n != 'no number']; commits_start = ",
        "only_the_live_lease_writes",
        seed=229,
        needs=("typed", "raising"),
    ),
    "binding an alias delivers nothing": Breakage(
        "store.aliases:bind",
        "replace_unaddressed(database, connection, addressed, now)",
        "pass",
        "every_aliased_event_arrives",
        seed=5,
        needs=("alias",),
    ),
    "an open instance loses its alias": Breakage(
        "decisions.steps:_bad_plans",
        "holder.is_open and",
        "False and",
        "every_aliased_event_arrives",
        seed=187,
        needs=("alias",),
    ),
    "a parent gathers before its children have finished": Breakage(
        "decisions.timers:plan_gathering",
        "and not progress.open_children",
        "and not progress.gathered",
        "a_parent_gathers_its_children_once_all_have_finished",
        seed=27,
        needs=("children",),
    ),
    "a parent ignores a required child's rollback": Breakage(
        "decisions.notices:_is_bad_news",
        "and notice.detail.parent.required",
        "and False",
        "a_parent_gathers_its_children_once_all_have_finished",
        seed=25,
        needs=("children",),
    ),
    "a parent's timer does not wait for children that lag": Breakage(
        "store.descendants:are_behind",
        "    started, running =",
        "    return False\n    started, running =",
        "lag_does_not_time_a_parent_out",
        seed=99,
        needs=("children",),
    ),
    "a child's report counts from when a worker got to it": Breakage(
        "decisions.notices:_count_report",
        "sent_at(notice)",
        "notice.recorded_at",
        "lag_does_not_time_a_parent_out",
        seed=2173,
        needs=("children",),
    ),
    "a child that starts late gets no more time for its answer": Breakage(
        "decisions.late_requests:note_request",
        "if child.run_first or",
        "if True or",
        "lag_does_not_time_a_parent_out",
        seed=2141,
        needs=("children",),
    ),
    "a finished child is not undone": Breakage(
        "decisions.notices:_undo_for_parent",
        "instance.state in (COMPENSATED, CANCELLED)",
        "instance.finished_at is not None",
        "a_rolled_back_parent_leaves_no_childs_debt",
        seed=5,
        needs=("children",),
    ),
    "a parent waits for only one child's undoing": Breakage(
        "decisions.notices:undo_children",
        "len(positions)",
        "1",
        "a_rolled_back_parent_leaves_no_childs_debt",
        seed=211,
        needs=("children",),
    ),
    "a finished child forgets its debts": Breakage(
        "decisions.rollback:finish",
        "instance.progress.parent is None",
        "True",
        "a_rollback_undoes_everything_in_reverse",
        seed=5,
        needs=("children",),
    ),
    "a child is pruned before its parent has finished": Breakage(
        "store.retention:_prune_instances",
        "old = select(*order).where(cutoffs.are_old,",
        "_under_an_open_ancestor = lambda *_: (); old = select(*order).where(instances.c.finished_at <= now,",
        "a_rolled_back_parent_leaves_no_childs_debt",
        seed=29,
        needs=("children",),
    ),
    "a service takes more calls than its concurrency": Breakage(
        "decisions.services.limits:_free_places",
        "service.concurrency or state.window",
        "state.window",
        "a_services_limits_hold",
        seed=37,
        needs=("service",),
    ),
    "a service takes calls faster than its rate": Breakage(
        "decisions.services.limits:note_admitted",
        "if service.per_second:",
        "if False:",
        "a_services_limits_hold",
        seed=27,
        needs=("service",),
    ),
    "a RetryAfter holds up only its own row": Breakage(
        "decisions.services.state:_take_report",
        "max(state.wait_until, report.wait_until)",
        "0",
        "a_services_limits_hold",
        seed=19,
        needs=("service", "postponing"),
    ),
    "an outage keeps the tries that it took": Breakage(
        "decisions.services.rows:excuse",
        "max(0, row.attempts - sum(suspect.tries.values()))",
        "row.attempts",
        "waiting_costs_no_attempt",
        seed=159,
        needs=("service",),
    ),
    "a timer fires while a step waits for its service": Breakage(
        "decisions.choosing:_next_row",
        "    if instance.run_first:",
        "    if instance.timer and instance.run_first and instance.run_first[0].service and all_seen:"
        "\n        if instance.timer.detail.deadline < env.now: return instance.timer"
        "\n    if instance.run_first:",
        "timers_are_held_while_work_waits_for_a_service",
        seed=169,
        needs=("service",),
    ),
    "a paused service is still called": Breakage(
        "runtime.admission:_is_paused",
        "return env",
        "return False and env",
        "a_services_limits_hold",
        seed=61,
        needs=("service", "meddling"),
    ),
    "a parent times out while its child waits for a service": Breakage(
        "decisions.lost_time:make_up_for_children",
        "if detail.is_fixed or",
        "if True or",
        "a_parent_does_not_time_out_while_its_child_waits_for_a_service",
        seed=1835,
        needs=("service", "children"),
    ),
    "a redelivery goes to its alias's next holder": Breakage(
        "store.aliases:remember_recipients",
        "if deliveries:",
        "if False:",
        "every_aliased_event_arrives",
        seed=67,
        needs=("alias", "new runs"),
    ),
    "a mute takes its rows out of their group": Breakage(
        "operating.actions.handover:MuteGroup.apply",
        "handover.mute(snapshot, group, snapshot.now + self._length)",
        "snapshot.connection.exec_driver_sql('UPDATE sagaops_ledger SET failure = NULL')",
        "a_mute_or_a_note_changes_no_work",
        seed=10,
        needs=("meddling", "raising"),
    ),
    "extend adds too much": Breakage(
        "operating.actions.extend:Extend.intervene",
        "max(old, now) +",
        "max(old, now) + 1000 +",
        "a_deadline_moves_only_when_told",
        seed=33,
        needs=("meddling",),
    ),
    "an edit is recorded and not made": Breakage(
        "decisions.interventions:edit_context",
        "instance.set_context(context.text, context.types)",
        "pass",
        "runs_share_neither_events_nor_context",
        seed=11,
        needs=("meddling",),
    ),
    "a restart replays every event": Breakage(
        "operating.actions.restart:Restart.intervene",
        "if name in self.replay for row",
        "for row",
        "a_restart_repeats_only_what_it_was_asked_to",
        seed=1,
        needs=("meddling",),
    ),
    "a row is withdrawn from under its worker": Breakage(
        "operating.actions.withdraw:Withdraw.intervene",
        "row.key == instance.running_key or ",
        "",
        "a_withdrawal_takes_back_only_what_has_not_begun",
        seed=139,
        needs=("meddling",),
    ),
    "an erasure leaves nothing to refuse events by": Breakage(
        "store.erasures:add",
        "sorted(set(digests))",
        "()",
        "an_erased_instance_never_comes_back",
        seed=1,
    ),
}
