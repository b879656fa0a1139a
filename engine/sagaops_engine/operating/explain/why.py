"""Says in plain sentences what an instance waits for, what blocks it, and what to do next."""

from functools import cached_property

from sagaops_engine.decisions.attention import ATTENTION_REASONS
from sagaops_engine.decisions.deploys import as_renamed
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds import fit_of
from sagaops_engine.decisions.lag import is_put_off
from sagaops_engine.decisions.missing import Part
from sagaops_engine.decisions.restarts import RESTART
from sagaops_engine.decisions.rows import REFUSED_LEG, Discard, Kind, Row, Status
from sagaops_engine.decisions.services.rows import awaited_service
from sagaops_engine.decisions.timing import Fit
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.explain.advice import Explanation, NextStep, action_step
from sagaops_engine.operating.explain.awaited import (
    BEHIND,
    tell_of_missing_start,
    tell_of_schedule,
    tell_what_it_awaits,
)
from sagaops_engine.operating.explain.conflicting import offer_conflicting_payloads
from sagaops_engine.operating.explain.draft import MOST_ROWS, Draft
from sagaops_engine.operating.explain.families import count_children
from sagaops_engine.operating.explain.relatives import tell_of_children, tell_of_parent, tell_of_taken_id
from sagaops_engine.operating.explain.rollbacks import Undo, latest_undos, rollback_of
from sagaops_engine.operating.shared.blockers import awaited_by, awaited_states, obstacle, stranded_because
from sagaops_engine.operating.shared.command_lines import about, command_line
from sagaops_engine.operating.shared.lookup import NearMiss, near_misses
from sagaops_engine.operating.shared.row_text import last_error, name_in_words, notice_text
from sagaops_engine.operating.shared.services import service_status
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed, span
from sagaops_engine.store.operating.policy_effects import depth_refusals
from sagaops_engine.values import documents
from sagaops_engine.values.text import counted
from sagaops_engine.values.times import Micros, to_datetime

_PROGRESS = {"done": "done", "skipped": "done by hand", "in_doubt": "in doubt", "owed": "still owed"}


def _progress(steps: list[Undo]) -> str:
    return ", ".join(f"{step.name} ({_PROGRESS.get(step.status, step.status)})" for step in steps)


