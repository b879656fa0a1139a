"""Every secret here begins with ZZ, so that one search of every table finds any that is left."""

import re
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from sagaops import (
    CHILDREN,
    Action,
    Alias,
    App,
    DispatchError,
    Domain,
    LedgerError,
    NotFoundError,
    Saga,
    compensation,
    during,
    start_with,
)
from sagaops_engine.store.dialects import sqlite
from sagaops_engine.store.operating import erasing
from sagaops_engine.store.running import ListedTry, write_running
from sagaops_engine.store.schema import metadata
from tests.orders import NO_RETRY
from tests.support import running, wait_until

ID, DAY = "ZZid'\"é", 86400


class Account(Saga):
    correlate_by, finish_with, retry_policy = "id", "closed", NO_RETRY

    @start_with("opened", compensate="undo")
    def open(self, payload):
        self.context.update(payload)
        if alias := payload.get("card"):
            self.alias("card", alias)
            self.publish("heard_by_nobody", {"name": payload["name"]})

    @during("open", on="charged", correlate_by=Alias("card", "card"))
    def charge(self, payload):
        if payload.get("error"):
            raise ValueError(payload["error"])

    @during("charged", on="closing")
    def close(self, payload):
        if payload.get("why"):
            self.fail(payload["why"])

    @compensation
    def undo(self): ...


class Parcel(Saga):
    correlate_by, finish_with, retry_policy = "id", "sent", NO_RETRY

    @start_with("packed")
    def pack(self, payload):
        pass

    @during("sending", on="posted")
    def post(self, payload):
        if payload.get("lost"):
            self.fail(payload["lost"])


class Basket(Saga):
    correlate_by, finish_with, retry_policy = "id", "done", NO_RETRY

    @start_with("filled")
    def split(self, payload):
        for parcel in payload["parcels"]:
            self.start_child(
                Parcel, {"id": parcel.replace("!", "ZZ")}
            )  # So that the parent's payload has no child's id.

    @during("waiting", on=CHILDREN)
    def gather(self, children): ...


@pytest.fixture
def app(make_app, clock):
    return make_app(Account, Parcel, Basket, clock=clock)


def secrets_in(app):
    with app.database.read() as connection:
        dump = {table.name: str(connection.execute(select(table)).all()) for table in metadata.sorted_tables}
    return {(name, secret) for name, text in dump.items() for secret in re.findall(r"ZZ[a-z_]*", text)}


def files_with_secrets(app):
    path = app.database.address.path
    files = (Path(f"{path}{ending}") for ending in ("", "-wal")) if path else ()
    return [each.name for each in files if re.search(b"ZZ[a-z_]{2}", each.read_bytes())]


def send(app, *events):
    receipts = [
        receipt for name, payload, *event_id in events for receipt in app.publish_many([(name, payload, *event_id)])
    ]
    app.drain()
    return [receipt.outcome for receipt in receipts]


OPENED = ("opened", {"id": ID, "card": "ZZalias", "name": "ZZcontext"}, "ZZevent_id")
CHARGED = ("charged", {"card": "ZZalias", "error": "ZZerror"})
CLOSING = ("closing", {"id": ID, "why": "ZZrollback"})
UNROUTED = ("no_such_event", {"id": ID, "text": "ZZunrouted"})


def live_a_full_life(app):
    operator = app.operator
    app.publish(*OPENED[:2], event_id=OPENED[2], headers={"user": "ZZheader"})
    send(app, ("opened", {"id": "other"}), CHARGED, UNROUTED, ("opened", {"id": ID, "name": "ZZconflict"}))
    account = operator.find(ID)
    account.add_note("ZZnote")
    operator.add_note(account.failure, f"first seen with {ID}, card ZZalias")
    account.edit({"old": "ZZold_value"}, reason="ZZedit_reason")
    account.edit({"old": "ZZnew_value"})
    operator.instances().where("context.name:ZZcontext").preview(Action("note", "ZZbulk")).run()
    operator.preview(Action("note", f"like {ID}"), [account, operator.find("other")]).run()
    operator.pause("Account", f"while we look at {ID}.")
    operator.unpause("Account")
    account.resume(payload={"card": "ZZalias", "fixed": "ZZreplaced"}, reason="ZZresume_reason")
    operator.publish(*CLOSING, reason="ZZpublish_reason")
    app.drain()
    send(app, ("charged", {"card": "ZZalias", "text": "ZZlate"}, "ZZlate_id"))
    assert operator.find(ID).reason == "ZZrollback"


