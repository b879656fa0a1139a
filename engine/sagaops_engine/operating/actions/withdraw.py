"""The action `withdraw`, which takes back the part of an operation that no worker has begun."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.decisions import interventions, restarts
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import InstanceAction, require_unchanged
from sagaops_engine.operating.shared.lookup import action_of
from sagaops_engine.operating.shared.session import OperatorSession, is_id
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.store.operating import audit_trail, reading, writing
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot

_QUEUE_A_ROW: Final = ("cancel", "compensate", "restart", "publish", "resume", "replay", "resolve")
_WAYS_BACK: Final = {"pause": "Use unpause.", "unpause": "Use pause.", "edit": "Its row holds the old values."}
_BEGUN: Final = "A worker has begun it, or has done it."


class Withdrawal(Struct, frozen=True):
    """True if anything was taken back."""

    withdrawn: int
    left: list[tuple[str, int]]
    """Why the rest stays, with the number that each sentence is about."""
    operation_id: int | None
    """The withdrawal's own entry in the audit trail."""

    def __bool__(self) -> bool:
        return bool(self.withdrawn)


@dataclass(frozen=True)
class Withdraw(InstanceAction):
    operation: int = 0

    is_final, asks_first = False, True
    # It creates no row. But a hand-published event may have no instance yet, which such an action also loads.
    outcome_rule, comes = OutcomeRule(needs_worker="never"), "before_row"

    def __post_init__(self) -> None:
        if not is_id(self.operation):
            raise InputError(f"withdraw takes the number of an operation, not {self.operation!r:.40}.")

    def prepare(self, session: OperatorSession, targets: Sequence[Target]) -> None:
        with session.reading() as snapshot:
            targets = _as_addressed_now(snapshot, targets)
        super().prepare(session, targets)

    def decide(self, snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
        refusals = self._refusals_by_the_audit_trail(snapshot, targets)
        left = _as_addressed_now(snapshot, [target for target in targets if target not in refusals])
        verdicts = iter(super().decide(snapshot, left, for_real))
        # Each keeps the target that its operation recorded, by which the audit trail links the two.
        return [Verdict(t, refusals[t]) if t in refusals else replace(next(verdicts), target=t) for t in targets]

    def without_instance(self, snapshot: Snapshot, target: Target, for_real: bool) -> Verdict:
        """Deletes a published event that still waits for its alias, or for a worker to find its id."""
        row = reading.bare_row(snapshot, target.row_id)
        if row is None or row.settled_at is not None:
            raise NotApplicable("It no longer waits, or has been routed anew.")
        if for_real and not writing.delete_unaddressed(snapshot, row.id):
            raise NotApplicable("It has changed since the preview.")
        return _unpublished(target, "unaddressed", row)

    def _refusals_by_the_audit_trail(self, snapshot: Snapshot, targets: Sequence[Target]) -> dict[Target, str]:
        """Only the last action on a row can be taken back."""
        action = action_of(snapshot, self.operation)
        if action not in _QUEUE_A_ROW:
            return dict.fromkeys(targets, _queues_nothing(action))
        taken = audit_trail.operations_on_rows(snapshot, [(target.saga, target.correlation_id) for target in targets])
        refusals = {}
        for target in targets:
            operations = taken.get(target.row_id, [])
            if self.operation not in operations:
                refusals[target] = f"Operation {self.operation} queued no such row."
            elif operations[-1] != self.operation:
                refusals[target] = f"Operation {operations[-1]} has acted on it since."
        return refusals

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        row = next((row for row in instance.open_rows if row.id == target.row_id), None)
        if row is None:
            raise NotApplicable(_too_late(instance))
        if row.key == instance.running_key or row.status != Status.PENDING:
            raise NotApplicable(_BEGUN)
        condition = require_unchanged(target, instance, "open")
        if row.kind == Kind.REQUEST and row.name == restarts.RESTART:
            history = reading.bare_rows_of(snapshot, [(instance.saga, instance.correlation_id)])
            restarts.withdraw_restart(instance, row, [each for each in history if each.settled_at is not None])
            effect = f"It is not restarted, and stays {instance.state}."
        elif row.kind == Kind.REQUEST:
            interventions.withdraw_row(instance, row, snapshot.now)
            effect = f"The request to {row.name} it is taken back."
        elif row.detail.before_offer:
            interventions.put_back(instance, row)
            effect = f"{row.name} does not run, and is as it was before."
        elif not (row.detail.tries or row.detail.was_postponed) and action_of(snapshot, self.operation) == "publish":
            interventions.withdraw_row(instance, row, snapshot.now)
            return _unpublished(target, condition, row)
        else:
            raise NotApplicable(_BEGUN)
        return Verdict(target, None, condition, row, effect)

    def audit_detail(self) -> str | None:
        return f"of operation {self.operation}"


def _as_addressed_now(snapshot: Snapshot, targets: Sequence[Target]) -> list[Target]:
    """An event that had no id when it was published may have reached an instance since."""
    found = reading.row_keys(snapshot, [each.row_id for each in targets if each.row_id and not each.correlation_id])
    ids: dict[int | None, str] = {row_id: correlation_id for row_id, _, correlation_id in found}
    return [replace(each, correlation_id=ids.get(each.row_id, each.correlation_id)) for each in targets]


def _unpublished(target: Target, condition: str, row: Row) -> Verdict:
    effect = f"{row.name} is taken out of the ledger, and can be published again."
    warning = "If the real event came meanwhile, it was a duplicate or a conflict, and must be sent again."
    return Verdict(target, None, condition, row, effect, (warning,))


def targets_of(snapshot: Snapshot, operation: int) -> list[Target]:
    """The rows that an operation was taken on. Raises InputError if it has none, as a pause or a file of events has."""
    action = action_of(snapshot, operation)
    if targets := [Target(*item) for item in audit_trail.taken_rows(snapshot, operation)]:
        return targets
    hint = _WAYS_BACK.get(action, "")
    raise InputError(
        f"Operation {operation} ({action}) names no row, so nothing of it can be withdrawn. {hint}".strip()
    )


def _queues_nothing(action: str) -> str:
    return f"{action.replace('_', '-')} leaves nothing queued to take back. {_WAYS_BACK.get(action, '')}".strip()


def _too_late(instance: Instance) -> str:
    if instance.is_rolling_back:
        return "It is rolling back already. Once that is over, restart can run it again."
    if instance.state in (COMPENSATED, CANCELLED):
        return "It has been rolled back already. restart can run it again."
    return _BEGUN
