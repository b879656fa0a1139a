"""The action `skip`."""

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.aliases import awaited_alias
from sagaops_engine.decisions.children import starts_a_child
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.operating.actions.base import Forecast, NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import RowAction
from sagaops_engine.operating.shared.row_text import name_in_words
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.store.operating import aliases, reading
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import Micros


class Skip(RowAction):
    is_final, asks_first = True, True
    outcome_rule = OutcomeRule(needs_worker="for_compensation", if_discarded=None)
    no_row = "It has no failed or stalled row."
    needed_reason = "how it was done by hand"
    why_reason_is_needed = "Skipping a compensation records that it was done by hand"

    def without_instance(self, snapshot: Snapshot, target: Target, for_real: bool) -> Verdict:
        """Sets aside an event that waits for its alias."""
        row = reading.bare_row(snapshot, target.row_id)
        if row is None or (row.detail.alias is None and not row.correlation_id):
            return super().without_instance(snapshot, target, for_real)
        row.detail.note = self.stored_reason
        is_waiting = awaited_alias(row) and row.settled_at is None
        if not is_waiting or (for_real and not aliases.skip_unclaimed(snapshot, row)):
            return Verdict(target, "It no longer waits for its alias.")
        return Verdict(target, None, "unclaimed", row, f"{row.name} is set aside, and no instance will get it.")

    def default_row(self, instance: Instance) -> Row | None:
        if (head := super().default_row(instance)) and (head.failure or head.passed_over_by or head.detail.awaited):
            return head
        if head and head.kind == Kind.COMPENSATION and head.service:
            raise NotApplicable(f"{head.name} waits for its service. If it has been done by hand, name the row.")
        candidates = [row for row in instance.open_rows if row.stalls_at is not None or row.passed_over_by]
        if len(candidates) > 1:
            raise NotApplicable("It has more than one row that could be skipped. Name the row.")
        return candidates[0] if candidates else None

    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None:
        if row.key == instance.running_key:
            return f"{row.name} is running."
        if row.detail.awaited:
            return "It waits for its children to be undone. Act on the child that holds it up."
        if starts_a_child(row):
            return f"{row.name} starts a child, and its parent would wait for ever. Resume it, or cancel the child."
        if row.kind == Kind.COMPENSATION and row.service:  # Done by hand in an outage, it must not run again after it.
            return None
        is_stuck = row.status == Status.FAILED or row.stalls_at is not None or row.passed_over_by
        return None if is_stuck and row.kind != Kind.REQUEST else f"{name_in_words(row)} is neither failed nor stalled."

    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast:
        if row.kind == Kind.COMPENSATION:
            return Forecast(f"{row.name} is recorded as done by hand, and the rollback goes on.")
        if row.kind == Kind.NOTICE:
            return Forecast("It goes on without that child.")
        warnings, move = [], ""
        if row.kind in (Kind.ENTRY, Kind.CHILDREN):
            state = snapshot.current_name(row.saga, instance.state or "")
            step = snapshot.outline(row.saga).step_at.get((state, row.trigger))
            if step and step.target:
                move = f" The instance moves on to {step.target}."
                if step.verbs.jumps or step.verbs.may_jump_anywhere or step.verbs.fails:
                    warnings.append(f"{row.name} might have decided against {step.target}.")
            else:
                warnings.append(f"It stays in {state}. Only an event, its deadline or a rollback can move it on.")
        if row.kind == Kind.SCHEDULED:
            warnings.append(
                f"If {row.name} would have scheduled the next one, none will come. To have that, resume it."
            )
        if row.detail.tries and row.kind != Kind.TIMER:
            warnings.append(f"{row.name} was tried and never committed. No rollback will undo what it may have done.")
        if row.kind == Kind.EVENT and row.key == row.name and instance.kind != DefinitionKind.POLICY:
            warnings.append(f"If {row.name} is published again for this id, it counts as a duplicate and does not run.")
        if instance.deadline is not None and instance.deadline <= snapshot.now and row in instance.run_first:
            warnings.append("Its deadline has passed, so its timeout fires next.")
        return Forecast(f"{row.name} is set aside and never runs.{move}", tuple(warnings))

    def apply(self, instance: Instance, row: Row, now: Micros) -> None:
        interventions.skip(instance, row, now, self.stored_reason)

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        verdict = super().intervene(snapshot, target, instance)
        verdict.queued &= any(row.due_at is not None and row.stalls_at is None for row in instance.open_rows)
        verdict.needs_reason = verdict.row is not None and verdict.row.kind == Kind.COMPENSATION
        return verdict
