"""Instances that a deploy or a skip leaves with nothing to wait for: what `check` says, and what workers then do."""

import pytest

from sagaops import CHILDREN, Leg, Saga, check, compensation, during, on_entry, start_with, when_late
from sagaops_engine.store import catching_up
from tests.engine.shop import NO_RETRY, domain_of


@pytest.fixture
def release(drive, script):
    """Makes one release of a saga that goes from `waiting`, with the given steps, through `packing` to its end."""

    def make(*others, renamed=None, **decorators):
        def step(name):
            return lambda self, payload=None: script(name, self)

        marks = {"begin": start_with("begun", compensate="undo"), **decorators, "pack": during("packing", on="packed")}
        members = {name: mark(step(name)) for name, mark in marks.items()}
        members["undo"] = compensation(retry_policy=NO_RETRY)(lambda self: script("undo", self))
        members |= {"correlate_by": "id", "finish_with": "done", "retry_policy": NO_RETRY, "renamed": renamed or {}}
        return drive(type("Order", (Saga,), members), *others)

    return make


def on(event, **options):
    return during("waiting", on=event, **options)


def live_findings(driver):
    return [(str(each.severity), each.key, each.count) for each in check(driver.app, live=True) if each.count]


def deploy(driver):
    """Returns what `check` said beforehand."""
    findings = live_findings(driver)
    driver.wait(1)
    return findings


def stranded(driver):
    return [row.name for row in driver.app.operator.rows().where("is:passed_over")]


@pytest.mark.parametrize("kept", [["flight"], ["flight", "hotel"]])
def test_a_join_that_has_lost_its_missing_step_moves_on(release, kept, monkeypatch):
    monkeypatch.setattr(catching_up, "_BATCH", 1)
    old = release(**{part: on(part, join=True) for part in (*kept, "car")})
    old.send("begun", "car", id="other")
    for id in "ab":
        old.send("begun", *kept, id=id)
    new = release(**{part: on(part, join=len(kept) > 1) for part in kept})
    assert deploy(new) == [("warning", "changed-state:Order.waiting", 2)]
    assert [new.state(id) for id in ("a", "b", "other")] == ["packing", "packing", "waiting"]
    assert (new.row("catch_up").target, new.rows("catch_up", "other"), live_findings(new)) == ("packing", [], [])
    assert new.find().why()


def test_an_entry_step_that_has_lost_its_answer_moves_on_without_running_again(release, script):
    release(ask=on_entry("waiting"), hear=on("answered")).send("begun")
    new = release(ask=on_entry("asking"), renamed={"waiting": "asking"})
    assert deploy(new) == [("warning", "changed-state:Order.asking", 1)]
    assert (new.state(), script.calls) == ("packing", ["begin", "ask"])


@pytest.mark.parametrize("action, calls", [("resume", ["begin", "charge"]), ("skip", ["begin"])])
def test_a_state_that_now_has_only_an_entry_step_suspends_those_that_rest_in_it(release, script, action, calls):
    release(pay=on("paid")).send("begun")
    new = release(charge=on_entry("waiting"))
    assert deploy(new) == [("error", "changed-state:Order.waiting", 1)]
    assert (new.suspended(), "before that had the entry step charge" in new.find().error) == (["a"], True)
    assert getattr(new.find(), action)()
    new.app.drain()
    assert (new.state(), script.calls) == ("packing", calls)


def test_an_entry_step_beside_other_steps_does_not_run_for_those_that_are_there_already(release, script):
    release(pay=on("paid")).send("begun")
    new = release(ask=on_entry("waiting"), pay=on("paid"))
    assert deploy(new) == [("warning", "changed-state:Order.waiting", 1)]
    new.send("begun", id="b")
    new.send("paid")
    assert (new.state(), script.calls, live_findings(new)) == ("packing", ["begin", "begin", "ask", "pay"], [])


def test_a_new_children_step_runs_for_those_whose_children_have_finished(release, script):
    release(pay=on("paid")).send("begun")
    new = release(gather=on(CHILDREN))
    deploy(new)
    assert (new.state(), script.calls) == ("packing", ["begin", "gather"])


