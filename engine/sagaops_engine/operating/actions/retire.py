"""`retire`: ends the routing of events to a saga, process manager or policy that is gone for good."""

from sagaops_engine.operating.actions.base import Forecast, SagaAction
from sagaops_engine.store import versions
from sagaops_engine.store.operating import writing
from sagaops_engine.store.operating.instance_search import search_instances
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.text import counted


class Retire(SagaAction):
    is_final, asks_first = True, True

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        if not snapshot.outline(saga).steps_for:
            return f"{saga} is a command, which collects no events."
        if saga not in versions.current_routes(snapshot.database, snapshot.connection).versions:
            return f"{saga} is already retired."
        if snapshot.workers_for(saga):
            return f"A live worker runs {saga}. Deploy code without it first."
        return None

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        effect = "It collects no more events."
        if uncollected := writing.count_uncollected(snapshot, saga):
            effect += f" What no worker has looked at is discarded: {counted(uncollected, 'event')}."
        unfinished = search_instances(snapshot, [Term("saga", (saga,)), Term("is", ("active",))]).count(None)
        warning = f"It has {counted(unfinished, 'unfinished instance')}, which only its code can finish or roll back."
        return Forecast(effect, (warning,) if unfinished else ())

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        versions.retire(snapshot.database, snapshot.connection, saga, snapshot.now)
        writing.discard_uncollected(snapshot, saga)
