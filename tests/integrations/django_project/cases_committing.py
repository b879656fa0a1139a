"""With real commits, as in production. pytest-django flushes the database after each case."""

import asyncio
import io
import json
import sys
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.core.asgi import get_asgi_application
from django.core.exceptions import SynchronousOnlyOperation
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, transaction
from django.db.transaction import TransactionManagementError
from hotel import sagas
from hotel.models import Booking, Charge
from httpx import ASGITransport, AsyncClient

from sagaops import App, InputError, Refused
from sagaops.integrations.django import app

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def events():
    return sorted(row.name for row in app.operator.rows())


def test_each_apps_sagas_module_is_found():
    assert (app.sagas, app.domains) == ((sagas.Stay,), (sagas.billing,))
    assert app.operator.sagas() == ["Stay"]


def test_it_has_all_that_a_plain_app_has():
    assert [name for name in vars(App("never-opened.db")) if not hasattr(app, name)] == []


def test_a_request_starts_a_saga_whose_steps_use_the_orm(client):
    assert client.get("/book/ada").json()["outcome"] == "accepted"
    app.drain()
    assert Booking.objects.get().status == "held"
    client.get("/pay/ada")
    app.drain()
    assert Booking.objects.get().status == "confirmed"


def test_a_request_that_is_rolled_back_leaves_no_saga(client):
    with pytest.raises(RuntimeError, match="No rooms"):
        client.get("/book/ada?fail")
    assert (Booking.objects.count(), events()) == (0, [])


def test_a_savepoint_takes_back_only_its_own_events():
    with transaction.atomic():
        app.publish("booked", {"booking": 1})
        with suppress(KeyError), transaction.atomic():
            app.publish_many([("paid", {"booking": 1})])
            raise KeyError
        assert app.publish("booked", {"booking": 1})[0].outcome == "duplicate"
        assert events() == []
    assert events() == ["booked"]


@pytest.mark.parametrize("rolls_back", [True, False])
def test_async_code_joins_the_block_of_the_sync_code_around_it(rolls_back):
    with transaction.atomic():
        async_to_sync(app.publish_async)("booked", {"booking": 1})
        transaction.set_rollback(rolls_back)
    assert events() == ([] if rolls_back else ["booked"])


def test_the_blocking_publish_is_refused_in_async_code():
    async def publish():
        app.publish("booked", {"booking": 1})

    with pytest.raises(SynchronousOnlyOperation, match="publish_async"):
        async_to_sync(publish)()


def test_the_operator_api_can_connect_on_an_event_loop():
    async def look():
        return events()

    assert asyncio.run(look()) == []


def test_a_broken_block_takes_no_event():
    with transaction.atomic():
        Booking.objects.create(guest="ada")
        with suppress(IntegrityError):
            Booking.objects.create(guest="ada")
        with pytest.raises(TransactionManagementError):
            app.publish("booked", {"booking": 1})


def test_a_block_on_another_database_is_refused_since_it_cannot_be_joined():
    with transaction.atomic("other"):
        with pytest.raises(InputError, match="on_commit"):
            app.publish("booked", {"booking": 1})
        transaction.on_commit(lambda: app.publish("booked", {"booking": 1}), "other")
    assert events() == ["booked"]


@pytest.mark.parametrize("call", [app.drain, lambda: app.dispatch("Guest.Count"), lambda: app.wait("Stay", 1)])
def test_what_cannot_join_a_block_is_refused_in_one(call):
    with transaction.atomic(), pytest.raises(InputError, match=r"inside atomic\(\)"):
        call()


def test_a_view_under_asgi_can_dispatch_an_async_command():
    async def request():
        async with AsyncClient(transport=ASGITransport(get_asgi_application()), base_url="http://hotel") as client:
            return await client.get("/count")

    assert asyncio.run(request()).status_code == 200
    assert sagas.committed == [0]


@pytest.mark.parametrize("then", ["", "use a savepoint"])
def test_a_local_commands_orm_writes_commit_with_it_before_its_callbacks_run(then):
    app.dispatch("Guest.Charge", {"guest": "ada", "then": then})
    assert (Charge.objects.count(), sagas.committed) == (1, [1])


@pytest.mark.parametrize(
    ("then", "error", "words"),
    [
        ("refuse", Refused, "declined"),
        ("write elsewhere", TransactionManagementError, "cannot write to 'other'"),
        ("commit", TransactionManagementError, "forbidden"),
        ("swallow an error", TransactionManagementError, "An error occurred"),
    ],
)
def test_a_local_command_that_does_not_commit_leaves_no_orm_write(then, error, words):
    with pytest.raises(error, match=words):
        app.dispatch("Guest.Charge", {"guest": "ada", "then": then})
    assert (Charge.objects.count(), Charge.objects.using("other").count(), sagas.committed) == (0, 0, [])


def test_a_for_each_can_return_a_queryset():
    Booking.objects.bulk_create([Booking(guest="ada"), Booking(guest="bo")])
    app.publish("closed", {})
    app.drain()
    assert sorted(Charge.objects.values_list("guest", flat=True)) == ["ada", "bo"]


@pytest.mark.parametrize(("answer", "left"), [("no", ["booked"]), ("yes", [])])
def test_flush_empties_the_ledger_if_the_user_agrees(monkeypatch, answer, left):
    app.publish("booked", {"booking": 1})
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    call_command("flush")
    assert events() == left


def test_the_command_line_works_on_the_test_database(client):
    booking, output = client.get("/book/ada").json()["booking"], io.StringIO()
    call_command("sagaops", "worker", "--drain")
    call_command("sagaops", "show", str(booking), "--json", stdout=output)
    assert json.loads(output.getvalue())["state"] == "held"
    call_command("sagaops", "graph", "Stay", stdout=(output := io.StringIO()))
    assert "confirmed" in output.getvalue()
    assert [row.name for row in app.operator.rows().where(f"payload.booking:{booking}")] == ["booked"]
    with pytest.raises(CommandError) as raised:
        call_command("sagaops", "show", "nobody")
    assert raised.value.returncode == 3


def test_no_connection_stays_open_to_keep_the_test_database_from_being_dropped(client):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite can be deleted while it is open")
    client.get("/book/ada")
    app.drain()
    with connection.cursor() as cursor:
        others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = %s"
        others += " AND pid <> pg_backend_pid()"
        while cursor.execute(others, ["client backend"]).fetchone() != (0,):  # The server takes a moment to notice.
            pass
