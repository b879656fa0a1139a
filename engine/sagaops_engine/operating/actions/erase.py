"""The action `erase`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sagaops_engine.decisions.erasure import ERASED, id_digest, without_words
from sagaops_engine.decisions.rows import Status
from sagaops_engine.definitions.model import WORKFLOW_KINDS
from sagaops_engine.errors import LedgerLockedError
from sagaops_engine.operating.actions.base import AuditEntry, TargetAction, Verdict
from sagaops_engine.operating.actions.on_instances import CHANGED, pinned
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target, instance_keys
from sagaops_engine.store import erasures
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating import erasing, traces, writing
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.operating.traces import Traces
from sagaops_engine.values.text import counted

_EFFECT = "Its id, aliases, payloads, context and error texts leave the ledger, and events for it are refused for good."
_MOST_HOLDERS = 20
_UNSEEN_EVENTS = (
    "A transaction that has published events is still open, and erase cannot see whose they are. "
    "Try again once it has ended."
)
_NOT_REWRITTEN = "Stray bytes of it may stay in the unused space of this large file. Run VACUUM in a quiet hour."


@dataclass(frozen=True)
class Erase(TargetAction):
    """Removes a finished or never-started instance from every table."""

    is_final, asks_first, is_on_whole_instance, takes_pruned = True, True, True, True
    outcome_rule, comes = OutcomeRule(needs_worker="never"), "after_row"

    def prepare(self, session: OperatorSession, targets: Sequence[Target]) -> None:
        """Where publishers write side by side, they must know of the erasure before the rows go.

        Otherwise a redelivery that is under way could miss both the rows and the digest, and start the saga again.
        """
        if not session.database.dialect.has_row_locks:
            return
        with session.writing() as snapshot:
            found = traces.find(snapshot, instance_keys(targets), lock=False)
            going = [key for key, refusal in _refusals(found, targets).items() if not refusal]
            writing.create_instances(snapshot, going)  # One that has no record has no lock.
            announced = [id_digest(*key) for key in going]
            erasures.announce(snapshot.database, snapshot.connection, announced)
        if announced and not session.database.wait_for_open_writers():
            with session.writing() as snapshot:
                erasures.call_off(snapshot.database, snapshot.connection, announced)
            raise LedgerLockedError(_UNSEEN_EVENTS)

    def decide(self, snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
        database, connection, keys = snapshot.database, snapshot.connection, instance_keys(targets)
        announced = [id_digest(*key) for key in keys] if for_real and database.dialect.has_row_locks else []
        erasures.announce(database, connection, announced)
        found = traces.find(snapshot, keys, lock=for_real)
        refusals = _refusals(found, targets)
        going = {key: each for key, each in found.items() if not refusals[key]}
        if for_real:
            erasing.erase(snapshot, list(going.values()))
            erasures.call_off(database, connection, announced)  # For those that stay.
        verdicts, leftovers = [], [_NOT_REWRITTEN] if database.dialect.is_too_large_to_rewrite() else []
        for target in targets:
            key = target.saga, target.correlation_id
            if each := going.get(key):
                warnings = (*_risks(snapshot, each), *_holders(snapshot, each, going), *leftovers)
                rows = f"It deletes {counted(len(each.rows) + len(each.loose_rows), 'row')}."
                run = pinned(each.instance)
                verdicts.append(
                    Verdict(target, None, run, None, _EFFECT, warnings, particulars=rows, erased=each.names)
                )
            else:
                gone = {target.correlation_id} if key in found and not found[key].rows else set()
                verdicts.append(Verdict(target, refusals.get(key) or "It belongs to no instance.", erased=gone))
        return verdicts

    def audit_entry(self, description: str, verdicts: Sequence[Verdict]) -> AuditEntry:
        """It names nobody. Even a filter could, so the description is left out."""
        names = {name for verdict in verdicts for name in verdict.erased}
        items = [
            (each.target.saga, ERASED if each.erased else each.target.correlation_id, None, each.refusal)
            for each in verdicts
        ]
        return AuditEntry(ERASED, self.reason and without_words(self.reason, names), items)

    def finish(self, session: OperatorSession) -> None:
        session.database.purge_deleted()


def _refusals(found: dict[InstanceKey, Traces], targets: Sequence[Target]) -> dict[InstanceKey, str | None]:
    previewed = {(target.saga, target.correlation_id): target.expected for target in targets}
    return {
        key: _refusal(each) or (None if previewed[key] in (None, pinned(each.instance)) else CHANGED)
        for key, each in found.items()
    }


def _refusal(found: Traces) -> str | None:
    instance, open_rows = found.instance, [row for row in found.rows if row.settled_at is None]
    if not (instance or found.rows):
        return "The ledger has nothing of it."
    if any(row.status == Status.IN_DOUBT for row in open_rows):
        return "It has a command in doubt. Answer that with resolve."
    if instance and instance.finished_at is None and (instance.state or instance.progress.run or instance.running_key):
        return "It has not finished. Wait for that, or cancel it first."
    if instance and instance.finished_at is not None and open_rows:
        return "It has finished, but has rows that are still open."
    for relative in found.relatives.values():
        # Until then they send each other notices, and a child can be undone.
        if relative and (relative.finished_at is None or relative.open_rows):
            return "Its parent or one of its children has not finished."
    if found.has_open_root:
        return "The instance that its parent belongs to has not finished, and may yet undo it."
    return None


def _risks(snapshot: Snapshot, found: Traces) -> Iterator[str]:
    if any(row.attention for row in found.rows):
        yield "It has rows that wait for ack. They go unseen."
    if open_rows := [row for row in found.rows if row.settled_at is None]:
        is_tried = any(row.detail.tries for row in open_rows)
        yield "Its start was tried, and may have had effects." if is_tried else "Its waiting events will never run."
    if snapshot.outline(found.key[0]).again:
        yield "No start can open a new run under this id afterwards."


def _holders(snapshot: Snapshot, found: Traces, going: dict[InstanceKey, Traces]) -> Iterator[str]:
    """A sentence for each other instance, or event with no instance, that keeps some of its data."""
    holders = [(holder, row_id) for holder, row_id in found.holders.items() if holder not in going]
    for holder, row_id in holders[:_MOST_HOLDERS]:
        if isinstance(holder, int):
            yield f"Row {row_id}, an event with no instance, has one of its ids or came from it, and stays."
        elif snapshot.outline(holder[0]).kind not in WORKFLOW_KINDS:
            yield f"{holder[0]} holds data from its events. To erase that too, give --row {row_id}."
        elif row_id is None and holder not in found.relatives:
            yield f"{holder[0]} has an instance with the same id, which stays."
        else:
            yield f"{holder[0]} {holder[1]!r} holds data that they exchanged or both received, and stays."
    if rest := holders[_MOST_HOLDERS:]:
        yield f"{counted(len(rest), 'other')} hold data from its events too."
