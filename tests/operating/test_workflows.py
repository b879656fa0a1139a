"""What operators see and can do about entry steps, joins, stragglers, schedules, runs, aliases and children."""

import itertools
import json
import shlex

import pytest

from sagaops import Domain, Leg, NotFoundError, Operator, start_with
from sagaops_engine.operating import Relative, Thresholds
from tests.effort import Meter, clone
from tests.operating.workflows import DAY, workflows


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def app(make_app, broken, clock):
    return make_app(*workflows(broken), clock=clock)


@pytest.fixture
def send(app):
    numbers = itertools.count()

    def send(events, id, **payload):
        for event in events.split():
            app.publish(event, {"id": id, **payload}, event_id=next(numbers))
        app.drain()

    return send


def webhook(app, intent):
    app.publish("charged", {"data": {"id": intent}})
    app.drain()


def ids(instances):
    return sorted(each.correlation_id for each in instances)


def commands(instance):
    return [step.command for step in instance.why().steps if step.command != "sagaops worker"]


def texts(instance, limit=None):
    return [moment.text for moment in instance.timeline(limit)]


def test_a_failed_entry_step_is_named_and_a_preview_knows_what_its_commit_would_do(operator, send, broken):
    broken.add("charge a")
    send("checked_out", "a")
    checkout = operator.find("a")
    assert checkout.why().headline.startswith("It is suspended in charging: charge failed")
    assert "a rollback has nothing to undo it with" in checkout.rollback().warnings[0]
    assert [row.name for row in operator.rows().where("kind:entry")] == ["charge"]


def test_a_rollback_that_a_retry_policy_chose_is_explained_and_is_no_problem(app, operator, send, broken, clock):
    broken.add("ship a")
    send("checked_out", "a")
    webhook(app, "pi_a")
    assert operator.find("a").why().headline.startswith("It is retrying in shipping: attempt 1 of ship")
    clock.advance(10)
    app.drain()
    assert "ship ran out of attempts, and its retry policy says to roll back" in texts(operator.find("a"))
    assert (operator.health(), operator.failures()) == ([], [])


def test_why_names_the_events_that_a_join_lacks_and_offers_to_publish_each(operator, send):
    send("requested hotel", "a")
    trip = operator.find("a")
    assert trip.why().headline.startswith("It has been waiting in booking for flight and car since")
    assert [command.split()[1:3] for command in commands(trip)[:2]] == [["publish", "flight"], ["publish", "car"]]


def test_a_scheduled_event_is_shown_with_its_time_and_is_neither_due_nor_to_be_published(operator, send, clock):
    send("joined", "a")
    clock.advance(DAY)
    plan, (row,) = operator.find("a"), operator.rows().where("kind:scheduled")
    assert any(each.startswith("renewal is scheduled for") and "(in 29 d)" in each for each in plan.why().sentences)
    assert (row.status, row.scheduled_for.timestamp()) == ("pending", clock() + 29 * DAY)
    assert commands(plan) == ["sagaops cancel a --saga Plan"]
    assert (operator.overview().lag, operator.health(Thresholds(stalled=0))) == (None, [])
    assert operator.preview("cancel", [plan]).warnings == [("Its scheduled events are dropped: renewal.", 1)]
    send("quit", "a")
    assert "renewal was dropped, as it was no longer needed" in texts(plan)
    assert operator.health(Thresholds(unacknowledged=0)) == []


def test_a_straggler_that_has_not_run_is_not_said_to_be_discarded(app, operator, send):
    send("requested declined", "a")
    app.publish_many((event, {"id": "a"}) for event in ("hotel", "car"))
    assert operator.find("a").why().sentences[1:3] == [
        "hotel came late, and goes to its when_late step.",
        "car came after that, and a worker will discard it as late.",
    ]


