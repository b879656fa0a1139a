"""Operators: those who act at random on what they saw a while ago, and the one who clears up by asking `why`."""

from contextlib import suppress

from sagaops import Action, LedgerUnavailableError, NotFoundError, Operator
from tests.simulation.names import REMARKS, SERVICE
from tests.simulation.plans import PROCESS

ANSWERS = ("happened", "not_happened", "run_again")


def is_stuck(row):
    return row.is_open and (
        row.status in ("failed", "in_doubt") or bool(row.stalls_at or (row.passed_over_by and row.due_at))
    )


class Operators:
    """None has the application's code."""

    def __init__(self, ledger):
        self.ledger, self.world, self.api = ledger, ledger.world, Operator(ledger, actor="simulation")
        self._intentions, self.withdrawable = [], []
        self._workflows = {PROCESS, *(saga.name for saga in (*self.world.plan.sagas, *self.world.plan.workflows))}

    def look(self):
        """Picks a row, a troubled one if there is any, and means to act on it later. Sometimes two operators do."""
        chance, rows = self.world.chance, [row for row in self.ledger.tables.rows.values() if row.saga]
        troubled = [row for row in rows if row.failure or row.status == "refused"]
        others = [row for row in rows if row.is_open or (row.attention and self.world.happens(0.2))]
        rows = chance.choice((troubled, troubled, others)) or others or rows
        if rows and (row := chance.choice(rows)).status != "pruned":
            seen = self.api.row(row.id)
            self._intentions += [(seen, self._action(row)) for _ in range(chance.choice((1, 1, 2)))]
            if self.world.happens(0.5):
                self.act()

    def _action(self, row):
        chance = self.world.chance
        if row.status == "in_doubt" and chance.random() < 0.8:
            return Action("resolve", answer=chance.choice(ANSWERS))
        usual = ("resume", "resume", "resume", "skip", "replay") if row.failure else ("ack",) if row.attention else ()
        usual += ("skip", "retry_stalled") * bool(row.stalls_at)
        others = ("cancel", "compensate") if row.saga in self._workflows else ("replay", "replay")
        return Action(name := chance.choice(usual + others), "done by hand" if name == "skip" else None)

    def act(self):
        if self._intentions:
            row, action = self._intentions.pop(self.world.chance.randrange(len(self._intentions)))
            with suppress(LedgerUnavailableError, NotFoundError), self._acting(action):
                self.may_withdraw(row.act(action))

    def may_withdraw(self, result):
        if result and result.operation_id:
            self.withdrawable.append(result.operation_id)

    def toggle_pause(self, name):
        with suppress(LedgerUnavailableError), self.acting("pause"):
            (self.api.unpause if name in self.ledger.tables.paused else self.api.pause)(name)

    def remark_on_a_failure(self):
        """Mutes, unmutes or annotates a failure group, or annotates an instance. None of that may change any work."""
        chance, rows = self.world.chance, [row for row in self.ledger.tables.rows.values() if row.failure]
        if not rows:
            return
        row, verb = chance.choice(rows), chance.choice(REMARKS)
        with suppress(LedgerUnavailableError, NotFoundError), self.acting(verb):
            if verb == "mute":
                self.api.mute(row.failure, chance.choice((1, 3600)), reason="known")
            elif verb == "unmute":
                self.api.mute(row.failure, None)
            elif row.saga in self._workflows and self.world.happens(0.5):
                self.api.find(row.correlation_id, row.saga).add_note("looking into it")
            else:
                self.api.add_note(row.failure, "looking into it")

    def declare_the_service_back(self):
        with self.acting("unpause"):
            return self.api.unpause(SERVICE)

    def _someone(self):
        return f"operator {self.world.seconds}"

    def _acting(self, action):
        return self.acting(action.options.get("answer") or action.name)

    def acting(self, verb):
        return self.world.acting(self._someone(), verb)

    def read_the_lists(self):
        """Complains of whatever needs an operator and is in none of their lists."""
        rows = self.ledger.tables.rows.values()
        wanted = [row for row in rows if is_stuck(row) or row.attention]
        if not wanted:
            return
        views = ("status:failed,in_doubt,stalled", "is:passed_over", "is:unacknowledged", "is:unclaimed")
        listed = {target.row_id for view in views for target in self.api.rows().where(view).targets()}
        missing = [f"row {row.id}" for row in wanted if row.id not in listed]
        for view, is_wanted in (
            ("suspended", lambda row: row.status in ("failed", "in_doubt")),
            ("stalled", lambda row: row.stalls_at and not row.shelf),  # It goes by the events in front of a shelf.
        ):
            rows = (row for row in wanted if row.is_open and row.correlation_id and row.saga in self._workflows)
            if due := {row.instance for row in rows if is_wanted(row)}:
                found = {(each.saga, each.correlation_id) for each in self.api.instances().having("is", view).targets()}
                missing += [f"the {view} instance {each}" for each in sorted(due - found)]
        self.world.complaints += [("every_event_is_accounted_for", f"no list shows {each}") for each in missing]

    def stuck(self):
        rows = reversed(self.ledger.tables.rows.values())
        return {row.instance: row for row in rows if is_stuck(row) and row.correlation_id}

    def follow_advice(self):
        """Takes one suggested step for everything that is stuck."""
        for (saga, correlation_id), row in self.stuck().items():
            if saga not in self._workflows:
                action = Action("resolve", answer="run_again") if row.status == "in_doubt" else Action("resume")
                with self._acting(action):
                    self.api.row(row.id).act(action)
                continue
            explanation = self.api.find(correlation_id, saga).why()
            steps = [step for step in explanation.steps if step.runnable]
            if not steps:
                self._complain(f"nothing is suggested for {row}: {explanation.sentences}")
                continue
            step = self.world.chance.choice(steps) if row.status == "in_doubt" else steps[0]
            with self._acting(step.action):
                result = step()
            if not result:
                self._complain(f"`{step.command}` is refused: {result.reason}")

    def _complain(self, sentence):
        self.world.complaints.append(("why_frees_every_stuck_instance", sentence))

    def acknowledge_everything(self):
        if any(row.attention for row in self.ledger.tables.rows.values()):
            with self._acting(Action("ack")):
                self.api.rows().where("is:unacknowledged").preview("ack").run()
