"""Reads and changes a service for an operator."""

from sqlalchemy import BigInteger, func, literal, select

from sagaops_engine.decisions.services.rows import pause_name, queue_name
from sagaops_engine.decisions.services.state import ServiceState, bring_up, review, under_way
from sagaops_engine.store import services
from sagaops_engine.store.operating.planning import along
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger
from sagaops_engine.values.times import Micros


def read_state(snapshot: Snapshot, name: str) -> tuple[ServiceState, int]:
    """As the next worker to look will find it, and how many calls are under way."""
    stored = services.send_for_service(snapshot.database, snapshot.connection, name)()
    review(stored.state, stored.calls, stored.is_work_waiting, snapshot.now)
    return stored.state, len(under_way(stored.calls))


def count_waiting(snapshot: Snapshot, name: str, limit: int, *, once: bool) -> int:
    """Of the `once` commands, or of all other rows."""
    rows = along(select(ledger.c.id), ledger, "service").where(ledger.c.service == queue_name(name, once=once))
    return snapshot.count(rows.order_by(ledger.c.saga, ledger.c.id).limit(literal(limit, BigInteger)))


def waiting_of_saga(snapshot: Snapshot, name: str, saga: str, limit: int) -> tuple[int, Micros | None]:
    """How many of one saga's rows wait, and when the oldest was recorded."""
    queues = [queue_name(name, once=once) for once in (False, True)]
    rows = along(select(ledger.c.recorded_at), ledger, "service").where(
        ledger.c.service.in_(queues), ledger.c.saga == saga
    )
    found = rows.order_by(*ledger.c["service", "saga", "id"]).limit(literal(limit, BigInteger)).subquery()
    ((count, since),) = snapshot.all(select(func.count(), func.min(found.c.recorded_at)))
    return count, since


def mark_up(snapshot: Snapshot, name: str) -> None:
    """Ends any outage. The work then returns gradually, as after a probe."""
    database, connection = snapshot.database, snapshot.connection
    if services.lock(database, connection, name, wait=True):
        stored = services.send_for_service(database, connection, name)()
        review(stored.state, stored.calls, stored.is_work_waiting, snapshot.now)
        bring_up(stored.state, snapshot.now, snapshot.pauses.get(pause_name(name)))
        services.write(database, connection, name, stored.state, set(stored.calls) - set(under_way(stored.calls)))