@pytest.mark.parametrize(
    "before, step, event", [("requested declined", "cancel_hotel", "hotel"), ("joined quit", "join", "joined")]
)
def test_a_failure_after_the_end_is_seen_everywhere_and_can_be_resumed(
    app, operator, send, broken, before, step, event
):
    for id in "ab":
        send(before, id)
        broken.add(f"{step} {id}")
        send(event, id)
    instance = operator.find("a")
    assert (instance.finished, instance.condition) == (True, "suspended")
    assert instance.why().headline.startswith(f"It is suspended after its end: {event} failed")
    assert ids(operator.instances().where("is:suspended,overdue")) == ["a", "b"]
    assert ([each.kind for each in operator.health()], operator.failures()[0].failed) == (["suspended"], 2)
    broken.clear()
    assert instance.why().steps[0]()
    app.drain()
    assert operator.instances().suspended().preview("resume").run().queued == 1
    app.drain()
    assert (operator.health(), operator.failures()) == ([], [])


def test_the_timeline_has_every_run_and_the_rollback_only_the_newest(operator, send):
    send("joined", "a")
    assert operator.find("a").cancel()
    send("", "a")
    send("joined", "a", refused=True)
    plan = operator.find("a")
    assert [text for text in texts(plan) if text.startswith(("run", "joined", "close"))] == [
        *("run 1 began", "joined was processed", "close was processed", "run 2 began", "joined was processed"),
    ]
    assert (plan.run, plan.rollback().reason, plan.rollback().steps) == (2, "refused", [])


def test_a_limit_keeps_the_newest_rows_of_a_long_loop_and_those_that_wait_for_ack(app, operator, send):
    for event in ("joined", "joined", "quit"):
        send(event, "a")
    send("joined", "a", turns=120)
    plan = operator.find("a")
    whole, newest = plan.history(), plan.history(5)
    assert (plan.count_rows(), [row.id for row in newest[1:]]) == (len(whole), [row.id for row in whole[-5:]])
    assert (newest[0].attention, len(texts(plan, 5))) == ("conflict", 6)
    assert any(sentence.startswith(f"joined (row {newest[0].id})") for sentence in plan.why().sentences)
    assert "for the scheduled renewal" in plan.why().headline


def test_an_instance_is_found_by_its_alias_and_the_suggested_event_reaches_it(app, operator, send):
    send("checked_out", "a")
    checkout = operator.find("pi_a")
    assert (checkout.correlation_id, [*map(str, checkout.aliases())]) == ("a", ["client_secret cs_a", "intent pi_a"])
    assert ids(operator.instances().where("pi_a")) == []
    assert ids(operator.instances().where("pi_a").or_by_alias()) == ["a"]
    _, _, event, _, payload = shlex.split(commands(checkout)[0])
    app.publish(event, json.loads(payload))
    app.drain()
    assert (checkout.refresh().state, operator.rows().where("alias:pi_a").count()) == ("shipped", 1)


def test_a_secret_alias_is_masked_and_cannot_be_probed(app, send):
    send("checked_out", "a")
    masked = Operator(app.database, mask=True)
    assert ["cs_a" in each.value for each in masked.find("a").aliases()] == [False, False]
    assert (ids(masked.instances().where("alias:cs_a")), ids(masked.instances().where("alias:pi_a"))) == ([], ["a"])


def test_an_event_that_waits_for_its_alias_is_in_sight_and_stalls_only_after_a_while(app, operator, clock):
    webhook(app, "pi_a")
    clock.advance(14 * 60)
    (row,) = operator.rows().where("is:unclaimed alias:pi_a")
    assert (row.status, row.summary) == ("pending", "waits for an instance with the intent 'pi_a'")
    with pytest.raises(NotFoundError, match=r"charged \(row \d+\) has been waiting since .* with that intent"):
        operator.find("pi_a")
    strict = Thresholds(unclaimed_stalled=0)
    assert (operator.overview().unclaimed, operator.health(strict)) == (1, [])
    clock.advance(60)
    assert ([each.kind for each in operator.health(strict)], operator.health()) == (["unclaimed_stalled"], [])


def test_such_an_event_can_be_skipped_unless_it_has_been_claimed_meanwhile(app, operator, send):
    for intent in ("pi_a", "pi_b"):
        webhook(app, intent)
    preview = operator.rows().where("is:unclaimed").preview("skip")
    send("checked_out", "a")
    progress = preview.run(reason="a test payment")
    send("checked_out", "b")
    assert (progress.done, progress.ineligible, operator.overview().unclaimed) == (1, 1, 0)
    assert [operator.find(id).state for id in "ab"] == ["shipped", "charging"]
    assert [row.note for row in operator.rows().where("reason:skipped")] == ["a test payment"]


