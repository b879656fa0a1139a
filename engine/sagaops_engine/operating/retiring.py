"""`retire`: ends the routing of events to a saga, process manager or policy that is gone for good."""

from sagaops_engine.operating.actions import ActionResult
from sagaops_engine.operating.desk import Desk, known_name
from sagaops_engine.operating.wording import counted
from sagaops_engine.store import versions
from sagaops_engine.store.operating import writing
from sagaops_engine.store.operating.instance_search import search_instances
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.text import storable


def retire(desk: Desk, saga: str | type, reason: str | None, dry_run: bool) -> ActionResult:
    with desk.reading() if dry_run else desk.writing(exclusive=True) as snapshot:
        name, operation_id = known_name(snapshot, saga, any_kind=True), None
        if refusal := _refusal(snapshot, name):
            return ActionResult(action="retire", saga=name, correlation_id="", taken=False, reason=refusal)
        effect = "It collects no more events."
        if uncollected := writing.count_uncollected(snapshot, name):
            effect += f" What no worker has looked at is discarded: {counted(uncollected, 'event')}."
        unfinished = search_instances(snapshot, [Term("saga", (name,)), Term("is", ("active",))]).count(None)
        warning = f"It has {counted(unfinished, 'unfinished instance')}, which only its code can finish or roll back."
        if not dry_run:
            versions.retire(snapshot.database, snapshot.connection, name, snapshot.now)
            writing.discard_uncollected(snapshot, name)
            operation_id = writing.record_operation(snapshot, desk.actor, "retire", reason and storable(reason), name)
        return ActionResult(
            action="retire",
            saga=name,
            correlation_id="",
            taken=True,
            effect=effect,
            warnings=(warning,) if unfinished else (),
            operation_id=operation_id,
        )


def _refusal(snapshot: Snapshot, name: str) -> str | None:
    if not snapshot.outline(name).steps_for:
        return f"{name} is a command, which collects no events."
    if name not in versions.current_routes(snapshot.database, snapshot.connection).versions:
        return f"{name} is already retired."
    if snapshot.takers(name):
        return f"A live worker runs {name}. Deploy code without it first."
    return None
