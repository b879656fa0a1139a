"""`Harness(app)` inside the transaction that wraps a test, and with real commits."""

import pytest
from django.db import transaction
from hotel.models import Booking, Charge

from sagaops import InputError, Refused
from sagaops.integrations.django import app
from sagaops.testing import Harness, try_every_order


@pytest.fixture(params=["db", "transactional_db"])
def harness(request):
    request.getfixturevalue(request.param)
    with Harness(app) as harness:
        yield harness


def test_sync_and_async_steps_see_the_tests_rows(harness, client):
    booking = client.get("/book/ada").json()["booking"]
    harness.run()
    assert Booking.objects.get().status == "held"
    client.get("/pay/ada")
    harness.run()
    assert (harness.instance(booking).state, Booking.objects.get().status) == ("confirmed", "confirmed")


def test_only_a_request_that_commits_publishes(harness, client):
    with pytest.raises(RuntimeError, match="No rooms"):
        client.get("/book/ada?fail")
    booking = client.get("/book/bo").json()["booking"]
    assert harness.published("booked") == [{"booking": booking}]


def test_dispatch_in_a_block_is_refused_as_in_production(harness):
    with transaction.atomic(), pytest.raises(InputError, match="inside atomic"):
        app.dispatch("Guest.Count")


def test_a_refused_local_command_leaves_no_row(harness):
    with pytest.raises(Refused):
        harness.dispatch("Guest.Charge", {"guest": "ada", "then": "refuse"})
    harness.dispatch("Guest.Charge", {"guest": "bo"})
    assert Charge.objects.get().guest == "bo"


def test_every_order_starts_from_the_same_rows_and_a_crash_repeats_no_local_write(harness):
    booking, seen = {"booking": Booking.objects.create(guest="ada").pk}, set()
    events = [("booked", booking), ("stayed", {"guest": "ada"}, "stay-1")]
    try_every_order(harness, events, invariant=lambda _: seen.add(Charge.objects.count()))
    assert seen == {0, 1}
    assert (Booking.objects.get().status, Charge.objects.count()) == ("new", 0)


def test_replacing_the_hooks_keeps_the_orm_usable(db):
    booking = {"booking": Booking.objects.create(guest="ada").pk}
    with Harness(app, around_step=[]) as harness:
        harness.publish("booked", booking)
        harness.publish("paid", booking)
    assert Booking.objects.get().status == "confirmed"


@pytest.mark.parametrize("_repeat", range(2))
def test_without_a_harness_an_event_is_rolled_back_with_the_test(db, django_capture_on_commit_callbacks, _repeat):
    with django_capture_on_commit_callbacks(execute=True):
        assert app.publish("booked", {"booking": 1})[0].outcome == "accepted"
    with pytest.raises(InputError, match="Harness"):
        app.drain()
