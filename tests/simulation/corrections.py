"""An operator who uses publish, extend, edit, restart, withdraw and erase on workflows, and what must then hold."""

from contextlib import suppress

from sagaops import InputError, LedgerUnavailableError, NotFoundError
from tests.simulation.names import REMARKS, ROLLED_BACK
from tests.simulation.workflows.plans import alias_of
from tests.simulation.world import EDITED_RUNS, EXTENSION, Event


class Corrections:
    def __init__(self, operators):
        self.operators, self.api, self.ledger, self.world = operators, operators.api, operators.ledger, operators.world
        self.plan = self.world.plan.workflows[0]

    def make_one(self):
        instances = [each for each in self.ledger.tables.instances.values() if each.saga == self.plan.name]
        candidates = [(self._publish, each) for each in instances]
        candidates += [(self._extend, each) for each in instances if each.deadline] * 2
        candidates += [(self._edit, each) for each in instances if each.state and not each.finished_at]
        candidates += [(self._restart, each) for each in instances if each.state in ROLLED_BACK] * 3
        if candidates:
            correct, instance = self.world.chance.choice(candidates)
            with suppress(LedgerUnavailableError, NotFoundError), self.operators.acting(correct.__name__.strip("_")):
                correct(self.api.find(instance.correlation_id, instance.saga))

    def withdraw(self):
        """Takes back the latest operation that queued something, however far the workers have got with it."""
        if self.operators.withdrawable:
            with suppress(LedgerUnavailableError, NotFoundError, InputError), self.operators.acting("withdraw"):
                self.api.withdraw(self.operators.withdrawable.pop())

    def erase_one(self):
        instances = self.ledger.tables.instances.values()
        if finished := [each for each in instances if each.finished_at and self.world.plan.workflow(each.saga)]:
            instance = self.world.chance.choice(finished)
            with self.operators.acting("erase"):
                if self.api.erase(instance.correlation_id, instance.saga):
                    self.world.erased = instance[:2], len(self.world.transactions) - 1

    def _publish(self, instance):
        step, id = self.plan.step(self.world.chance.choice(self.plan.events)), instance.correlation_id
        token = f"by hand {len(self.world.transactions)}"
        if self.plan.needs_event_id(step.name):  # Any other would take the place of the real one.
            event = Event(step.name, alias_of(id) if step.by_alias else id, token, token)
            result = self.api.publish(event.name, {"id": event.id, "token": token}, event_id=token)
            self.world.receipts.append((event, result.receipts, len(self.world.transactions) - 1))
            self.operators.may_withdraw(result)

    def _extend(self, instance):
        instance.extend(EXTENSION)

    def _edit(self, instance):
        instance.edit({"runs": EDITED_RUNS})

    def _restart(self, instance):
        replay = [event for event in self.plan.events[1:] if self.world.happens(0.6)]
        self.world.replays[len(self.world.transactions)] = replay
        self.operators.may_withdraw(instance.restart(replay))


def a_restart_repeats_only_what_it_was_asked_to(history):
    """That the new run has its own keys and context, and that redeliveries stay duplicates, follows from the others."""
    for transaction in (each for each in history.transactions if each.activity.verb == "restart"):
        if not (added := [row for before, row in transaction.rows if before is None]):
            continue
        instance, plan = transaction.before.instances[added[0].instance], history.plan.workflow(added[0].saga)
        earlier = {(row.name, row.payload) for row in transaction.before.rows.values() if row.instance == instance[:2]}
        replays = history.world.replays  # By the action's first transaction, which may not be the one that wrote.
        asked = {plan.start, *replays[max(number for number in replays if number <= transaction.number)]}
        copies = [row for row in added if row.kind == "event"]
        if instance.state not in ROLLED_BACK or [row.name for row in copies].count(plan.start) != 1:
            yield f"{instance} was restarted with {[row.name for row in copies]}"
        for row in copies:
            if row.name not in asked or (row.name, row.payload) not in earlier:
                yield f"{row} was replayed unasked"


def a_withdrawal_takes_back_only_what_has_not_begun(history):
    for transaction, before, after in history.changes:
        if transaction.activity.verb == "withdraw" and before:
            holder = transaction.before.instances.get(before.instance)
            is_changed = after is None or after.status != before.status
            if is_changed and (not before.is_open or (holder and holder.running_key == before.key)):
                yield f"{before} was withdrawn in transaction {transaction.number}, though a worker had begun it"


def an_erased_instance_never_comes_back(history):
    """Every event is delivered again after the erasure."""
    instance, number = history.world.erased or (None, len(history.transactions))
    for each in history.transactions[number:]:
        if instance in each.after.instances or any(row.instance == instance for row in each.after.rows.values()):
            yield f"{instance} was erased, and is in the ledger after transaction {each.number}"


def a_mute_or_a_note_changes_no_work(history):
    """That a muted row is still listed is part of `every_event_is_accounted_for`."""
    for each in history.transactions:
        if each.activity.verb in REMARKS and (each.rows or each.instances):
            yield f"{each.activity.verb} changed {each.rows or each.instances} in transaction {each.number}"


CORRECTION_INVARIANTS = (
    a_mute_or_a_note_changes_no_work,
    a_restart_repeats_only_what_it_was_asked_to,
    a_withdrawal_takes_back_only_what_has_not_begun,
    an_erased_instance_never_comes_back,
)
