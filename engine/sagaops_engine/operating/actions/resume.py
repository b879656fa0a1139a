"""The actions `resume` and `retry_stalled`, which offer an open row to the workers again."""

from dataclasses import dataclass, replace
from typing import Any

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.awaiting import fitting_events
from sagaops_engine.decisions.deploys import as_renamed
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.decisions.services.rows import awaited_service
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import Forecast, NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import RowAction, require_no_forced_work
from sagaops_engine.operating.shared.blockers import awaited_states
from sagaops_engine.operating.shared.command_lines import option
from sagaops_engine.operating.shared.session import is_id
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.hiding import copy_finder
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import documents
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.times import Micros


@dataclass(frozen=True)
class Resume(RowAction):
    payload: Any = None
    """Replaces the failed row's."""
    payload_of: int | None = None
    """The row whose payload replaces it, such as a conflict. Its secrets need not pass through the operator."""

    is_final, is_retry = False, True
    outcome_rule = OutcomeRule(runs_row_again=True)
    no_row = "It has no failed or retrying row."

    def __post_init__(self) -> None:
        self._stored_payload()  # One that cannot be stored is refused before any target is read.
        if self.payload_of is not None and (self.payload is not None or not is_id(self.payload_of)):
            raise InputError("payload_of takes a row's id, in place of a payload.")

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        if self.payload_of is None:
            return self._resume(snapshot, target, instance)
        source = reading.bare_row(snapshot, self.payload_of)
        if (row := self.row_meant(snapshot, instance, target.row_id)) is None:
            raise NotApplicable(self.no_row)
        if not (source and source.payload and _event_of(source) == _event_of(row)):
            raise NotApplicable(f"Row {self.payload_of} is no {row.name} of this instance.")
        with_payload = replace(self, payload=documents.decode(source.payload), payload_of=None)
        return with_payload._resume(snapshot, target, instance, source)

    def _resume(self, snapshot: Snapshot, target: Target, instance: Instance, *sources: Row) -> Verdict:
        verdict = super().intervene(snapshot, target, instance)
        for row in instance.changes.payloads:
            detail = row.detail
            earlier = detail.before_offer.payload if detail.before_offer else None  # `withdraw` brings it back.
            shown = filter(None, (row.payload, earlier, detail.original_payload, detail.for_row))
            detail.secrets = copy_finder(snapshot, instance, (row, *sources))(f'{{"all":[{",".join(shown)}]}}')
        return verdict

    def _stored_payload(self) -> str | None:
        return None if self.payload is None else documents.encode(self.payload, "payload")

    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None:
        if instance.request and not instance.must_finish:
            return f"A request to {instance.request.name} it is already queued."
        if service := awaited_service(row):
            return f"{row.name} waits for the service {service}, and runs when its turn comes."
        if not row.keeps_turn:
            return self.no_row
        if row.kind == Kind.NOTICE:
            return "The id of one of its children was taken, and stays so. Skip that child, or cancel."
        if row.key == instance.running_key:
            return f"{row.name} is running."
        if row.status != Status.FAILED and (row.due_at or 0) <= now:
            return f"{row.name} is already queued to run again."
        if self.payload is not None and row.status != Status.FAILED:
            return f"{row.name} is still retrying. Only a failed row's payload can be replaced."
        if self.payload is not None and row.payload is None:
            return f"{row.name} takes no payload."
        return None

    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast:
        if self.payload is not None:
            return Forecast(f"{row.name} runs again with the new payload. The original is kept.")
        if row.status == Status.PENDING:
            return Forecast(f"{row.name} runs now, without waiting for its backoff.")
        return Forecast(f"{row.name} runs again, with its count of attempts cleared.")

    def apply(self, instance: Instance, row: Row, now: Micros) -> None:
        interventions.resume(instance, row, now, self._stored_payload())

    def command_options(self, masker: Masker) -> list[str]:
        return [
            *option("--payload", masker.typed_text(self._stored_payload())),
            *option("--payload-of", self.payload_of),
        ]

    def audit_detail(self) -> str | None:
        if self.payload_of:
            return f"with the payload of row {self.payload_of}"
        return None if self.payload is None else "with a new payload"

    def option_for_one(self) -> str | None:
        return None if self.payload is None and self.payload_of is None else "payload"


def _event_of(row: Row) -> tuple[str, str, str]:
    return row.saga, row.correlation_id, row.name


class RetryStalled(RowAction):
    is_final, is_retry, is_on_whole_instance = False, True, True
    no_row = "It has no stalled event."

    def default_row(self, instance: Instance) -> Row | None:
        return next((row for row in instance.waiting if row.stalls_at is not None), None)

    def row_meant(self, snapshot: Snapshot, instance: Instance, row_id: int | None) -> Row | None:
        row = super().row_meant(snapshot, instance, row_id)
        require_no_forced_work(instance)
        return row

    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None:
        return self.no_row if row.stalls_at is None else None

    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast:
        outline = snapshot.outline(instance.saga)
        names = dict.fromkeys(row.name for row in instance.waiting if row.stalls_at is not None)
        runnable = fitting_events(as_renamed(instance, outline), outline)
        warnings = tuple(
            f"That cannot help {name}: it waits for {awaited_states(outline, instance.state, name)}, "
            "and will stall again."
            for name in names
            if name not in runnable
        )
        return Forecast(f"A worker looks at {listed(names)} again.", warnings)

    def apply(self, instance: Instance, row: Row, now: Micros) -> None:
        interventions.retry_stalled(instance, now)
