"""Reports, rollbacks by reason and waves of them, all from the running totals."""

from datetime import datetime, timedelta

import pytest
from sqlalchemy import select

from sagaops import InputError, Operator, Saga, during, start_with
from sagaops_engine.decisions.occurrences import seconds_in, step_time
from sagaops_engine.operating import Thresholds
from sagaops_engine.store.schema import tallies
from tests.operating.shop import send

HOUR, DAY = 3600, 86400


class Checkout(Saga):
    correlate_by = "id"
    finish_with = "done"

    @start_with("opened")
    def open_cart(self, payload):
        pass

    @during("open", on="submitted")
    def submit(self, payload):
        if payload["answer"] == "fraud":
            self.fail("it looks like fraud")
        if payload["answer"] == "stock":
            self.fail(f"no stock for {payload['email']}")
        if payload["answer"] == "quoted":
            self.fail(payload["email"])
        if payload["answer"] == "crash":
            raise ValueError(payload["email"])


def check_out(app, answer, count):
    for number in range(count):
        payload = {"id": f"cart-{answer}-{number}-{app.operator.now()}", "email": f"ann{number}@example.com"}
        app.publish_many([("opened", payload), ("submitted", {**payload, "answer": answer})])
    app.drain()


def reasons(rollbacks):
    return {each.reason: each.count for each in rollbacks}


def test_a_report_has_groups_that_recovered_closed_and_still_fail(app, operator, world, clock):
    world.down = {"reserve"}
    recovering = [send(app, key, "placed", "paid") for key in "ab"]
    world.down = {"charge"}
    closing = send(app, "c", "placed")
    world.down = {"ship"}
    send(app, "d", "placed", "paid", "packed", "shipped")
    world.down = set()
    clock.advance(600)
    assert all(each.resume() for each in recovering) and closing.cancel()
    app.drain()
    report = operator.report(HOUR)
    groups = [(each.name, each.status, each.attempts, each.recovered, each.failing) for each in report.failures]
    assert groups == [("shipped", "failing", 1, 0, 1), ("paid", "recovered", 2, 2, 0), ("placed", "closed", 1, 0, 0)]
    assert [each.action for each in report.operations] == ["cancel", "resume", "resume"]
    assert reasons(report.rollbacks) == {"cancel by an operator": 1}
    assert [(each.name, each.attempts) for each in operator.report(300).failures] == [("shipped", 0)]
    assert operator.report(HOUR, until=300).operations == []


def test_a_groups_trend_shows_when_it_failed(app, operator, world, clock):
    world.down = {"charge"}
    send(app, "a", "placed")
    clock.advance(1800)
    send(app, "b", "placed")
    send(app, "c", "placed")
    assert operator.failures()[0].trend == [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 2]


def test_rollbacks_are_grouped_by_what_the_code_spells_out_and_totals_hold_no_data(make_app, clock):
    app = make_app(Checkout, clock=clock)
    for answer, count in {"fraud": 3, "stock": 2, "quoted": 1, "crash": 1, "yes": 1}.items():
        check_out(app, answer, count)
    report = app.operator.report()
    assert reasons(report.rollbacks) == {
        "fail() on submitted: it looks like fraud": 3,
        "fail() on submitted: no stock for …": 2,
        "fail() on submitted": 1,
    }
    assert (report.completed, report.failed_attempts) == (1, 1)
    with app.database.read() as connection:
        stored = str(connection.execute(select(tallies)).all())
    assert "ValueError" in stored and "example.com" not in stored and "cart-" not in stored


@pytest.mark.parametrize("seconds", [0.001, 0.0123, 0.3, 1, 59, 86400])
def test_a_bucket_of_step_times_is_within_a_tenth_of_the_time(seconds):
    assert seconds_in(int(step_time("charge", seconds)[-1])) == pytest.approx(seconds, rel=0.1)


