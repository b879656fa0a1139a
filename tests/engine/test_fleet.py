"""Transactions that really overlap on PostgreSQL. One is held open at a chosen moment while the others run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from sagaops import InputError, Refused
from sagaops_engine.runtime import claiming, session as worker_session, session_state
from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.inline import InlineRunner
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store import claims
from tests.engine.shop import Gate, domain_of, listener
from tests.support import wait_until


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


def new_session(app):
    return WorkerSession(app.database, app.catalog, app.settings)


def ids_of(claim):
    return sorted(job.row.correlation_id for job in claim.jobs)


def finish(session, claim):
    InlineRunner(JobExecutor(session)).run_all(claim.jobs)


@contextmanager
def held(call, owner=worker_session, name="save_records", after=False):
    """Runs `call` on a thread, which stops at the function `owner.name` for the length of the block.

    With `after`, it stops once that function's statements have run. The block gets the call's future.
    """
    gate, real, thread = Gate(), getattr(owner, name), []

    def stopping(database, connection, *arguments, **options):
        is_held = thread == [threading.get_ident()]
        if is_held and not after:
            gate.pass_through()
        result = real(database, connection, *arguments, **options)
        if is_held and after:
            database.dialect.flush(connection)
            gate.pass_through()
        return result

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(owner, name, stopping)
        future = pool.submit(lambda: (thread.append(threading.get_ident()), call())[1])
        gate.wait_for_arrival()
        try:
            yield future
        finally:
            gate.open()


def place(shop, ids, event="placed"):
    shop.app.publish_many((event, {"id": each}) for each in ids)


@pytest.mark.parametrize("event", ["placed", "paid"])
def test_a_claim_takes_the_next_instances_while_another_is_open(shop, event):
    if event == "paid":
        place(shop, "abcde")
        shop.app.drain()
    place(shop, "abcde", event)
    with held(lambda: new_session(shop.app).claim(2)) as slow:
        assert ids_of(new_session(shop.app).claim(2)) == ["c", "d"]
    assert (ids_of(slow.result()), ids_of(new_session(shop.app).claim(9))) == (["a", "b"], ["e"])


def test_a_new_instance_is_not_taken_again_by_way_of_its_later_event(shop):
    shop.publish("placed")
    with held(lambda: new_session(shop.app).claim(1)) as slow:
        shop.publish("paid")
        assert not new_session(shop.app).claim(9).found_any
    assert ids_of(slow.result()) == ["a"]


def test_two_claims_that_create_the_same_instance_lease_it_once(shop, engine, script):
    quick = new_session(shop.app)
    with engine.connect() as late:
        shop.app.publish("paid", {"id": "a"}, connection=late)
        shop.publish("placed")
        with held(lambda: new_session(shop.app).claim(9)) as slow:
            late.commit()  # Now the instance's oldest row is one that the slow claim does not hold.
            won = quick.claim(9)
    assert (ids_of(won), ids_of(slow.result())) == (["a"], [])
    finish(quick, won)
    assert (len(script.calls), shop.state()) == (2, "awaiting_shipment")


@pytest.mark.parametrize("event", ["placed", "paid"])
def test_a_claim_leaves_out_what_was_leased_while_its_statement_ran(shop, monkeypatch, event):
    if event == "paid":
        shop.send("placed")
    shop.publish(event)
    quick, real = new_session(shop.app), claims.lock_in_queues

    def with_an_old_snapshot(database, connection, *arguments):
        monkeypatch.undo()
        with database.write() as other:
            found = real(database, other, *arguments)
        assert ids_of(quick.claim(1)) == ["a"]
        return found

    monkeypatch.setattr(claims, "lock_in_queues", with_an_old_snapshot)
    assert ids_of(new_session(shop.app).claim(1)) == []


def test_commits_dispatches_and_cancels_go_on_beside_an_open_claim(make_shop, script):
    shop = make_shop(domains=[domain_of(script, {"Debit": []})])
    shop.send("placed", id="unwanted")
    shop.publish("placed", id="slow")
    with held(lambda: new_session(shop.app).claim(1), session_state, "save_effects", after=True):
        shop.app.dispatch("Debit")
        shop.publish("placed", id="unstarted")
        assert shop.find("unwanted").cancel() and shop.find("unstarted").cancel()
        quick = new_session(shop.app)
        finish(quick, quick.claim(9))
        assert (shop.state("unwanted"), shop.state("unstarted")) == ("cancelled", "cancelled")


def test_a_cancel_that_races_with_an_instances_first_claim_is_not_lost(shop, script):
    shop.publish("placed")
    slow_session = new_session(shop.app)
    with held(lambda: slow_session.claim(1)) as slow:
        assert shop.find().cancel()
    finish(slow_session, slow.result())
    assert (shop.state(), script.calls) == ("cancelled", [])


def test_commits_do_not_wait_for_each_others_totals(shop):
    place(shop, "ab")
    slow, quick = new_session(shop.app), new_session(shop.app)
    quick.shard = slow.shard
    first, second = slow.claim(1), quick.claim(1)
    with held(lambda: finish_here(slow, first), session_state, "save_effects", after=True):
        finish_here(quick, second)
        assert (shop.state("a"), shop.state("b")) == (None, "awaiting_payment")
    assert shop.instances.in_state("awaiting_payment").count() == 2


def finish_here(session, claim):
    executor = JobExecutor(session)
    session.commit([executor.execute(job, print) for job in claim.jobs])


def test_a_pause_returns_only_when_the_claims_that_missed_it_have_ended(make_shop):
    shop = make_shop(listener("told", []))
    shop.publish("placed")
    with ThreadPoolExecutor() as pool, held(lambda: new_session(shop.app).claim(1)):
        pausing = pool.submit(shop.app.operator.pause, shop.app.sagas[0])
        wait_until(lambda: not shop.app.operator.pause(shop.app.sagas[0], dry_run=True))
        shop.publish("placed", "told", id="b")
        assert [job.row.name for job in new_session(shop.app).claim(9).jobs] == ["told"]
        assert not pausing.done()
    assert pausing.result()
    assert [row.correlation_id for row in shop.app.operator.rows().having("status", "running")] == ["b", "a"]


def test_only_one_worker_at_a_time_finds_the_ids_of_a_sagas_events(make_app):
    heard = []
    app = make_app(listener("told", heard, correlate_by=lambda payload, _: payload["id"]))
    publisher = make_app()
    publisher.publish("told", {"id": "a", "turn": 1})
    slow_session = new_session(app)
    with held(lambda: slow_session.claim(9), claiming, "replace_unaddressed") as slow:
        publisher.publish("told", {"id": "a", "turn": 2})
        assert not new_session(app).claim(9).found_any
    finish(slow_session, slow.result())
    app.drain()
    assert heard == [{"id": "a", "turn": 1}]


def test_many_claims_at_once_run_each_step_once(shop, script):
    def work():
        session = new_session(shop.app)
        while session.seconds_until_due(leased_too=True) is not None:
            finish(session, session.claim(3))

    for event in ("placed", "paid", "shipped", "delivered"):
        place(shop, range(40), event)
    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(work) for _ in range(4)]:
            each.result()
    assert (len(script.calls), shop.instances.in_state("completed").count()) == (160, 40)


@pytest.mark.parametrize("was_refused", [False, True])
def test_callers_that_dispatch_with_one_key_at_once_run_the_command_once(make_app, script, was_refused):
    app = make_app(domains=[domain_of(script, {"Debit": []})])
    if was_refused:
        script.refuses("Debit")
        with pytest.raises(Refused):
            app.dispatch("Debit", idempotency_key="k")
        script.mend()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: app.dispatch("Debit", idempotency_key="k"), range(6)))
    assert (len(script.calls) - was_refused, sum(not each.duplicate for each in results)) == (1, 1)


def test_a_dispatch_that_races_with_one_of_other_arguments_is_refused(make_app, script):
    app = make_app(domains=[domain_of(script, {"Debit": []})])

    def debit(amount):
        return app.dispatch("Debit", {"amount": amount}, idempotency_key="k")

    with ThreadPoolExecutor() as pool, held(lambda: debit(1), claiming, "send_leased", after=True) as first:
        second = pool.submit(debit, 2)
        with app.database.read() as watcher:
            wait_until(lambda: watcher.exec_driver_sql("SELECT 1 FROM pg_locks WHERE NOT granted").all())
    with pytest.raises(InputError, match="other arguments"):
        second.result()
    assert (first.result().duplicate, script.calls) == (False, ["Debit"])
