import threading
import tracemalloc
from contextlib import closing

import pytest
from sqlalchemy import select

from sagaops import App, Domain, InputError, LedgerError, Operator, SchemaError
from sagaops_engine.store import copying
from tests.operating.shop import bank, order_saga, send
from tests.support import running


@pytest.fixture(params=["to sqlite", "to postgres"])
def target(request, tmp_path):
    if request.param == "to sqlite":
        return str(tmp_path / "copy.db")
    return request.getfixturevalue("postgres_url") + "?schema=the_copy"


def contents(app):
    with app.database.read() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in copying.tables()
            if table.name != "sagaops_operations"
        }


def test_a_copy_has_every_record_unmasked_and_gives_out_no_id_twice(app, world, clock, target, database_url):
    send(app, "A\t1\\N\n😀", "placed", "paid", parts=0, password="hunter22", big=10**30).add_note("a note")
    newest = max(row.id for row in send(app, "gone", "placed", "paid", "packed", "shipped").history())
    app.operator.erase("gone")
    with Operator(database_url, mask=True) as masked:
        result = masked.copy(target, "moving")
    with closing(App(target, [order_saga(world)], [bank(world)], clock=clock)) as moved:
        assert contents(moved) == contents(app) and "hunter22" in str(contents(moved))
        assert result.counts["ledger"] == app.operator.rows().count()
        assert [each.action for each in moved.operator.audit().items] == ["copy", "erase", "note"]
        assert app.operator.audit().items[0].reason == "moving"
        assert send(moved, "A2", "placed").history()[0].id > newest
        assert moved.publish("placed", {"id": "gone"})[0].outcome == "erased"


def test_running_work_is_taken_up_from_the_copy_and_a_once_command_is_in_doubt(make_app, target):
    started, may_end, keys = threading.Semaphore(0), threading.Event(), []
    domain = Domain("Bank")

    def call(command, **_):
        keys.append(command.idempotency_key)
        if len(keys) <= 2:
            started.release()
            may_end.wait(30)

    for name, effect in (("Wire", "once"), ("Mail", "idempotent")):
        domain.command(f"{name}.Send", effect=effect)(lambda command, **_: call(command))
        domain.policy(name, on="asked", trigger=f"{name}.Send")
    app = make_app(domains=[domain])
    app.publish("asked", {})
    with running(app.worker(4)):
        assert started.acquire(timeout=30) and started.acquire(timeout=30)
        assert app.operator.copy(target).live_workers == 1
        may_end.set()
    with closing(App(target, domains=[domain])) as restored:
        restored.drain()
        rows = {row.saga: row for row in restored.operator.rows()}
        assert (rows["Wire"].status, rows["Mail"].status) == ("in_doubt", "processed")
        assert keys[2:] == [rows["Mail"].idempotency_key] and keys[2] in keys[:2]


def test_what_commits_during_a_copy_is_in_none_of_its_tables(app, target):
    send(app, "before", "placed")
    numbers = iter(range(100))
    app.operator.copy(target, on_progress=lambda *_: send(app, next(numbers), "placed"))
    with Operator(target) as copy:
        assert {row.correlation_id for row in copy.rows()} == {each.correlation_id for each in copy.instances()}
        assert copy.instances().count() == copy.overview().sagas[0].total + copy.overview().sagas[1].total == 1
    assert app.operator.instances().count() > 5


def test_an_interrupted_copy_leaves_no_ledger_and_can_be_made_again(app, target):
    send(app, "A1", "placed")

    def interrupt(table, *_):
        if table == "ledger":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        app.operator.copy(target, on_progress=interrupt)
    with pytest.raises(SchemaError, match=r"no database|no sagaops tables"), Operator(target) as copy:
        copy.overview()
    assert app.operator.copy(target).counts["instances"] == 1


def test_a_copy_that_loses_a_record_is_not_kept(app, target, monkeypatch):
    send(app, "A1", "placed")
    monkeypatch.setattr(copying._CopiedRecords, "counting", lambda _, table, records: list(records)[1:])
    with pytest.raises(LedgerError, match=r"counts differ in .*ledger"):
        app.operator.copy(target)
    with pytest.raises(SchemaError), Operator(target) as copy:
        copy.overview()


def test_only_an_empty_ledger_takes_a_copy(app, world, target, database_url):
    send(app, "A1", "placed")
    with closing(App(target, [order_saga(world)])) as other:
        other.migrate()
        app.operator.copy(target)
        send(app, "A2", "placed")
        for dry_run in (True, False):
            with pytest.raises(InputError, match="is not empty"):
                app.operator.copy(target, dry_run=dry_run)
        assert other.operator.instances().count() == 1
    with pytest.raises(InputError, match="is the ledger itself"):
        app.operator.copy(database_url)


def test_a_copy_holds_few_payloads_in_memory(app, tmp_path):
    app.publish_many(("placed", {"id": number, "text": "x" * 200_000}) for number in range(100))
    app.operator.copy(tmp_path / "imports.db")
    tracemalloc.start()
    try:
        app.operator.copy(tmp_path / "copy.db")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_target_that_an_app_with_secret_words_has_migrated_is_empty(app, world, tmp_path):
    send(app, "a", "placed")
    with closing(App(tmp_path / "copy.db", [order_saga(world)], secret_keys=["iban"])) as moved:
        moved.migrate()
        app.operator.copy(str(tmp_path / "copy.db"))
        assert moved.instances().count() == 1
