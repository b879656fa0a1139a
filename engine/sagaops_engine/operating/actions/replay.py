"""The action `replay`, of a policy's reaction or of an unrouted event."""

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.interventions import REPLAYED
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.recipients import emitted, published
from sagaops_engine.decisions.routing import rows_for
from sagaops_engine.decisions.rows import Discard, Row, Status
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import Forecast, NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import RowAction
from sagaops_engine.operating.shared.blockers import obstacle
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.publishing import publish
from sagaops_engine.store.versions import current_routes
from sagaops_engine.values import documents
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import Micros


class Replay(RowAction):
    is_final, is_retry = False, True
    outcome_rule = OutcomeRule(runs_row_again=True, refusal_is_failure=True)
    no_row = "Only a policy's failed or refused reaction, or an unrouted event, can be replayed."

    def row_meant(self, snapshot: Snapshot, instance: Instance, row_id: int | None) -> Row | None:
        """A refused reaction is settled, so it is not among the rows that were loaded."""
        return next((row for row in instance.open_rows if row.id == row_id), None) or reading.bare_row(snapshot, row_id)

    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None:
        fits = instance.kind == DefinitionKind.POLICY and row.status in (Status.FAILED, Status.REFUSED)
        return None if fits else self.no_row

    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast:
        return Forecast(f"{row.name} runs again, with its count of attempts cleared.")

    def apply(self, instance: Instance, row: Row, now: Micros) -> None:
        interventions.replay(instance, row, now)

    def without_instance(self, snapshot: Snapshot, target: Target, for_real: bool) -> Verdict:
        """Routes an unrouted event anew."""
        if target.saga:
            return super().without_instance(snapshot, target, for_real)
        row = reading.bare_row(snapshot, target.row_id)
        if row is None or row.reason != Discard.UNROUTED:
            raise NotApplicable("It has been replayed already.")
        try:
            publication = _publication(snapshot, row)
            publication.headers, publication.secrets = row.detail.headers, row.detail.secrets
            rows = rows_for(current_routes(snapshot.database, snapshot.connection), publication)
        except InputError as error:
            raise NotApplicable(str(error)) from None
        if not publication.is_emitted and (problem := next(filter(None, (r.detail.unroutable for r in rows)), None)):
            raise NotApplicable(problem)
        if not (recipients := [each.saga for each in rows if each.reason is None]):
            raise NotApplicable(f"Still nothing handles {row.name}.")
        if for_real:
            if not writing.change_reason(snapshot, row.id, Discard.UNROUTED, REPLAYED):
                raise NotApplicable("It has been replayed already.")
            publish(snapshot.database, snapshot.connection, [publication], snapshot.now)
        held_up = next(filter(None, (obstacle(snapshot, saga) for saga in recipients)), None)
        effect = f"{row.name} goes to {listed(recipients)}."
        return Verdict(target, None, Discard.UNROUTED, row, effect, queued=True, obstacle=held_up)


def _publication(snapshot: Snapshot, row: Row) -> Publication:
    """The event of an unrouted row, as its sender would publish it now."""
    payload, event_id = documents.decode(row.payload or "{}"), row.key.partition(SEPARATOR)[2]
    cause = reading.bare_row(snapshot, row.cause_id)
    if cause and cause.calls_command:
        return emitted(snapshot.catalog, cause, row.name, payload, int(event_id.rpartition("-")[2]))
    return published(snapshot.catalog, row.name, payload, event_id, row)