def test_nothing_of_an_erased_instance_is_left_in_any_table_or_file(app):
    live_a_full_life(app)
    planted = {secret[2:] for _, secret in secrets_in(app)}
    assert planted == {
        *("id", "alias", "context", "event_id", "error", "rollback", "unrouted", "header", "conflict", "note", "late"),
        *("old_value", "new_value", "edit_reason", "bulk", "replaced", "resume_reason", "publish_reason", "late_id"),
    }
    result = app.operator.erase(ID, reason=f"request 7 from {ID}")
    assert result and secrets_in(app) == set()
    assert files_with_secrets(app) == []
    entry = app.operator.operation(result.operation_id)
    assert (entry.action, entry.reason, entry.outcomes) == ("erase", "request 7 from (erased)", {"done": 1})
    assert [note.text for note in app.operator.find("other").notes()] == ["like (erased)"]
    assert {saga.name: saga.total for saga in app.operator.overview().sagas}["Account"] == 1
    with pytest.raises(NotFoundError, match="One of Account was erased"):
        app.operator.find(ID)


def test_a_replay_of_its_events_starts_nothing_and_stores_nothing(app):
    live_a_full_life(app)
    app.operator.find(ID).erase()
    assert send(app, OPENED, CHARGED, CLOSING, UNROUTED) == ["erased"] * 3
    assert "was erased" in app.operator.publish(*CLOSING, reason=f"for {ID}").warnings[0]
    assert secrets_in(app) == set()
    assert send(app, ("opened", {"id": "next"}), ("packed", {"id": ID})) == ["accepted"] * 2


def test_a_dry_run_and_a_refusal_change_nothing(app):
    send(app, OPENED)
    before = secrets_in(app)
    assert "has not finished" in app.operator.erase(ID).reason
    assert send(app, ("charged", {"card": "ZZalias"}), ("closing", {"id": ID})) == ["accepted"] * 2
    assert app.operator.erase(ID, dry_run=True) and secrets_in(app) == before
    assert app.operator.audit().items == []


def test_what_pruning_has_left_is_erased(app, clock):
    send(app, OPENED, ("charged", {"card": "ZZalias"}, "ZZcharge_id"), ("closing", {"id": ID}))
    clock.advance(DAY)
    assert app.prune(60) == 1 and ("sagaops_instances", "ZZid") in secrets_in(app)
    assert app.operator.erase(ID) and secrets_in(app) == set()
    assert {saga.name: saga.total for saga in app.operator.overview().sagas}["Account"] == 0


@pytest.mark.parametrize("is_seen", [False, True])
def test_an_instance_that_never_started_is_erased(app, is_seen):
    app.publish(*CLOSING)
    if is_seen:
        app.drain()
    assert app.operator.erase(ID).warnings == ("Its waiting events will never run.",)
    assert secrets_in(app) == set() and app.operator.instances().count() == 0


def test_an_event_that_still_waits_for_its_alias_goes_too(app):
    send(app, OPENED, ("charged", {"card": "ZZalias"}), ("closing", {"id": ID}), ("charged", {"card": "other"}))
    with app.database.write() as connection:  # As if its publisher had looked just before the alias was bound.
        connection.exec_driver_sql(
            "UPDATE sagaops_ledger SET payload = replace(payload, 'other', 'ZZalias') WHERE correlation_id = ''"
        )
    assert app.operator.erase(ID) and secrets_in(app) == set()


def test_a_child_leaves_the_records_of_its_parent(app):
    send(app, ("filled", {"id": "basket", "parcels": ["!child", "other"]}), ("posted", {"id": "other"}))
    assert "has not finished" in app.operator.erase("other").reason
    send(app, ("posted", {"id": "ZZchild", "lost": "ZZlost"}))
    assert "ZZlost" in app.operator.find("basket").reason
    assert "Basket 'basket' holds data" in app.operator.erase("ZZchild").warnings[0]
    assert secrets_in(app) == set()
    parent = app.operator.find("basket")
    assert parent.reason == "its child Parcel (erased) rolled back" and parent.timeline() and parent.why()


def test_a_parent_leaves_the_records_of_its_children(app):
    send(app, ("filled", {"id": ID, "parcels": ["p1", "p2"], "name": "ZZname"}))
    app.operator.find(ID).cancel("ZZcancel")
    app.drain()
    assert "ZZid" in app.operator.find("p1").reason
    assert len(app.operator.erase(ID).warnings) == 2 and secrets_in(app) == set()
    child = app.operator.find("p1")
    assert child.parent_id == "(erased)" and child.why() and child.erase()


def test_it_says_who_else_holds_its_events_and_leaves_them_alone(make_app, clock):
    mail = Domain("Mail")
    mail.command("Letter.Send", effect="idempotent")(lambda command, **_: None)
    mail.policy("Greet", on="closing", trigger="Letter.Send")
    mail.policy("Welcome", on="heard_by_nobody", trigger="Letter.Send")
    app = make_app(Account, Parcel, domains=[mail], clock=clock)
    send(app, OPENED, ("charged", {"card": "ZZalias"}), ("closing", {"id": ID}), ("packed", {"id": ID}))
    send(app, ("no_such_event", {"friend": ID}))
    warnings = app.operator.erase(ID, "Account").warnings
    assert sorted(each.split()[0] for each in warnings) == ["Greet", "Parcel", "Row", "Welcome"]
    assert app.operator.find(ID).saga == "Parcel" and app.operator.rows().where("reason:unrouted").count() == 1
    for row_id in re.findall(r"--row (\d+)", " ".join(warnings)):
        assert app.operator.row(int(row_id)).erase()
    assert app.operator.rows().where("is:reaction").count() == 0