def test_why_leads_from_a_parent_to_the_child_that_holds_it_up_and_back(operator, send, broken):
    broken.add("reserve y")
    send("filled", "a", lines=["picked", "x", "y"])
    basket, line = operator.find("a"), operator.find("y")
    children = basket.count_children()
    assert (children.counts, children.holding_up) == (
        {"suspended": 1, "active": 1, "finished": 1},
        Relative("Line", "y"),
    )
    assert basket.why().headline.startswith("It has been waiting in picking for 2 of its 3 children")
    assert commands(basket)[:2] == ["sagaops why y --saga Line", "sagaops list --parent a"]
    assert (line.parent, "sagaops why a --saga Basket" in commands(line)) == (Relative("Basket", "a"), True)


def test_the_parent_filter_finds_children_before_a_worker_has_and_leaves_out_a_taken_id(app, operator, send):
    send("filled", "other", lines=["x"])
    app.publish("filled", {"id": "a", "lines": ["x", "y"]})
    app.worker(sagas=["Basket"]).work(drain=True)
    for _ in range(2):
        assert ids(operator.instances().where("parent:a")) == ["y"]
        assert ids(operator.instances("Line").where("-parent:a")) == ["x"]
        app.drain()


def test_a_parent_says_in_plain_words_that_it_undoes_its_children_and_which_is_not_undone(app, operator, send, broken):
    broken.add("restock x")
    send("filled", "a", lines=["picked", "x"])
    preview = operator.preview("cancel", [operator.find("a")])
    assert preview.effects == [("It runs the undoing of 2 children, then refund, and ends as cancelled.", 1)]
    preview.run()
    app.drain()
    basket = operator.find("a")
    assert basket.why().headline == "It is rolling back, and waits for 1 child to be undone."
    assert (basket.count_children().holding_up, "holds it up" in basket.skip("no").reason) == (
        Relative("Line", "x"),
        True,
    )
    shown = [str(basket.why()), *texts(basket), *(row.title for row in basket.history())]
    assert [text for text in shown if "<children>" in text] == []


def test_a_parent_whose_childs_id_was_taken_is_offered_skip_and_not_resume(app, operator, send):
    send("line_added", "x")
    send("filled", "a", lines=["x"])
    basket = operator.find("a")
    assert (basket.count_children().counts, basket.resume().taken) == ({"id_taken": 1}, False)
    assert "the id of its child Line 'x' was taken" in basket.why().headline
    assert next(step for step in basket.why().steps if step.action)().effect == "It goes on without that child."
    app.drain()
    assert basket.refresh().state == "packed"


def test_a_child_warns_of_its_parent_and_shows_its_debts_until_that_has_finished(operator, send):
    send("filled", "a", lines=["picked", "x"])
    finished = operator.find("picked")
    assert "It is a required child" in operator.preview("cancel", [operator.find("x")]).warnings[0][0]
    assert "only its parent's rollback can undo it" in finished.cancel().reason
    assert "If its parent rolls back, it is undone too, and runs restock." in finished.why().sentences
    send("picked", "x")
    assert finished.rollback().steps == []


def test_a_parents_timeline_keeps_its_own_rows_among_the_reports_of_many_children(operator, send):
    send("filled", "a", lines=[f"picked-{number}" for number in range(40)])
    names = [row.name for row in operator.find("a").history(20)]
    assert names == ["filled", *["child_finished"] * 10, "gather"]


