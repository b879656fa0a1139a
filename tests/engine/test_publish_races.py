"""On PostgreSQL, an event is stored once and answered truly, whatever commits between two statements of its publish."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest
from sqlalchemy import text

from sagaops_engine.errors import LedgerLockedError
from sagaops_engine.runtime import shared_commits
from sagaops_engine.store import deliveries, versions
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating import erasing
from tests.engine.shop import domain_of, fate, ledger, listener
from tests.engine.test_aliases import payment_saga
from tests.engine.test_routing import escrow
from tests.support import wait_until

pytestmark = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture
def after(monkeypatch):
    """Runs an action once, when a function next returns."""

    def arrange(owner, name, action):
        function = getattr(owner, name)

        def followed(*arguments):
            monkeypatch.setattr(owner, name, function)
            result = function(*arguments)
            action()
            return result

        monkeypatch.setattr(owner, name, followed)

    return arrange


def test_its_routes_were_read_by_a_transaction_that_commits_only_after_the_insert(drive, after):
    escrows = drive(escrow())
    escrows.send("opened")
    database = escrows.app.database
    with ExitStack() as upkeep:
        connection = upkeep.enter_context(database.write())
        versions.outdate_routes(database, connection)
        versions.current_routes(database, connection)
        after(deliveries, "insert", upkeep.close)
        assert escrows.publish("opened", "funded") == ["duplicate", "accepted"]
    escrows.app.drain()
    assert escrows.state() == "closing"


def test_the_event_that_it_conflicts_with_gets_its_instance_meanwhile(drive, script, after):
    payments = drive(payment_saga(script))
    payments.app.publish("succeeded", {"data": {"id": "pi_a"}, "amount": 1}, event_id="e")
    payments.app.drain()
    payments.publish("requested")
    after(deliveries, "insert", drive(payment_saga(script)).app.drain)
    payments.app.publish("succeeded", {"data": {"id": "pi_a"}, "amount": 2}, event_id="e")
    payments.app.drain()
    assert [row.payload["amount"] for row in ledger(payments.app) if fate(row) == "conflict"] == [2]


def test_it_meets_a_lock_after_its_insert_has_committed(make_app, engine, script, after):
    bank = domain_of(script, {"Pay": []})
    bank.policy("OnTick", on="tick", trigger="Pay")
    worker, web = make_app(listener("go", []), domains=[bank]), make_app()
    web.publish("go", {"id": "a", "n": 1})
    with engine.connect() as other:
        web.publish("go", {"id": "a", "n": 2}, connection=other)
        after(shared_commits, "_hand_out_error", other.commit)
        receipts = web.publish_many([("tick", {}), ("go", {"id": "new"}), ("go", {"id": "a", "n": 2})])
    worker.drain()
    assert ([each.outcome for each in receipts], script.calls) == (["accepted", "accepted", "conflict"], ["Pay"])


def test_a_second_try_still_notes_who_got_an_event_by_alias(drive, script, engine, after):
    payments, webhook = drive(payment_saga(script)), ("succeeded", {"data": {"id": "pi"}}, "e")
    payments.send("requested", intent="pi")
    with engine.connect() as other:
        payments.app.publish("requested", {"id": "z"}, connection=other)
        after(shared_commits, "_hand_out_error", other.commit)
        payments.app.publish_many([webhook, ("requested", {"id": "z"})])
    payments.app.drain()
    payments.send("requested", id="b", intent="pi")
    (again,) = payments.app.publish_many([webhook])
    assert (again.correlation_id, again.outcome) == ("a", "duplicate")


def test_an_erasure_is_under_way_and_is_then_refused(drive, after):
    escrows, outcomes = drive(escrow()), []
    escrows.send("closed")
    after(Database, "wait_for_open_writers", lambda: outcomes.extend(escrows.send("opened")))
    assert not escrows.find().erase("asked to")
    assert (outcomes, escrows.publish("funded"), escrows.state()) == (["accepted"], ["accepted"], "holding")


def test_an_erasure_gives_up_while_a_caller_has_yet_to_commit_an_event(drive, engine, monkeypatch):
    escrows = drive(escrow())
    escrows.send("closed")
    monkeypatch.setattr("sagaops_engine.store.database.LOCK_TIMEOUT", 0.1)
    with engine.begin() as caller:
        escrows.app.publish("funded", {"id": "a"}, connection=caller)
        with pytest.raises(LedgerLockedError, match="still open"):
            escrows.find().erase("asked to")
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM sagaops_erasures")) == 0
    assert [row.name for row in ledger(escrows.app)] == ["closed", "funded"]
    assert escrows.find().erase("asked to")
    assert ledger(escrows.app) == []


def test_an_erasure_has_deleted_its_rival_and_has_yet_to_commit(drive, engine, after):
    escrows, redeliveries = drive(escrow()), []
    escrows.send("opened", "funded", "closed")

    def is_waiting():
        with engine.connect() as connection:
            waits = (
                "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
            )
            return connection.scalar(text(waits))

    with ThreadPoolExecutor() as threads:
        after(
            erasing,
            "erase",
            lambda: (redeliveries.append(threads.submit(escrows.publish, "opened")), wait_until(is_waiting)),
        )
        assert escrows.find().erase("asked to")
    assert (redeliveries[0].result(), ledger(escrows.app)) == (["erased"], [])


def test_an_erasure_waits_for_a_caller_whose_snapshot_is_older(drive, engine, monkeypatch):
    escrows, seen, looks = drive(escrow()), [], count(1)
    escrows.send("opened", "funded", "closed")
    dialect = escrows.app.database.dialect
    open_snapshots = dialect.open_snapshots
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as caller:
        caller.execute(text("SELECT 1"))

        def look(connection):
            if next(looks) == 3:  # Only a wait that has found the caller looks so often.
                seen.extend(escrows.app.publish("opened", {"id": "a"}, connection=caller))
                caller.commit()
            return open_snapshots(connection)

        monkeypatch.setattr(dialect, "open_snapshots", look)
        assert escrows.find().erase("asked to")
    assert ([each.outcome for each in seen], ledger(escrows.app)) == (["duplicate"], [])