def test_the_key_of_an_erased_command_cannot_run_it_again(make_app):
    mail, sent = Domain("Mail"), []
    mail.command("Letter.Send", effect="idempotent")(lambda command, to: sent.append(to))
    app = make_app(domains=[mail])
    row_id = app.dispatch("Mail::Letter.Send", {"to": "ZZaddress"}, idempotency_key="ZZkey").id
    assert app.operator.row(row_id).erase()
    with pytest.raises(DispatchError, match="was erased"):
        app.dispatch("Mail::Letter.Send", {"to": "ZZaddress"}, idempotency_key="ZZkey")
    assert len(sent) == 1 and secrets_in(app) == set()


def test_erasing_a_number_spares_other_uses_of_it(app):
    send(app, ("packed", {"id": 42}), ("posted", {"id": 42}), ("no_such_event", {"id": 7, "amount": 42}))
    app.operator.pause("Basket", "ticket 42, about Parcel 42 and Parcel 421")
    assert app.operator.erase(42)
    assert app.operator.audit().items[1].reason == "ticket 42, about (erased) and Parcel 421"
    assert app.operator.rows().count() == 1


def test_a_heartbeat_that_lists_it_is_cleaned(app):
    send(app, ("packed", {"id": ID}), ("posted", {"id": ID}))
    with app.database.write() as connection:
        connection.exec_driver_sql("INSERT INTO sagaops_workers VALUES ('dead', 0, 0, 1, 1, '{}', NULL)")
        write_running(connection, "dead", [ListedTry(1, "Parcel", ID, "packed", 0)])
    assert app.operator.erase(ID) and secrets_in(app) == set()


def test_a_redelivery_during_the_erasure_starts_nothing(postgres_url, monkeypatch):
    with closing(App(postgres_url, [Parcel])) as app:
        app.migrate()
        send(app, ("packed", {"id": ID}), ("posted", {"id": ID}))
        publisher, erase = threading.Thread(target=app.publish, args=("packed", {"id": ID})), erasing.erase

        def erase_and_meet_a_publisher(snapshot, going):
            erase(snapshot, going)
            publisher.start()
            waits = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            wait_until(lambda: not publisher.is_alive() or snapshot.connection.exec_driver_sql(waits).scalar())

        monkeypatch.setattr(erasing, "erase", erase_and_meet_a_publisher)
        assert app.operator.erase(ID)
        publisher.join()
        assert secrets_in(app) == set()


def test_a_set_is_erased_while_a_worker_runs(app):
    app.publish_many((name, {"id": f"ZZid{n}"}) for n in range(600) for name in ("packed", "posted"))
    app.drain()
    with running(app.worker()):
        progress = app.operator.instances().where("is:finished").preview("erase").run()
    assert progress.done == 600 and secrets_in(app) == set()
    assert files_with_secrets(app) == []


def test_no_stray_copy_stays_in_the_pages_that_its_rows_were_once_on(sqlite_url):
    with closing(App(sqlite_url, [Parcel])) as app:
        ids = [f"ZZid{n}" if n % 3 == 0 else f"kept{n}" for n in range(900)]
        app.publish_many((name, {"id": each}) for each in ids for name in ("packed", "posted"))
        app.drain()
        assert app.operator.instances().where("id:ZZ").preview("erase").run().done == 300
        assert files_with_secrets(app) == [] and app.operator.instances().count() == 600


def test_it_says_so_if_a_reader_keeps_the_erased_text_in_the_file(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.05)
    with closing(App(sqlite_url, [Parcel])) as app:
        send(app, *((name, {"id": each}) for each in (ID, "next") for name in ("packed", "posted")))
        with closing(sqlite3.connect(app.database.address.path)) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM sagaops_ledger").fetchall()
            with pytest.raises(LedgerError, match="stray copies may remain"):
                app.operator.erase(ID)
        assert secrets_in(app) == set()
        assert app.operator.erase("next") and files_with_secrets(app) == []


def test_a_large_file_is_not_rewritten_and_the_preview_says_so(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite, "_LARGEST_REWRITE", 1000)
    with closing(App(sqlite_url, [Parcel])) as app, closing(sqlite3.connect(app.database.address.path)) as watcher:
        send(app, ("packed", {"id": ID}), ("posted", {"id": ID}))
        rewrites = watcher.execute("PRAGMA schema_version").fetchall()
        assert "Run VACUUM" in app.operator.erase(ID, dry_run=True).warnings[0]
        assert app.operator.erase(ID) and files_with_secrets(app) == []
        assert watcher.execute("PRAGMA schema_version").fetchall() == rewrites
