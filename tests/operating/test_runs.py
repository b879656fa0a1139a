import threading
from contextlib import contextmanager
from itertools import count

import pytest

from sagaops import Action, InputError, Saga, during, start_with
from sagaops_engine.operating.actions import bulk
from tests.operating.shop import ids, send
from tests.support import running


def suspend(app, world, keys):
    world.down.add("reserve")
    app.publish_many([(event, {"id": key}) for key in keys for event in ("placed", "paid")])
    app.drain()
    return app.instances("Order").suspended()


def test_a_run_touches_only_what_was_previewed_and_is_still_as_it_was(app, operator, world):
    preview = suspend(app, world, range(10)).preview(Action("cancel", "outage"))
    assert preview.effects == [("It runs refund, and ends as cancelled.", 10)] and preview.warnings[0][1] == 10
    assert preview.command == "sagaops cancel --where 'saga:Order is:suspended' --reason outage"
    suspend(app, world, range(10, 15))
    world.down.clear()
    operator.find(3).resume()
    app.drain()
    progress = preview.run()
    assert (progress.queued, progress.ineligible, progress.complete) == (9, 1, False)
    assert operator.operation(progress.operation_id).outcomes == {"pending": 9, "ineligible": 1}
    app.drain()
    assert ids(app.instances().in_state("cancelled")) == [*"012456789"]
    assert operator.operation(progress.operation_id).outcomes == {"done": 9, "ineligible": 1}
    (newest,) = operator.audit(1).items
    assert (newest.action, newest.reason, newest.taken, newest.refused) == ("cancel", "outage", 9, 1)
    assert [each.action for each in operator.audit(correlation_id=3).items] == ["cancel", "resume"]


def test_a_canary_that_fails_halts_the_run_and_the_same_command_finishes_it_later(app, operator, world):
    suspended = suspend(app, world, range(12))
    with running(app.worker()):
        first = suspended.preview("resume").run(canary=3)
        assert (first.failed, first.remaining) == (3, 9) and "canary failed" in first.halted
        world.down.clear()
        second = suspended.preview("resume").run(canary=3, wait=True)
    assert (second.done, second.complete, suspended.count()) == (12, True, 0)
    outcomes = list(operator.outcomes(first.operation_id))
    assert [each.outcome for each in outcomes] == ["failed"] * 3 and "ConnectionError" in outcomes[0].detail


def test_a_run_halts_when_failures_return(app, world, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 5)
    monkeypatch.setattr(bulk, "_IN_FLIGHT", 5)
    preview = suspend(app, world, range(30)).preview("resume")
    world.down.clear()

    def work(progress):
        if progress.done >= 7:
            world.down.add("reserve")
        app.drain()

    progress = preview.run(canary=2, on_progress=work)
    assert "Failures have returned" in progress.halted
    assert (progress.done, progress.failed, progress.remaining) == (7, 5, 18)


def test_a_canary_counts_the_failure_of_the_step_behind_and_gives_up_without_a_worker(app, world):
    suspended = suspend(app, world, range(3))
    send(app, 0, "packed")
    world.down = {"pack"}
    assert suspended.preview("resume").run(canary=1, on_progress=lambda _: app.drain()).failed == 1
    progress = suspended.preview("resume").run(canary=1, patience=0)
    assert "No worker is running" in progress.halted and (progress.pending, progress.remaining) == (1, 2)


@pytest.mark.parametrize("how", ["stop", "interrupt"])
def test_an_interrupted_run_leaves_a_recorded_part(app, operator, world, how):
    suspended, stop, reports = suspend(app, world, range(6)), threading.Event(), []

    def interrupt(progress):
        reports.append(progress)
        stop.set()
        if how == "interrupt" and progress.phase != "ended":
            raise KeyboardInterrupt

    try:
        suspended.preview("resume").run(rate=20, on_progress=interrupt, stop=stop)
    except KeyboardInterrupt:
        assert how == "interrupt"
    assert reports[-1].halted and reports[-1].queued == operator.audit().items[0].taken == 2
    rest = suspended.preview("resume", limit=3)
    assert (len(rest.targets), rest.limited, suspended.count()) == (3, True, 4)


def test_a_failure_group_reaches_the_rows_of_policies(app, operator, world):
    world.down.add("mail")
    app.publish_many([("Requested", {"ref": ref}) for ref in "pq"])
    app.drain()
    world.down.clear()
    (group,) = operator.failures()
    preview = operator.rows().having("failure", group.id).preview("resume")
    assert preview.command == f"sagaops resume --failure {group.id}"
    assert preview.run(wait=True, on_progress=lambda _: app.drain()).done == 2
    assert operator.failures() == []


def test_a_cancel_that_comes_too_late_is_seen_in_its_outcome(app, operator, world):
    order, results = send(app, 1, "placed", "paid", "packed"), []
    world.call = lambda *_: results.append(order.cancel())
    assert send(app, 1, "shipped").state == "completed"
    assert "shipped is running" in results[0].warnings[0]
    assert operator.wait(results[0]).outcome == "too_late"
    assert "came too late" in str(order.why())


def test_bad_options_are_refused_before_anything_is_done(app, operator, world):
    suspended = suspend(app, world, range(2))
    for options in ({"canary": 0}, {"rate": 0}, {"rate": float("nan")}):
        with pytest.raises(InputError):
            suspended.preview("resume").run(**options)
    with pytest.raises(InputError, match="one instance"):
        suspended.preview(Action("resume", payload={"id": 1}))
    with pytest.raises(InputError, match="Did you mean 'resume'"):
        suspended.preview("resum")
    assert operator.audit().items == []


def test_a_preview_leaves_out_what_stops_matching_while_it_is_made(app, monkeypatch):
    app.publish_many([("placed", {"id": key}) for key in range(3)])
    app.drain()
    unpaid, read, pays = app.instances().in_state("awaiting_payment"), app.database.read, [1]

    @contextmanager
    def read_and_then_pay():
        with read() as connection:
            yield connection
        if pays:
            send(app, pays.pop(), "paid")

    monkeypatch.setattr(app.database, "read", read_and_then_pay)
    assert ids(unpaid.preview("cancel").targets) == ["0", "2"]


def test_an_answer_to_one_doubt_does_not_settle_the_next(app, operator, world):
    world.down.add("send")
    app.publish("Requested", {"ref": "p"})
    app.drain()
    preview = operator.instances().preview(Action("resolve", answer="not_happened"))
    assert operator.find("p").resolve("run_again")
    app.drain()
    assert preview.run().ineligible == 1 and operator.find("p").in_doubt


@pytest.mark.parametrize("action", ["cancel", "erase"])
def test_a_preview_does_not_reach_a_later_run_that_looks_the_same(make_app, action):
    class Visit(Saga):
        correlate_by, finish_with = "id", "over"

        @start_with("came", again=True)
        def greet(self, payload): ...

        @during("here", on="left")
        def wave(self, payload): ...

    app, numbers = make_app(Visit), count()

    def happen(*events):
        for event in events:
            app.publish(event, {"id": "a"}, event_id=next(numbers))
            app.drain()

    happen(*(["came"] if action == "cancel" else ["came", "left"]))
    preview = app.instances().preview(action)
    happen(*(["left", "came"] if action == "cancel" else ["came", "left"]))
    assert preview.run().ineligible == 1
    app.drain()
    assert (app.operator.find("a").run, app.operator.find("a").rolled_back) == (2, False)


def test_a_set_is_whole_in_whatever_case_its_filter_is_written(app):
    assert app.instances().where("is:Active").is_whole