class Explainer(Draft):
    """Writes the explanation of one instance, a topic at a time."""

    def explain(self, condition: str) -> Explanation:
        instance = self.instance
        if instance.finished_at is not None:
            self._finished(instance.finished_at)
        else:
            self._position()
            self._stranded()
            self._workers()
            self._deadline()
            tell_of_schedule(self)
            self._other_events()
        children = count_children(self.snapshot, instance)
        tell_of_children(self, children)
        tell_of_parent(self)
        self._refusal()
        self._depth_refusals()
        self._rollback()
        self._marks()
        near = self._near_misses()
        self._offer_rollback()
        steps = list({step.command: step for step in self.steps}.values())
        return Explanation(instance.saga, instance.correlation_id, condition, self.sentences, steps, near, children)

    def _finished(self, at: Micros) -> None:
        if self.head:
            self._position()
        if self.instance.state in (COMPENSATED, CANCELLED):
            self.say(f"It was rolled back, and finished as {self.state} at {self.at(at)}.")
        else:
            self.say(f"It finished as {self.state} at {self.at(at)}.")
        if (request := self.instance.request) and request.name == RESTART:
            self.say("A request to restart it is queued.")
            self._workers()
            return
        fates: dict[str, list[str]] = {}
        for row in self.instance.open_rows:
            fates.setdefault(self._fate_after_end(row), []).append(name_in_words(row))
        for fate, names in fates.items():
            self.say(f"{listed(dict.fromkeys(names))} came {fate}.")
        if self.head or any(row.kind == Kind.NOTICE or self._fit(row) is not Fit.LATE for row in self.due):
            self._workers()

    def _fit(self, row: Row) -> Fit:
        """Whether a straggler's step or a new run takes an event. Other definitions need not know its state at all."""
        has_use = row.kind == Kind.EVENT and (self.outline.late_steps or self.outline.again)
        return fit_of(self._as_renamed, self.outline, row) if has_use else Fit.LATE

    @cached_property
    def _as_renamed(self) -> Instance:
        return as_renamed(self.instance, self.outline)

    def _fate_after_end(self, row: Row) -> str:
        if row.kind == Kind.NOTICE:
            return "after that, and waits for a worker"
        fates = {
            Fit.STRAGGLER: "late, and goes to its when_late step",
            Fit.NOW: "after that, and opens a new run once its step commits",
            Fit.EARLY: "after that, and waits for the next run",
        }
        return fates.get(self._fit(row), "after that, and a worker will discard it as late")

    def _position(self) -> None:
        instance, head = self.instance, self.head
        running = instance.running_row
        if running:
            self._running(running)
        elif head and head.status == Status.IN_DOUBT:
            self._in_doubt(head)
        elif instance.request and not instance.must_finish:
            return self.say(f"A request to {instance.request.name} it is queued, and goes before all its other work.")
        elif head and head.status == Status.FAILED:
            self._failed(head)
        elif head and (service := awaited_service(head)):
            self._waiting_for_service(head, service)
        elif head and head.detail.out_of_tries and head not in self.due:
            self.say(f"It is {self.where}, and the last attempt of {head.name} raised {last_error(head)}")
            self.say("It gets its attempts back if other calls show that its service is down.")
        elif head and head.failure and head not in self.due:
            self._retrying(head)
        elif head and head.detail.has_turn and head.due_at and head not in self.due:
            self.say(f"It is {self.where}, and {head.name} raised RetryAfter. It runs again at {self.at(head.due_at)}.")
        elif head and head.detail.awaited:
            self.say(f"It is rolling back, and waits for {awaited_by(self.snapshot, head, self.state)}.")
        elif self.due:
            first = self.due[0]
            name = f"its entry step {first.name}" if first.kind == Kind.ENTRY else name_in_words(first)
            where = "rolling back" if instance.is_rolling_back else self.where
            self.say(f"It is {where}, and {name} has been due since {self.at(first.due_at)}.")
            if instance.state is None and all(row.name != self.outline.start_event for row in instance.open_rows):
                tell_of_missing_start(self)
        elif instance.state is None:
            tell_of_missing_start(self)
        else:
            tell_what_it_awaits(self)
        if instance.request and not instance.must_finish:
            self.say(f"A request to {instance.request.name} it waits for that.")
        return None

    def _running(self, row: Row) -> None:
        holder = next((worker for worker in self.snapshot.workers if worker.id == self.instance.worker), None)
        if holder and holder.is_live:
            self.say(f"It is {self.where}, and the worker {holder.id} is running {row.name}.")
            if listed_try := next((each for each in holder.running if each.row_id == row.id), None):
                self.say(f"This attempt has run for {span(max(0, self.snapshot.now - listed_try.started_at))}.")
            return
        self.say(f"It is {self.where}. The worker {self.instance.worker} was running {row.name}, and has gone silent.")
        self.say("Another worker takes it over when the lease runs out.")

    def _in_doubt(self, row: Row) -> None:
        self.say(f"It is suspended {self.where}: nobody knows whether {row.name} happened ({last_error(row)}).")
        self.say(f"That command runs only once. Look for it in the other system, by the key {row.idempotency_key}.")
        emits = self.snapshot.outline(row.name).emits
        advice = f" Add --emit 'EVENT={{…}}' for what it would have emitted: {listed(emits, 'or')}." if emits else ""
        self.offer(f"If it happened, say so.{advice}", "resolve", row, answer="happened")
        self.offer("If it did not, count it as refused.", "resolve", row, answer="not_happened")
        self.offer("If it did not and should, run it again.", "resolve", row, answer="run_again")

    def _failed(self, row: Row) -> None:
        if row.kind == Kind.NOTICE:
            return tell_of_taken_id(self, row)
        after = f" after {counted(row.attempts, 'attempt')}" if row.attempts else ""
        self.say(f"It is suspended {self.where}: {row.name} failed{after} with {last_error(row)}")
        self.say(f"The last attempt was at {self.at(row.detail.tries[-1].at)}. Its failure group is {row.failure}.")
        offer_conflicting_payloads(self, row)
        if not row.detail.unroutable and row.kind != Kind.TIMER:  # These two carry their fault, so no deploy fixes it.
            self.offer(f"Once the cause is fixed, run {row.name} again.", "resume")
        if row.kind == Kind.COMPENSATION:
            self.offer(f"If {row.name} has been done by hand, record that and go on.", "skip", row)
        else:
            self.offer(f"If {row.name} should never run, set it aside.", "skip", row)
        return None

    def _waiting_for_service(self, row: Row, name: str) -> None:
        service, since = service_status(self.snapshot, name), self.at(row.detail.waiting_since)
        where = "rolling back" if self.instance.is_rolling_back else self.where
        self.say(f"It is {where}, and {row.name} has been waiting for the service {name} since {since}.")
        self.say(f"The service: {service.summary(to_datetime(self.snapshot.now))}")
        if service.needs_operator or service.condition == "paused":
            text = f"Once {name} is back, say so." if service.condition == "down" else f"Let {name} be called again."
            self.steps.append(action_step(self.session, text, Action("unpause"), name))
        else:
            event = f"once {name} is back" if service.is_down else "when its turn comes"
            self.say(f"It goes on by itself {event}, and the wait costs it no attempt.")
        if row.kind == Kind.COMPENSATION and service.condition in ("down", "paused"):
            self.offer(f"If {row.name} has been done by hand, record that, or it runs again.", "skip", row)

    def _retrying(self, row: Row) -> None:
        self.say(f"It is retrying {self.where}: attempt {row.attempts} of {row.name} raised {last_error(row)}")
        self.say(f"The next attempt is at {self.at(row.due_at)}. Its failure group is {row.failure}.")
        self.offer(f"Try {row.name} now.", "resume")

    def _stranded(self) -> None:
        if missing := stranded_because(self.snapshot, self.instance):
            self.say(f"It is stranded: the current code of {self.instance.saga} lacks {missing}.")
            renaming = "" if missing.part is Part.COMMAND else ", or name its successor in `renamed`"
            text = f"Bring that back{renaming}, then check the code and deploy it."
            self.steps.insert(0, NextStep(text, command_line("check")))

    def _workers(self) -> None:
        saga, held_up = self.instance.saga, obstacle(self.snapshot, self.instance.saga)
        passed = [
            row for row in self.due if row.passed_over_by and not self.snapshot.workers_for(saga, row.passed_over_by)
        ]
        for row in passed[:MOST_ROWS]:
            self.say(
                f"Workers have left {name_in_words(row)} alone, because their code lacks {row.detail.passed_because}."
            )
            self.steps.append(NextStep("Start a worker whose code has it.", command_line("worker")))
            self.offer(f"If {row.name} should never run, or has been done by hand, set it aside.", "skip", row)
        if saga in self.snapshot.pauses:
            self.say(f"{saga} has been paused since {self.at(self.snapshot.pauses[saga])}, so nothing of it runs.")
            unpause = action_step(self.session, f"Let {saga} run again.", Action("unpause"), saga)
            self.steps.insert(0 if self.due else len(self.steps), unpause)
        elif held_up and self.due:
            self.say(held_up if passed else f"The real cause: {held_up[0].lower()}{held_up[1:]}")
            self.steps.insert(0, NextStep("Start a worker.", command_line("worker")))
        elif held_up:
            self.say(f"No worker is running {saga}, so nothing that is queued for it would run.")
            skips = (place for place, step in enumerate(self.steps) if step.action and step.action.name == "skip")
            self.steps.insert(next(skips, len(self.steps)), NextStep("Start a worker.", command_line("worker")))

    def _deadline(self) -> None:
        if timer := self.instance.timer:
            then = f"moves to {timer.detail.target}" if timer.detail.target else "rolls back"
            held = " The timer is held meanwhile." if self.head or self.instance.saga in self.snapshot.pauses else ""
            if self.head and self.head.service and not timer.detail.is_fixed:
                held = " The timer is held meanwhile, and the deadline will move by as long as the wait took."
            elif is_put_off(timer) and not held:
                held = f" {BEHIND}"
            elif self.awaits_children and not timer.detail.is_fixed:
                held += " It will move by any time that its children lose to a service or to the workers' lag."
            self.say(f"Its deadline is {self.at(timer.detail.deadline)}, when it {then}.{held}")
        elif not (self.head or self.due) and self.instance.state:
            self.say("It has no deadline there.")

    def _other_events(self) -> None:
        early = [row for row in self.instance.waiting if row.stalls_at is not None]
        for row in early[:MOST_ROWS]:
            awaited = awaited_states(self.outline, self.instance.state, row.name)
            how = "is stalled" if (row.stalls_at or 0) <= self.snapshot.now else "is early"
            self.say(f"{row.name} {how}: it arrived at {self.at(row.recorded_at)}, and waits for {awaited}.")
            if row.key != self.instance.running_key:
                self.offer(f"If that {row.name} should never run, set it aside.", "skip", row)
        if len(early) > MOST_ROWS:
            self.say(f"So it is with {counted(len(early) - MOST_ROWS, 'more event')}.")
        if self.head and (behind := [row.name for row in self.instance.waiting if row.stalls_at is None]):
            self.say(f"Waiting behind {name_in_words(self.head)}: {listed(dict.fromkeys(behind))}.")
        if stragglers := [row.name for row in self.instance.waiting if self._fit(row) is Fit.STRAGGLER]:
            self.say(f"{listed(dict.fromkeys(stragglers))} came late, and goes to its when_late step in its turn.")

    def _refusal(self) -> None:
        if self.refused_leg is None:
            return
        command = documents.decode(self.refused_leg.payload or "{}")
        fate = "failed" if command["defect"] else "was refused"
        self.say(
            f"It took its REFUSED leg to {self.state}, because {command['command']} {fate}: {self.instance.reason}"
        )
        undos = [undo for undo in latest_undos(self.snapshot, self.instance, self.rows) if undo.name != REFUSED_LEG]
        self.say(f"Its undos, in order: {_progress(undos)}." if undos else "It had nothing to undo.")

    def _depth_refusals(self) -> None:
        for row in depth_refusals(self.snapshot, self.rows, MOST_ROWS):
            explanation = ATTENTION_REASONS[row.attention or ""].explanation
            self.say(f"Its events led {row.saga} to ask for {row.name} (row {row.id}), which {explanation}")
            target = Target(row.saga, row.correlation_id, row.id)
            replay = action_step(
                self.session, f"Run {row.name} now, as the start of a new chain.", Action("replay"), target
            )
            # An instance with no work of its own may well be waiting for what that command would have emitted.
            has_work = self.head or self.due or self.instance.waiting
            self.steps.insert(len(self.steps) if has_work else 0, replay)
            self.steps.append(
                action_step(self.session, f"If {row.name} should not run, acknowledge it.", Action("ack"), target)
            )

    def _rollback(self) -> None:
        rollback = rollback_of(self.snapshot, self.instance, self.rows)
        names = ", then ".join(step.name for step in rollback.steps)
        if rollback.begun:
            self.say(f"The reason for the rollback: {rollback.reason}")
            steps = _progress(rollback.steps)
            self.say(f"Its compensations, in order: {steps}." if steps else "It had nothing to undo.")
        elif self.instance.finished_at is None and not self.instance.must_finish:
            self.say(f"A rollback would run {names}." if names else "A rollback would have nothing to undo.")
            was_tried = self.head and self.head.detail.tries and self.head.kind != Kind.NOTICE
            self.sentences += rollback.warnings[:1] if was_tried else ()
        elif self.instance.finished_at is not None and rollback.steps:
            self.say(f"If its parent rolls back, it is undone too, and runs {names}.")

    def _marks(self) -> None:
        marked = [row for row in self.rows if row.attention]
        for row in [row for row in self.rows if row.kind == Kind.REQUEST and row.reason == Discard.LATE][-1:]:
            self.say(f"The request to {row.name} it came too late, and undid nothing.")
        for row in [row for row in marked if row.kind != Kind.REQUEST][:MOST_ROWS]:
            if row.kind == Kind.NOTICE:
                self.say(f"Row {row.id} says that {notice_text(row)}. Reconcile the two by hand.")
                continue
            self.say(f"{row.name} (row {row.id}) {ATTENTION_REASONS[row.attention or ''].explanation}")
        if marked:
            self.offer(f"Once it is dealt with, take {counted(len(marked), 'row')} off the list to look at.", "ack")

    def _near_misses(self) -> list[NearMiss]:
        found = near_misses(self.snapshot, self.instance.correlation_id, self.instance.saga)
        for near in found[:MOST_ROWS]:
            twin = near.beside(self.instance.correlation_id)
            self.say(f"There is also {twin}, whose id reads nearly the same. A sender may mean one id.")
            self.steps.append(NextStep("Look at the other id.", about("why", near.saga, [near.correlation_id])))
        return found

    def _offer_rollback(self) -> None:
        instance = self.instance
        in_doubt = self.head and self.head.status == Status.IN_DOUBT
        is_open = instance.finished_at is None and (instance.state or instance.open_rows)
        if is_open and not (instance.must_finish or instance.request or in_doubt):
            self.offer("To close it, cancel it." if self.refused_leg else "To give up on it, roll it back.", "cancel")