def test_looking_at_families_and_aliases_costs_no_more_on_a_larger_ledger(app, operator, send):
    send("filled", "a", lines=["picked", "x"])
    send("checked_out", "c")
    send("line_added", "bystander")
    webhook(app, "pi_early")
    meter = Meter(app.database)
    calls = {
        "why": lambda: operator.find("a").why(),
        "child": lambda: operator.find("picked").why(),
        "alias": lambda: operator.find("pi_c").why(),
        "timeline": lambda: operator.find("a").timeline(1),
        "status": operator.overview,
        "causes": lambda: operator.causes(operator.find("c").history()[0].id),
        "effects": operator.rows().where(f"cause:{operator.find('c').history()[0].id}").page,
        **{text: operator.instances().where(text).page for text in ("parent:a", "alias:pi_c")},
        **{f"rows {text}": operator.rows().where(text).page for text in ("is:unclaimed", "alias:pi_early")},
    }
    before = {name: meter.effort_of(call) for name, call in calls.items()}
    clone(app, "bystander", range(2000))
    assert [name for name, call in calls.items() if meter.effort_of(call) > before[name] + 100] == []


def test_why_explains_a_process_manager_with_a_waiting_event_in_a_state_that_a_deploy_removed(make_app):
    def deploy(state):
        domain, legs = Domain("Pay"), [Leg("Opened", source="new", target=state), Leg("Paid", source=state, target="z")]
        domain.process_manager("Flow", correlate_by="id", starts_on="Opened", ends_on="Closed", legs=legs)
        app = make_app(domains=[domain])
        app.drain()
        return app

    old = deploy("sent")
    old.publish("Opened", {"id": "a"})
    old.drain()
    new = deploy("posted")
    new.publish("Paid", {"id": "a"})
    assert "It is stranded" in str(new.operator.find("a").why())


def test_the_start_of_a_child_cannot_be_skipped_since_its_parent_would_wait_for_ever(app, operator, send, broken):
    broken.add("reserve x")
    send("filled", "a", lines=["x"])
    line = operator.find("x")
    assert "cancel the child" in line.skip().reason
    assert not any("skip" in command for command in commands(line))
    assert line.cancel()
    app.drain()
    assert operator.find("a").state == "compensated"


def test_the_parent_filter_refuses_an_id_that_two_parents_have_until_it_is_given_the_saga(make_app):
    *_, line, basket = workflows(set())

    class Crate(basket):
        @start_with("crated")
        def split(self, payload):
            self.start_child(line, {"id": "of the crate"})

    app = make_app(line, basket, Crate)
    app.publish("filled", {"id": "a", "lines": ["of the basket"]})
    app.publish("crated", {"id": "a"})
    app.worker(sagas=["Basket", "Crate"]).work(drain=True)
    for _ in range(2):  # Before and after a worker has looked at the children.
        with pytest.raises(NotFoundError, match="'a' is a parent in Basket and in Crate"):
            app.operator.instances().having("parent", "a").preview("cancel")
        assert ids(app.operator.instances().where("parent:a parent_saga:Crate")) == ["of the crate"]
        app.drain()
    assert "sagaops list --parent a --where parent_saga:Crate" in commands(app.operator.find("a", "Crate"))


@pytest.mark.parametrize("erased", ["before the start", "before the rollback"])
def test_a_rollback_does_not_wait_for_a_child_whose_id_was_taken_and_erased(app, operator, send, erased):
    send("filled", "first", lines=["picked"])
    if erased == "before the start":
        assert operator.find("picked").erase()
    send("filled", "second", lines=["picked", "x"])
    if erased == "before the rollback":
        assert operator.find("picked").erase()
    assert operator.find("second").cancel()
    app.drain()
    assert [operator.find(id).state for id in ("second", "x")] == ["cancelled", "compensated"]
    assert operator.find("first").count_children().counts == {"erased": 1}


def test_entry_steps_are_among_the_effects_of_the_rows_that_led_to_them(app, operator, send):
    send("checked_out", "a")
    send("checked_out", "b")
    webhook(app, "pi_a")
    rows = {row.name: row.id for row in operator.find("a").history()}
    for cause, effect in (("checked_out", "charge"), ("charged", "ship")):
        assert [row.id for row in operator.rows().where(f"cause:{rows[cause]}")] == [rows[effect]]
        for asked_for in (cause, effect):
            tree = operator.causes(rows[asked_for])
            assert [(depth, row.id) for depth, row in tree.walk()] == [(0, rows[cause]), (1, rows[effect])]