def test_a_process_manager_finishes_in_a_state_that_has_been_added_to_finish_with(manage, script):
    legs = [Leg("Opened", source="new", target="sent")]
    manage(domain_of(script, {}), *legs).send("Opened")
    new = manage(domain_of(script, {}), *legs, finish_with="sent")
    deploy(new)
    (status,) = new.app.operator.overview().sagas
    assert (new.state(), new.find().finished, status.active) == ("sent", True, 0)


@pytest.mark.parametrize(
    "marks, state",
    [
        ({"work": on_entry("waiting")}, "packing"),
        ({"work": on(CHILDREN)}, "packing"),
        ({"work": on_entry("waiting"), "pay": on("paid")}, "waiting"),
    ],
)
def test_skipping_a_step_that_no_event_starts_goes_on_as_that_step_would_have(release, script, marks, state):
    script.breaks("work")
    orders = release(**marks)
    orders.send("begun")
    (forecast,) = orders.instances.preview("skip").effects
    assert ("moves on to packing" in str(forecast)) == (state == "packing")
    assert orders.find().skip()
    orders.app.drain()
    assert (orders.state(), orders.suspended(), live_findings(orders)) == (state, [], [])


def test_a_step_that_was_failing_does_not_keep_a_complete_join_in_its_state(release, script):
    script.on("note", lambda saga: 1 / 0)
    note = on("noted", repeats=True)
    old = release(flight=on("flight", join=True), car=on("car", join=True), note=note)
    old.send("begun", "flight", "noted", event_id=1)
    new = release(flight=on("flight"), note=note)
    deploy(new)
    script.mend()
    assert (new.state(), bool(new.find().resume())) == ("waiting", True)
    new.app.drain()
    assert new.state() == "packing"


@pytest.mark.parametrize("mark", [on_entry("waiting"), on(CHILDREN)])
def test_a_step_that_is_gone_strands_its_row_in_sight(release, script, mark):
    script.breaks("work")
    release(work=mark).send("begun")
    new = release(pay=on("paid"))
    assert deploy(new) == [("error", "gone-step:Order.waiting", 1)]
    new.find().resume()
    new.app.drain()
    assert stranded(new) == ["work"]
    assert new.find().skip()
    new.send("paid")
    assert new.state() == "packing"


def test_a_scheduled_event_whose_step_is_gone_is_stranded_at_its_time(release, script):
    script.on("begin", lambda saga: saga.schedule("due", after=50))
    release(pay=on("paid"), remind=on("due")).send("begun")
    new = release(pay=on("paid"))
    assert deploy(new) == [("error", "gone-event:Order.due", 1)]
    new.wait(50)
    assert stranded(new) == ["due"]


@pytest.mark.parametrize("failing", ["stray", "undo"])
def test_a_straggler_whose_step_is_gone_stays_in_sight(release, script, failing):
    script.breaks(failing)
    old = release(pay=on("paid"), stray=when_late("paid"))
    old.send("begun")
    old.find().cancel()
    old.send("paid")
    new = release(pay=on("paid"))
    assert deploy(new) == [("error", "gone-step:Order.paid", 1)]
    script.mend()
    new.find().resume()
    new.app.drain()
    assert (stranded(new), new.row("paid").attention) == ((["paid"], None) if failing == "stray" else ([], "late"))


def test_a_finished_child_needs_its_code_for_as_long_as_its_parent_may_undo_it(release, script):
    def line(undo):
        members = {"correlate_by": "id", "finish_with": "done", undo: compensation(lambda self: None)}
        return type("Line", (Saga,), members | {"add": start_with("added", compensate=undo)(lambda self, _: None)})

    script.on("begin", lambda saga: saga.start_child(line("restock"), {"id": 1}))
    old = release(line("restock"), pay=on("paid"))
    old.send("begun")
    assert live_findings(old) == []
    assert live_findings(release(pay=on("paid"))) == [("error", "gone-declaration:Line", 1)]
    assert live_findings(release(line("put_back"), pay=on("paid"))) == [("error", "gone-compensation:Line.restock", 1)]
    old.send("paid", "packed")
    assert live_findings(release(pay=on("paid"))) == []
