"""The action `ack`. It is about settled rows, so it loads no instance."""

from collections.abc import Sequence

from sagaops_engine.decisions.rows import Row
from sagaops_engine.operating.actions.base import TargetAction, Verdict
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot


class Acknowledge(TargetAction):
    is_final = False
    outcome_rule, comes = OutcomeRule(needs_worker="never"), "after_row"

    def decide(self, snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
        marks = _marks(snapshot, targets)
        if for_real:
            cleared = writing.clear_marks(snapshot, [row.id for rows in marks for row in rows])
            marks = [[row for row in rows if row.id in cleared] for rows in marks]
        return [
            Verdict(target, None, " ".join(str(row.id) for row in rows), rows[0], _acknowledged(rows))
            if rows
            else Verdict(target, "It has nothing that waits for ack.")
            for target, rows in zip(targets, marks, strict=True)
        ]


def _marks(snapshot: Snapshot, targets: Sequence[Target]) -> list[list[Row]]:
    """For each target, its marked rows. One that was marked after the preview has not been seen, and stays."""
    named = reading.bare_rows(snapshot, [target.row_id for target in targets if target.row_id])
    found: dict[object, list[Row]] = {row_id: [row] for row_id, row in named.items() if row.attention}
    for row in reading.marked_rows(snapshot, [(t.saga, t.correlation_id) for t in targets if not t.row_id]):
        found.setdefault((row.saga, row.correlation_id), []).append(row)
    return [
        [
            row
            for row in found.get(target.row_id or (target.saga, target.correlation_id), ())
            if target.expected is None or str(row.id) in target.expected.split()
        ]
        for target in targets
    ]


def _acknowledged(rows: list[Row]) -> str:
    names = listed(dict.fromkeys(f"{row.name} ({row.attention})" for row in rows))
    return f"It takes {names} off the list of things to look at."
