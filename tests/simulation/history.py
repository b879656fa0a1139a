"""Puts the world's record beside the witness's, for the invariants to read."""

import json
from collections import defaultdict

from tests.simulation.plans import PROCESS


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

    def _settled(self, transaction, row):
        self.settlements[row.instance].append((transaction, row))
        holder = transaction.before.instances.get(row.instance)
        under_the_lease = [
            run
            for run in self.runs_of[row.id]
            if holder and (run.actor, run.lease) == (transaction.activity.actor, holder.lease)
            if run.after <= transaction.number
        ]
        if row.status == "processed" and under_the_lease and under_the_lease[-1].outcome in ("done", "gave_up"):
            self.committed[under_the_lease[-1]] = transaction
            self.run_behind[row.id] = under_the_lease[-1]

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
        return name == PROCESS or self.plan.saga(name) is not None

    def needs_code(self, row):
        return "::" in row.name or (self.plan.saga(row.saga) is not None and row.kind in ("event", "compensation"))

    def figures(self):
        """How much of each kind of trouble there was."""
        rows = [after for _, _, after in self.changes if after]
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
    words = (row.kind, row.name, payload_of(row).get("tag"), row.status, row.reason)
    return " ".join([*filter(None, words), *(word for word, is_set in flags.items() if is_set)])
