"""`app.wait` and `app.wait_async`."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from sagaops import App, Domain, InputError, Leg, NotFoundError, RetryPolicy, Saga, SchemaError, during, start_with
from sagaops.testing import Harness
from tests.effort import record_statements
from tests.support import running, wait_until


class Order(Saga):
    correlate_by = "id"
    finish_with = "done"
    retry_policy = RetryPolicy(max_attempts=1)

    @start_with("placed")
    def place(self, payload):
        self.context["total"] = payload.get("total", 0) + 1

    @during("placed", on="pay")
    def pay(self, payload):
        if payload.get("declined"):
            self.fail("declined")

    @during("paid", on="pack")
    def pack(self, payload): ...

    @during("packed", on="ship")
    async def ship(self, payload): ...


EVENTS = ("placed", "pay", "pack", "ship")


@pytest.fixture
def app(make_app):
    return make_app(Order)


def run(app, *events, **payload):
    app.publish_many((name, {"id": 1, **payload}) for name in events)
    app.drain()


def is_polling():
    return any(thread.name == "sagaops-waiters" for thread in threading.enumerate())


def test_an_id_that_has_not_started_is_waited_for_until_it_finishes(app):
    with ThreadPoolExecutor() as threads, running(app.worker()):
        waiting = threads.submit(app.wait, Order, 1)
        wait_until(is_polling)
        app.publish_many((name, {"id": 1, "total": 4}) for name in EVENTS)
        assert (waiting.result().state, waiting.result().context) == ("done", {"total": 5})
    wait_until(lambda: not is_polling())


def test_until_is_met_in_or_past_any_of_its_states_and_by_a_rollback(app):
    run(app, "placed", "pay", "pack")
    for until in ("packed", "paid", ["done", "placed"]):
        assert app.wait(Order, 1, until=until, timeout=0).state == "packed"
    run(app, "placed", "pay", id=2, declined=True)
    assert app.wait(Order, 2, until="paid", timeout=0).state == "compensated"


def test_a_timeout_says_where_the_instance_stands(app):
    with pytest.raises(TimeoutError, match=r"Order '1' did not finish within 0 seconds\. It has not started"):
        app.wait(Order, 1, timeout=0)
    run(app, "placed")
    with pytest.raises(TimeoutError, match=r"did not reach 'paid' within 0\.02 seconds\. It is in 'placed'"):
        asyncio.run(app.wait_async(Order, 1, until="paid", timeout=0.02))


def test_a_suspension_ends_the_wait_unless_a_resume_or_a_cancel_is_queued(app):
    app.publish("placed", {"id": 1, "total": "text"})
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(app.wait, Order, 1)
        app.drain()
        assert waiting.result().suspended
    for action in ("resume", "cancel"):
        getattr(app.wait(Order, 1, timeout=0), action)()
        with pytest.raises(TimeoutError):
            app.wait(Order, 1, timeout=0.01)
        app.drain()
    assert app.wait(Order, 1, timeout=0).state == "cancelled"


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ((Order, 1, "paied"), InputError, "Order has no state 'paied'. Did you mean 'paid'"),
        ((Order, 1, 3), InputError, "until is a state"),
        ((Order, 1, None, -1), InputError, "timeout must be"),
        ((Order, None), InputError, "id"),
        (("Ordre", 1), NotFoundError, "Did you mean 'Order'"),
    ],
)
def test_a_mistake_is_refused(sqlite_url, arguments, error, message):
    with pytest.raises(error, match=message):
        App(sqlite_url, [Order]).wait(*arguments)


def test_a_ledger_without_tables_is_an_error_and_no_timeout(postgres):
    with postgres.database() as url, pytest.raises(SchemaError):
        App(url, [Order]).wait(Order, 1)


def test_an_app_without_the_code_can_wait(app, make_app):
    run(app, "placed", "pay")
    web = make_app()
    assert web.wait("Order", 1, until="paid").state == "paid"
    with pytest.raises(InputError, match="Did you mean 'paid'"):
        web.wait("Order", 1, until="paied")


def test_a_process_manager_can_be_waited_for(make_app):
    domain = Domain("Shop", external=["Opened", "Paid", "Closed"])
    legs = [Leg("Paid", source="open", target="paid")]
    domain.process_manager("Flow", correlate_by="id", starts_on="Opened", ends_on="Closed", legs=legs)
    app = make_app(domains=[domain])
    run(app, "Opened", "Paid")
    assert not app.wait("Flow", 1, until="open").finished
    run(app, "Closed")
    assert app.wait("Flow", 1).finished


def test_a_pruned_instance_has_its_end_state_and_no_context(app):
    run(app, *EVENTS)
    assert app.prune(older_than=0) == 1
    instance = app.wait(Order, 1, until="paid", timeout=0)
    assert (instance.state, instance.finished, instance.context) == ("done", True, None)


@pytest.mark.parametrize("rule", ["id", lambda payload, event: payload["id"]], ids=["path", "function"])
def test_a_finished_run_is_no_answer_while_the_start_of_the_next_is_pending(make_app, rule):
    class Visit(Saga):
        correlate_by = rule
        finish_with = "done"

        @start_with("came", again=True)
        def come(self, payload):
            self.context["visit"] = payload["visit"]

    worker, web = make_app(Visit), make_app()
    for visit in (1, 2):
        web.publish("came", {"id": 1, "visit": visit}, event_id=visit)
        with pytest.raises(TimeoutError):
            web.wait("Visit", 1, until="done", timeout=0.01)
        worker.drain()
        assert web.wait("Visit", 1, timeout=0).context == {"visit": visit}


def test_an_unfinished_run_is_no_answer_either_and_a_start_that_fails_is_one(make_app):
    class Returning(Order):
        @start_with("placed", again=True)
        def place(self, payload):
            self.context["total"] = payload["total"] + 1

    app = make_app(Returning)
    app.publish_many((name, {"id": 1, "total": 1}, name) for name in EVENTS[:-1])
    app.drain()
    app.publish_many([("ship", {"id": 1}, "ship"), ("placed", {"id": 1, "total": "none"}, "second")])
    with pytest.raises(TimeoutError, match="a new start"):
        app.wait(Returning, 1, until="paid", timeout=0)
    app.drain()
    assert app.wait(Returning, 1, until="paid", timeout=0).suspended


def test_a_step_cannot_wait(sqlite_url):
    class Waiting(Order):
        def place(self, payload):
            app.wait(Waiting, 2)

    app = App(sqlite_url, [Waiting])
    run(app, "placed")
    assert "cannot call app.wait" in app.wait(Waiting, 1).error


def test_a_thousand_waiters_share_one_connection_and_a_few_statements(app, make_app, monkeypatch):
    web, connections = make_app(Order), []
    web.close()
    event.listen(web.database.engine, "connect", lambda *_: connections.append(1))
    app.publish_many((name, {"id": each}) for each in range(1000) for name in EVENTS[:2])
    app.drain()
    looks = record_statements(monkeypatch, web.database)

    async def wait_for_all():
        return await asyncio.gather(*(web.wait_async(Order, each, until="paid") for each in range(1000)))

    assert [each.correlation_id for each in asyncio.run(wait_for_all())] == [*map(str, range(1000))]
    assert len(connections) == 1 and 0 < len(looks) < 200


def test_a_cancelled_waiter_leaves_the_others_waiting(app):
    async def cancel_one():
        cancelled, kept = (asyncio.create_task(app.wait_async(Order, 1, timeout=None)) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.to_thread(run, app, *EVENTS)
        return cancelled.cancelled(), (await kept).state

    assert asyncio.run(cancel_one()) == (True, "done")
    wait_until(lambda: not is_polling())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_child_can_both_wait_after_a_fork(app):
    run(app, "placed")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(app.wait, Order, 1)
        wait_until(is_polling)
        if not (child := os.fork()):
            try:
                os._exit(app.wait(Order, 1, until="placed", timeout=5).state != "placed")
            finally:
                os._exit(2)
        status = os.waitpid(child, 0)[1]
        run(app, *EVENTS[1:])
        assert (status, waiting.result().state) == (0, "done")


def test_under_the_harness_a_wait_runs_what_is_due():
    app = App("never-opened.db", [Order])

    async def handler():
        await app.publish_many_async((name, {"id": 1}) for name in EVENTS)
        return await app.wait_async(Order, 1)

    with Harness(app):
        assert asyncio.run(handler()).state == "done"
        app.publish("placed", {"id": 2})
        with ThreadPoolExecutor() as threads:
            assert threads.submit(app.wait, Order, 2, "placed").result().state == "placed"
