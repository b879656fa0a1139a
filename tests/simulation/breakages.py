"""Ways to break the engine on purpose. Each edits the source of one function, for the length of a `with` block."""

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from typing import NamedTuple


class Breakage(NamedTuple):
    function: str
    old: str
    new: str
    invariant: str
    """The one that must notice."""
    seed: int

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
        "rows, now, routes.stamp)",
        "rows, now, None)",
        "every_event_reaches_every_known_consumer",
        seed=0,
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
        seed=0,
    ),
    "a commit skips the lease check": Breakage(
        "runtime.session:WorkerSession._write",
        "lease_token != result.job.lease_token",
        "False",
        "only_the_live_lease_writes",
        seed=1,
    ),
    "a worker that is alive loses its leases": Breakage(
        "runtime.leases:LeaseMonitor.look",
        "moment - since < grace_seconds(seconds)",
        "False",
        "only_the_live_lease_writes",
        seed=9,
    ),
    "a rollback undoes the oldest step first": Breakage(
        "decisions.rollback:planned_compensations",
        "reversed(",
        "list(",
        "a_rollback_undoes_everything_in_reverse",
        seed=1,
    ),
    "a rollback undoes in the order of arrival": Breakage(
        "decisions.steps:_remember",
        "progress.owed.append(debt)",
        "arrivals = globals().setdefault('ARRIVALS', {}); "
        "arrivals[row.saga, row.correlation_id, debt.key] = row.id; "
        "progress.owed.append(debt); "
        "progress.owed.sort(key=lambda owed: arrivals[row.saga, row.correlation_id, owed.key])",
        "a_rollback_undoes_everything_in_reverse",
        seed=39,
    ),
    "a rollback passes a tried step without a mark": Breakage(
        "decisions.rollback:_close_forward_rows",
        "Attention.UNCOMMITTED",
        "Attention.LATE",
        "nothing_tried_is_forgotten",
        seed=0,
    ),
    "an expired timer overtakes every event": Breakage(
        "decisions.choosing:_next_event",
        "beat_deadline(row, expired, env.pauses)",
        "False",
        "an_event_in_time_beats_its_timer",
        seed=5,
    ),
    "a commit drops its staged events": Breakage(
        "decisions.instances:Instance.commit",
        "done.publications",
        "done.publications[:1]",
        "staged_events_appear_exactly_once",
        seed=0,
    ),
    "a once command starts without a mark on disk": Breakage(
        "decisions.failures:needs_start_mark",
        "runs_once or ",
        "",
        "commands_keep_to_their_effect",
        seed=4,
    ),
    "a local command commits without its lease": Breakage(
        "runtime.session:WorkerSession._write",
        "raise LeaseLost",
        "pass",
        "commands_keep_to_their_effect",
        seed=29,
    ),
    "a late thread's verbs seem to work": Breakage(
        "runtime.attempts:RunningAttempt.require_running",
        "if self.interruption:",
        "if False:",
        "a_late_thread_is_told_so",
        seed=0,
    ),
    "a late thread's result is used": Breakage(
        "runtime.executor:JobExecutor._outcome_of",
        "raise Abandoned",
        "return call.attempt.end(error)",
        "only_the_live_lease_writes",
        seed=0,
    ),
    "pruning forgets that a saga has run": Breakage(
        "store.retention:_remove",
        "instance.kind in WORKFLOW_KINDS",
        "False",
        "a_replay_changes_no_saga",
        seed=0,
    ),
    "an early event is thrown away": Breakage(
        "decisions.parking:_discard_if_useless",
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
        seed=0,
    ),
    "resume leaves the row failed": Breakage(
        "decisions.interventions:_offer_again",
        "Status.PENDING",
        "row.status",
        "why_frees_every_stuck_instance",
        seed=0,
    ),
}