def test_percentiles_are_those_of_the_tries(make_app, clock, monkeypatch):
    durations = iter([0.01] * 90 + [2] * 10)
    monkeypatch.setattr("sagaops_engine.runtime.committing.step_time", lambda step, _: step_time(step, next(durations)))
    app = make_app(Checkout, clock=clock)
    app.publish_many([("opened", {"id": number}) for number in range(100)])
    app.drain()
    (step,) = app.operator.step_times(Checkout)
    assert (step.step, step.attempts) == ("open_cart", 100)
    assert (step.p50, step.p95) == pytest.approx((0.01, 2), rel=0.1)


def test_a_refusal_is_counted_under_its_command(app, operator, world):
    world.refusing = {"send"}
    app.publish("Requested", {"ref": "p"})
    app.drain()
    (rollback,) = operator.report().rollbacks
    assert (rollback.trigger, rollback.command, rollback.count) == ("refusal", "Bank::Wire.Send", 1)


def test_totals_are_merged_into_hours_after_a_day_and_deleted_after_ninety(make_app, clock):
    app = make_app(Checkout, clock=clock)
    clock.advance(-clock() % HOUR)
    began = app.operator.now()
    for _ in range(3):
        check_out(app, "fraud", 1)
        clock.advance(1500)

    def stored():
        with app.database.read() as connection:
            return connection.execute(select(tallies.c.kind).where(tallies.c.kind.contains("rollback"))).scalars().all()

    assert app.operator.report(began, began + timedelta(minutes=10)).rolled_back == 1
    clock.advance(2 * DAY)
    for expected in (["rollback"] * 3, ["hourly_rollback"]):
        report = app.operator.report(began + timedelta(minutes=5), began + timedelta(minutes=10))
        assert (stored(), report.rolled_back) == (expected, 3)
        assert (report.since, report.until) == (began, began + timedelta(hours=1))
        assert report.rollbacks[0].trend == [3]
        app.prune()
    clock.advance(89 * DAY)
    app.prune()
    assert stored() == []


@pytest.mark.parametrize(
    ("period", "words"),
    [
        ((60, 120), "earlier than until"),
        ((datetime(2026, 1, 1),), "time zone"),
        (("2h",), "a datetime or an age"),
        ((200 * DAY, 100 * DAY), "kept for 90 days"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(operator, app, period, words):
    app.migrate()
    with pytest.raises(InputError, match=words):
        operator.report(*period)


def test_a_wave_of_timeouts_is_a_problem_until_it_has_passed(app, operator, clock):
    app.publish_many([("placed", {"id": number}) for number in range(50)])
    app.drain()
    clock.advance(1801)
    app.drain()
    (problem,) = operator.health()
    assert problem.kind == "rollback_wave" and "50 of 50" in problem.message and "timed out in" in problem.message
    assert operator.health(Thresholds(rollback_wave=50)) == []
    assert operator.find(7).rolled_back
    clock.advance(16 * 60)
    assert operator.health() == [] and [each.count for each in operator.overview().rollbacks] == [50]


def test_a_saga_that_always_rolls_back_as_often_has_no_wave(make_app, clock):
    app = make_app(Checkout, clock=clock)
    for _ in range(2):
        clock.advance(HOUR)
        check_out(app, "fraud", 30)
        check_out(app, "yes", 30)
    assert app.operator.health() == []
    clock.advance(HOUR)
    check_out(app, "stock", 30)
    assert [each.kind for each in app.operator.health()] == ["rollback_wave"]


def test_rollbacks_that_an_operator_asked_for_are_no_wave(app, operator):
    for number in range(20):
        send(app, number, "placed").cancel()
    app.drain()
    assert operator.health() == [] and reasons(operator.overview().rollbacks) == {"cancel by an operator": 20}


def test_the_audit_is_searched_by_its_shown_words_and_by_id(app, operator):
    send(app, "A-1", "placed").cancel("asked by phone")
    send(app, "A-2", "placed").compensate("Gateway rotated password=hunter2")
    with Operator(app.database, mask=True) as masked:
        found = {
            text: [each.id for each in masked.audit(search=text).items]
            for text in ("PHONE", "gateway compensate", "hunter2", "A-1")
        }
    assert found == {"PHONE": [1], "gateway compensate": [2], "hunter2": [], "A-1": [1]}
