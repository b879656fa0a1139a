"""A large commit is written in parts, and is still one transaction."""

from unittest.mock import patch

import psycopg
import pytest

from sagaops import CHILDREN, FAIL, LedgerError, Saga, during, start_with
from sagaops_engine.runtime import committing
from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store.dialects.postgres_pipeline import PostgresPipeline
from tests.support import wait_until

SIZE = 7


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(committing, "_FIRST_PART", 1)


def run_what_is_due(app):
    session = WorkerSession(app.database, app.catalog, app.settings)
    return session, [JobExecutor(session).execute(job, print) for job in session.claim(SIZE).jobs]


def run_starts(shop):
    shop.app.publish_many(("placed", {"id": each}) for each in range(SIZE))
    return run_what_is_due(shop.app)


def started(shop):
    return shop.instances.in_state("awaiting_payment").count(), shop.app.operator.rows().where("is:open").count()


def before_the_last_result(monkeypatch, results, action):
    apply = committing._apply

    def applying(session, instance, result, *rest):
        if result is results[-1]:
            monkeypatch.setattr(committing, "_apply", apply)
            action()
        return apply(session, instance, result, *rest)

    monkeypatch.setattr(committing, "_apply", applying)


def test_an_error_in_the_worker_takes_back_the_parts_that_it_has_sent(shop, monkeypatch):
    session, results = run_starts(shop)
    before_the_last_result(monkeypatch, results, lambda: 1 / 0)
    pool = shop.app.database.engine.pool
    with pytest.raises(ZeroDivisionError):
        session.commit(results)
    assert (started(shop), shop.app.database.engine.pool) == ((0, SIZE), pool)
    session.commit(results)
    assert [shop.fate("placed", each) for each in range(SIZE)] == ["processed"] * SIZE


class Line(Saga):
    correlate_by, finish_with = "id", "picked"

    @start_with("line_added")
    def add(self, payload): ...

    @during("picking", on="picked")
    def pick(self, payload): ...


class Order(Saga):
    correlate_by, finish_with = "id", "packed"

    @start_with("placed")
    def split(self, payload):
        self.start_child(Line, {"id": "x"})

    @during("picking", on=CHILDREN, timeout=100, on_timeout=FAIL)
    def gather(self, children): ...

    @during("picking", on="noted")
    def note(self, payload):
        self.stay()


def test_a_parents_timer_does_not_find_a_child_finished_before_its_report(drive, clock):
    orders = drive(Order, Line)
    orders.send("placed")
    orders.publish("picked", id="x")
    orders.publish("noted")
    clock.advance(101)
    session, results = run_what_is_due(orders.app)
    (noted,) = [each.job for each in results if each.job.row.name == "noted"]
    noted.version = None  # As after a failed commit. The parent is read again, so its timer may fire.
    session.commit(results)
    orders.wait(2)
    assert (len(results), orders.state()) == (2, "packed")


class TestOnPostgres:
    @pytest.fixture
    def database_url(self, postgres_url):
        return postgres_url

    @pytest.fixture
    def admin(self, postgres_url):
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            yield connection

    def test_the_error_of_the_first_part_is_raised_and_no_later_part_is_kept(self, shop, admin):
        session, results = run_starts(shop)
        first = results[0].job.row.id
        admin.execute(f"ALTER TABLE sagaops_ledger ADD CONSTRAINT unlucky CHECK (id <> {first} OR settled_at IS NULL)")
        try:
            with pytest.raises(LedgerError, match="unlucky"):
                session.commit(results)
        finally:
            admin.execute("ALTER TABLE sagaops_ledger DROP CONSTRAINT unlucky")
        assert started(shop) == (0, SIZE)
        session.commit(results)
        assert started(shop)[0] == SIZE

    def test_the_worker_waits_for_no_parts_answer(self, shop, monkeypatch):
        """A proxy would count a round trip whenever an answer happened to pass before the next part."""
        monkeypatch.setattr("sagaops_engine.store.dialects.postgres_sessions._TRUSTED_SECONDS", 600)
        session, results = run_starts(shop)
        with patch.object(PostgresPipeline, "_receive", autospec=True, side_effect=PostgresPipeline._receive) as waits:
            session.commit(results)
        assert (waits.call_count, started(shop)[0]) == (2, SIZE)

    def test_the_server_writes_the_earlier_parts_and_then_counts_a_frozen_worker_as_idle(
        self, shop, admin, monkeypatch
    ):
        session, results = run_starts(shop)
        idle_after_a_write = (
            "SELECT FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction' "
            "AND query ~ '^(UPDATE|INSERT INTO) .*sagaops_ledger'"
        )
        seen = []
        before_the_last_result(
            monkeypatch, results, lambda: seen.append(wait_until(lambda: admin.execute(idle_after_a_write).rowcount))
        )
        session.commit(results)
        assert (len(seen), started(shop)[0]) == (1, SIZE)
