"""`mute` and `note`."""

import pytest

from sagaops import InputError, NotFoundError, Operator
from tests.operating.shop import send
from tests.tui.ledgers import bank_domain


def kinds(operator):
    return sorted((problem.kind, problem.message) for problem in operator.health())


def test_a_muted_group_is_out_of_health_until_its_time_and_still_listed(app, operator, world, clock):
    world.down.add("charge")
    noisy = send(app, "A1", "placed").failure
    world.down.clear()
    send(app, "B1", "placed", "paid", parts=0)
    assert operator.mute(noisy, 3600, "known")
    assert kinds(operator) == [("suspended", "Order has 1 instance suspended.")]
    world.down.add("charge")
    send(app, "A2", "placed")
    operator.find("B1").cancel()
    app.drain()
    assert kinds(operator) == [] and operator.overview().suspended == 2
    (group,) = operator.failures()
    assert (group.count, group.mute.reason) == (2, "known")
    clock.advance(3600)
    assert ("suspended", "Order has 2 instances suspended.") in kinds(operator) and not operator.failure(noisy).mute


def test_a_mute_covers_a_doubt_and_can_be_ended(app, operator, world):
    world.down.add("send")
    app.publish("Requested", {"ref": "P1"})
    app.drain()
    (group,), before = operator.failures(), kinds(operator)
    assert "is not muted" in operator.mute(group.id, None).reason
    assert operator.mute(group.id, 60) and kinds(operator) == []
    assert operator.mute(group.id, None) and kinds(operator) == before and len(before) == 2


def test_a_mute_covers_unwound_defects_however_long_they_wait_for_ack(make_app, clock):
    app = make_app(domains=[bank_domain(None)], clock=clock)
    app.publish("Asked", {"reference": "T1", "number": ""})
    while not app.operator.overview().attention:
        app.drain()
        clock.advance(3600)
    (group,) = app.operator.failures()
    assert [problem.kind for problem in app.operator.health()] == ["unacknowledged_age"]
    assert app.operator.mute(group.id, 60) and app.operator.health() == []


def test_a_mistaken_mute_or_note_is_refused_and_leaves_no_entry(app, operator):
    order = send(app, "B1", "placed", "paid", parts=0)
    for mistake, words in (
        (lambda: operator.mute(order.failure, 0), "from one second"),
        (lambda: operator.mute(order.failure, "4h"), "must be seconds"),
        (lambda: operator.mute("ffffffff", 60), "No row is failing"),
        (lambda: operator.add_note(order.failure, " "), "needs its text"),
        (lambda: order.add_note(""), "needs a reason"),
        (lambda: order.add_note("x" * 2001), "at most 2,000"),
    ):
        with pytest.raises((InputError, NotFoundError), match=words):
            mistake()
    assert operator.audit().items == []


def test_an_instance_has_its_own_notes_and_those_of_its_group_masked(app, operator, database_url):
    order = send(app, "B1", "placed", "paid", parts=0)
    operator.add_note(order.failure, "log in with password=hunter22")
    order.add_note("called the customer")
    with Operator(database_url, mask=True) as masked:
        own, of_group = masked.find("B1").notes()
        assert (own.text, own.group, of_group.group) == ("called the customer", None, order.failure)
        assert "hunter22" not in of_group.text and masked.failures()[0].notes == [of_group]


def test_a_listed_instance_has_its_newest_note_or_else_its_group_s(app, operator):
    noted, other = (send(app, key, "placed", "paid", parts=0) for key in ("B1", "B2"))
    send(app, "healthy", "placed")
    app.publish("placed", {"id": "unseen"})
    operator.find("unseen").add_note("password=hunter22")
    for text in ("called", "called again", "called again"):
        noted.add_note(text)
    operator.add_note(other.failure, "ticket 881")
    noted.extend(60, reason="not a note")
    with Operator(app.database, mask=True) as masked:
        notes = {each.correlation_id: each.note for each in masked.instances()}
    assert notes == {"B1": "called again", "B2": "ticket 881", "healthy": None, "unseen": "password=***masked***"}
    assert [note.text for note in noted.notes()] == ["called", "called again", "ticket 881"]


def test_a_note_on_a_row_does_not_change_the_outcome_of_its_resume(app, operator, world):
    world.down.add("reserve")
    send(app, "a", "placed", "paid")
    (row,) = operator.rows().where("status:failed")
    resumed = row.resume()
    row.add_note("the warehouse is back")
    world.down.clear()
    app.drain()
    assert operator.operation(resumed.operation_id).outcomes == {"done": 1}
