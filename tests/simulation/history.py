"""Puts the world's record beside the witness's, for the invariants to read."""

import json
from collections import Counter, defaultdict

from sagaops import CHILDREN
from tests.simulation.names import REMARKS, SERVICE
from tests.simulation.plans import PROCESS
from tests.simulation.workflows.lives import lives_in


def payload_of(row):
    return json.loads(row.payload or "{}")


class History:
    def __init__(self, world):
        self.world, self.plan, self.runs, self.transactions = world, world.plan, world.runs, world.transactions
        self.changes = [(each, *pair) for each in self.transactions for pair in each.rows]
        self.versions = defaultdict(list)
        """By row id: each transaction that wrote the row, and what it wrote."""
        self.settlements = defaultdict(list)
        """By instance: each row as it settled and its transaction, in order."""
        self.runs_of = defaultdict(list)
        self.committed = {}
        """The transaction of each run whose result was stored."""
        self.run_behind = {}
        deploys = (each.number for each in self.transactions if each.activity.verb == "deploy")
        self._deployed_in = next(deploys, len(self.transactions))
        for run in self.runs:
            self.runs_of[run.row_id].append(run)
        for transaction, before, after in self.changes:
            if after:
                self.versions[after.id].append((transaction, after))
            if after and not after.is_open and (before is None or before.is_open):
                self._settled(transaction, after)
        self.lives, self.lives_of = lives_in(self), {}
        for life in self.lives:
            self.lives_of.setdefault(life.instance, []).append(life)
        self.is_complete = "replay" in world.marks
        """Whether everything had the time to settle."""

    def _settled(self, transaction, row):
        self.settlements[row.instance].append((transaction, row))
        run = self.run_under_the_lease(transaction, row.id)
        if row.status == "processed" and run and run.outcome in ("done", "gave_up"):
            self.committed[run] = transaction
            self.run_behind[row.id] = run

    def run_under_the_lease(self, transaction, row_id):
        """The row's last run, if the actor of a transaction made it under the lease that it then held."""
        runs = [
            run
            for run in self.runs_of[row_id]
            if (holder := transaction.before.instances.get(run.instance))
            if (run.actor, run.lease) == (transaction.activity.actor, holder.lease)
            if run.after <= transaction.number
        ]
        return runs[-1] if runs else None

    def tables_at(self, phase):
        """As they were when the phase began. None if the story broke off before it."""
        return self.transactions[self.world.marks[phase] - 1].after if phase in self.world.marks else None

    def is_deployed(self, number):
        """Whether the ledger knew the second release when a transaction began."""
        return self._deployed_in < number

    def was_answered(self, row_id, verb):
        """Whether an operator's `verb` changed the row."""
        return any(transaction.activity.verb == verb for transaction, _ in self.versions[row_id])

    def is_workflow(self, name):
        return name == PROCESS or self.is_saga(name)

    def is_saga(self, name):
        return bool(self.plan.saga(name) or self.plan.workflow(name))

    def was_pruned(self, instance, before_number, since=0):
        stored = (each.after.instances.get(instance) for each in self.transactions[since:before_number])
        return any(each and each.pruned_at for each in stored)

    def needs_code(self, row):
        runs_a_method = row.kind not in ("timer", "request", "notice", "catch_up", "edit") and row.name != CHILDREN
        return "::" in row.name or (self.is_saga(row.saga) and runs_a_method)

    def figures(self):
        """How much of each kind of trouble there was."""
        rows = [after for _, _, after in self.changes if after]
        settled = [row for its in self.settlements.values() for _, row in its]
        verbs = Counter(each.activity.verb for each in self.transactions if each.rows)
        return {
            "transactions": len(self.transactions),
            "runs": len(self.runs),
            **self.world.faults,
            "takeovers": sum(
                bool(before and before.worker) and each.activity.verb == "claim"
                for each in self.transactions
                for before, _ in each.instances
            ),
            "stale commits": sum(
                getattr(each.before.instances.get((saga, id)), "lease", None) != lease
                for each in self.transactions
                for saga, id, lease in each.activity.leases
            ),
            "compensations": sum(run.name.startswith("undo") for run in self.committed),
            "timeouts": sum(row.kind == "timer" and row.status == "processed" for row in rows),
            "hung steps": sum(run.outcome == "hung" and not run.effect for run in self.runs),
            "hung commands": sum(run.outcome == "hung" and bool(run.effect) for run in self.runs),
            "doubts": len({row.id for row in rows if row.status == "in_doubt"}),
            "passed over": len({row.id for row in rows if row.passed_over_by}),
            "ids found by a worker": sum(
                bool(before and after) and before.correlation_id != after.correlation_id
                for _, before, after in self.changes
            ),
            "entry steps": sum(row.kind == "entry" and row.status == "processed" for row in settled),
            "scheduled events run": sum(row.kind == "scheduled" and row.status == "processed" for row in settled),
            "scheduled events dropped": sum(row.kind == "scheduled" and row.reason == "dropped" for row in settled),
            "rollbacks for want of tries": sum(row.status == "failed" and bool(row.target) for row in settled),
            "stragglers": sum(run.name.startswith("late ") for run in self.committed),
            "new runs": len(self.lives) - len(self.lives_of),
            "aliases bound": sum(bool(run.verbs and run.verbs.alias) for run in self.committed),
            "children": sum(len(run.verbs.children) for run in self.committed if run.verbs),
            "children undone": sum(row.name == "parent_rolling_back" and bool(row.target) for row in settled),
            "shelved events": len({row.id for row in rows if row.shelf}),
            "calls to a service": sum(run.uses_service for run in self.runs),
            "outages": sum(each.after.is_service_down > each.before.is_service_down for each in self.transactions),
            "pauses of a service": sum(SERVICE in each.after.paused - each.before.paused for each in self.transactions),
            "mutes and notes": sum(each.activity.verb in REMARKS for each in self.transactions),
            **{verb: verbs[verb] for verb in ("extend", "edit", "restart", "withdraw")},
            "operator actions": sum(
                each.activity.actor.startswith("operator") and bool(each.rows) for each in self.transactions
            ),
        }

    def story(self):
        """Every change as a line of text. The same seed tells the same story."""
        names, runs = {}, defaultdict(list)
        for run in self.runs:
            runs[run.after].append(run)

        def who(actor):
            return actor and (actor.split()[0] if " " in actor else names.setdefault(actor, f"w{len(names)}"))

        for each in self.transactions:
            for run in runs[each.number]:
                yield f"      run {run.number} by {who(run.actor)}: row {run.row_id} {run.name} {run.outcome}"
            yield from (f"-- {phase}" for phase, number in self.world.marks.items() if number == each.number)
            gone = sorted(map(who, sorted(each.before.workers - each.after.workers)))
            if each.before.is_service_down != each.after.is_service_down:
                yield f"-- the service is {'down' if each.after.is_service_down else 'up'}"
            if each.rows or each.instances or gone or each.before.paused != each.after.paused:
                seconds, activity = (each.time - self.transactions[0].time) / 1e6, each.activity
                notes = [
                    f"{word} {what}" for word, what in (("ends", gone), ("paused", sorted(each.after.paused))) if what
                ]
                yield f"{each.number:4} {seconds:.3f} {who(activity.actor)} {activity.verb} {' '.join(notes)}"
            for before, after in each.instances:
                now = f"{after.state} held by {who(after.worker)}" if after else "deleted"
                yield f"        {'/'.join((after or before)[:2])}: {now}"
            for before, after in each.rows:
                yield f"        row {(after or before).id} {'/'.join((after or before).instance)}: {_told(after)}"


def _told(row):
    if row is None:
        return "deleted"
    flags = {"due": row.due_at, "early": row.stalls_at, "passed over": row.passed_over_by, "marked": row.attention}
    flags |= {"queued": row.service, "shelved": row.shelf}
    words = (row.kind, row.name, payload_of(row).get("tag"), row.status, row.reason)
    return " ".join([*filter(None, words), *(word for word, is_set in flags.items() if is_set)])
