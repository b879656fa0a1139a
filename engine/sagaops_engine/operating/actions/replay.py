"""The action `replay`, of a policy's reaction or of an unrouted event."""

from collections.abc import Sequence

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.interventions import REPLAYED
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.recipients import emitted, published
from sagaops_engine.decisions.routing import rows_for
from sagaops_engine.decisions.rows import Discard, Row, Status
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import Forecast, NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import RowAction
from sagaops_engine.operating.shared.blockers import obstacle
from sagaops_engine.operating.shared.session import OperatorSession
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

    def decide(
        self, session: OperatorSession, snapshot: Snapshot, targets: Sequence[Target], for_real: bool
    ) -> list[Verdict]:
        """An unrouted event has no saga, and so no instance."""
        reactions = iter(super().decide(session, snapshot, [each for each in targets if each.saga], for_real))
        unrouted = reading.bare_rows(snapshot, self.settled_row_ids([each for each in targets if not each.saga]))

        def route(target: Target) -> Verdict:
            try:
                return _route_anew(session, snapshot, target, unrouted.get(target.row_id), for_real)
            except NotApplicable as refusal:
                return Verdict(target, refusal=str(refusal))

        return [next(reactions) if target.saga else route(target) for target in targets]

    def settled_row_ids(self, targets: Sequence[Target]) -> list[int]:
        return [target.row_id for target in targets if target.row_id]

    def row_meant(self, instance: Instance, row_id: int | None, settled: Row | None) -> Row | None:
        return next((row for row in instance.open_rows if row.id == row_id), settled)

    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None:
        fits = instance.kind == DefinitionKind.POLICY and row.status in (Status.FAILED, Status.REFUSED)
        return None if fits else self.no_row

    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast:
        return Forecast(f"{row.name} runs again, with its count of attempts cleared.")

    def apply(self, instance: Instance, row: Row, now: Micros) -> None:
        interventions.replay(instance, row, now)


def _route_anew(
    session: OperatorSession, snapshot: Snapshot, target: Target, row: Row | None, for_real: bool
) -> Verdict:
    if row is None or row.reason != Discard.UNROUTED:
        raise NotApplicable("It has been replayed already.")
    try:
        publication = _publication(session, snapshot, row)
        publication.headers = row.detail.headers
        rows = rows_for(current_routes(session.database, snapshot.connection), publication)
    except InputError as error:
        raise NotApplicable(str(error)) from None
    if not publication.is_emitted and (problem := next(filter(None, (r.detail.unroutable for r in rows)), None)):
        raise NotApplicable(problem)
    if not (recipients := [each.saga for each in rows if each.reason is None]):
        raise NotApplicable(f"Still nothing handles {row.name}.")
    if for_real:
        if not writing.change_reason(snapshot, row.id, Discard.UNROUTED, REPLAYED):
            raise NotApplicable("It has been replayed already.")
        publish(session.database, snapshot.connection, [publication], snapshot.now)
    held_up = next(filter(None, (obstacle(snapshot, saga) for saga in recipients)), None)
    return Verdict(target, None, Discard.UNROUTED, row, f"{row.name} goes to {listed(recipients)}.", (), True, held_up)


def _publication(session: OperatorSession, snapshot: Snapshot, row: Row) -> Publication:
    """The event of an unrouted row, as its sender would publish it now."""
    payload, event_id = documents.decode(row.payload or "{}"), row.key.partition(SEPARATOR)[2]
    cause = reading.bare_rows(snapshot, [row.cause_id] if row.cause_id else []).get(row.cause_id)
    catalog = session.catalog or Catalog()
    if cause and cause.calls_command:
        return emitted(catalog, cause, row.name, payload, int(event_id.rpartition("-")[2]))
    return published(catalog, row.name, payload, event_id, row)
