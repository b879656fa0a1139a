"""Scheduled events, deadlines that a step sets, loops and new runs."""

from datetime import datetime, timedelta

import pytest

from sagaops import ANY, FAIL, MissingEventIdError, Saga, compensation, during, on_entry, start_with, when_late
from tests.engine.shop import NO_RETRY, fate, listener
from tests.engine.test_sequences import marked


@pytest.fixture
def plan(drive, script):
    class Plan(Saga):
        correlate_by, finish_with, retry_policy = "id", "ended", NO_RETRY
        revisit = ("active", "paused")

        @start_with("opened", compensate="close_account")
        def open(self, payload):
            script("open", self)

        @during("trial", on="trial_over", timeout=1000, on_timeout=FAIL)
        def end_trial(self, payload):
            script("end_trial", self)

        @during("active", on="renewal")
        def renew(self, payload):
            self.context.setdefault("renewals", []).append(payload)
            self.stay()
            script("renew", self)

        @during("active", on="paused")
        def pause(self, payload): ...

        @on_entry("paused", timeout=500, on_timeout="ended")
        def tell(self):
            script("tell", self)

        @during("paused", on="unpaused")
        def unpause(self, payload):
            self.transition_to("active")

        @during(ANY, on="poked", repeats=True)
        def poke(self, payload):
            script("poke", self)

        @compensation
        def close_account(self): ...

    driver = drive(Plan)
    numbers = iter(range(1000))

    def say(*events, then=None):
        script.on("poke", then or (lambda saga: None))
        for event in events:
            driver.publish(event, event_id=next(numbers))
        driver.app.drain()

    driver.say = say
    say("opened")
    return driver


def test_a_scheduled_event_runs_at_its_time_with_its_payload_and_can_schedule_the_next(plan, script):
    script.on("renew", lambda saga: saga.schedule("renewal", {"n": len(script.calls)}, after=timedelta(seconds=30)))
    plan.say("trial_over", "poked", then=lambda saga: saga.schedule("renewal", at=saga.now + timedelta(seconds=30)))
    plan.wait(29)
    assert "renew" not in script.calls
    for seconds in (1, 30):
        plan.wait(seconds)
    assert plan.find().context == {"renewals": [{}, {"n": 4}]}


def test_scheduling_again_replaces_and_unschedule_removes(plan):
    for seconds in (10, 50):
        plan.say("poked", then=lambda saga, after=seconds: saga.schedule("trial_over", after=after))
    plan.wait(49)
    assert (plan.state(), len(plan.rows("trial_over"))) == ("trial", 1)
    plan.say("poked", then=lambda saga: saga.unschedule("trial_over"))
    plan.wait(10)
    assert (plan.state(), plan.rows("trial_over")) == ("trial", [])


def test_a_time_in_the_past_is_now(plan):
    plan.say("poked", then=lambda saga: saga.schedule("trial_over", at=saga.now - timedelta(days=1)))
    assert plan.state() == "active"


@pytest.mark.parametrize(
    "mistake, advice",
    [
        (lambda saga: saga.schedule("renewal", at=datetime(2030, 1, 1)), "time zone"),
        (lambda saga: saga.schedule("renewl", after=1), "Did you mean 'renewal'?"),
        (lambda saga: saga.schedule("opened", after=1), "no @during step"),
        (lambda saga: saga.schedule("renewal"), "either at= or after="),
        (lambda saga: (saga.transition_to("active"), saga.set_deadline(after=5)), "needs a timeout"),
    ],
)
def test_a_mistake_fails_the_step_and_none_of_its_verbs_takes_effect(plan, mistake, advice):
    plan.say("poked", then=lambda saga: (saga.schedule("trial_over", after=5), mistake(saga)))
    assert (advice in plan.row("poked").error, plan.state(), plan.rows("trial_over")) == (True, "trial", [])


@pytest.mark.parametrize("delay, calls", [(10, ["poke", "end_trial"]), (11, ["end_trial", "poke"])])
def test_an_outside_event_that_was_recorded_by_then_runs_first(plan, script, clock, delay, calls):
    plan.say("poked", then=lambda saga: saga.schedule("trial_over", after=10))
    clock.advance(delay)
    plan.publish("poked", event_id="x")
    script.mend()
    plan.wait(100)
    assert script.calls[-2:] == calls


def test_it_is_held_while_its_instance_is_suspended_and_events_of_that_time_go_first(plan, script):
    plan.say("poked", then=lambda saga: saga.schedule("trial_over", after=10))
    plan.say("poked", then=lambda saga: 1 / 0)
    plan.wait(20)
    plan.say("poked")
    assert plan.state() == "trial"
    assert plan.find().resume()
    plan.app.drain()
    assert script.calls[-3:] == ["poke", "poke", "end_trial"]


def test_it_is_held_while_its_saga_is_paused_and_events_of_that_time_go_first(plan, script):
    plan.say("poked", then=lambda saga: saga.schedule("trial_over", after=10))
    assert plan.app.operator.pause("Plan")
    plan.wait(20)
    plan.say("poked")
    assert plan.app.operator.unpause("Plan")
    plan.app.drain()
    assert script.calls[-3:] == ["poke", "poke", "end_trial"]


def test_it_is_dropped_with_no_ack_when_the_saga_ends_and_a_looping_event_is_late_only_then(plan):
    plan.say("poked", "unpaused", then=lambda saga: saga.schedule("renewal", after=10))
    assert marked(plan) == []
    plan.say("poked", then=lambda saga: saga.transition_to("ended"))
    assert (plan.fate("renewal"), marked(plan)) == ("dropped", [("unpaused", "late")])


def test_it_goes_to_no_other_saga_that_has_a_step_for_its_name(plan, drive, script):
    heard = []
    both = drive(plan.app.catalog.definitions["Plan"].saga_class, listener("trial_over", heard))
    script.on("open", lambda saga: saga.schedule("trial_over", {"id": "a"}, after=0))
    both.send("opened", id="b")
    assert (both.state("b"), both.state("a"), heard) == ("active", "trial", [])


def test_it_is_dropped_with_no_ack_once_its_state_is_left_or_the_saga_rolls_back(plan):
    plan.say("poked", then=lambda saga: [saga.schedule(name, after=10) for name in ("trial_over", "renewal")])
    plan.say("trial_over")
    assert [fate(row) for row in plan.rows("trial_over")] == ["dropped", "processed"]
    assert plan.find().cancel()
    plan.wait(20)
    assert (plan.fate("renewal"), marked(plan)) == ("dropped", [])


@pytest.mark.parametrize("back_after, outcome", [(5, "processed"), (15, "dropped")])
def test_in_a_loop_it_goes_by_the_state_at_its_time(plan, back_after, outcome):
    plan.say("trial_over", "poked", "paused", then=lambda saga: saga.schedule("renewal", after=10))
    plan.wait(back_after)
    plan.say("unpaused")
    plan.wait(20)
    assert (plan.fate("renewal"), marked(plan)) == (outcome, [])


@pytest.mark.parametrize("back_after, outcome", [(5, "processed"), (15, "dropped")])
def test_a_worker_that_lags_goes_by_the_state_at_its_time_too(plan, clock, back_after, outcome):
    plan.say("trial_over", "poked", "paused", then=lambda saga: saga.schedule("renewal", after=10))
    clock.advance(back_after)
    plan.publish("unpaused", event_id="x")
    plan.wait(20)
    assert (plan.state(), plan.fate("renewal")) == ("active", outcome)


@pytest.mark.parametrize("sent_after, fates", [(5, ["dropped", "processed"]), (15, ["processed", "late"])])
def test_a_once_only_step_runs_for_the_first_of_a_scheduled_event_and_an_outside_one(drive, sent_after, fates):
    class Deal(Saga):
        correlate_by, finish_with = "id", "closed"

        @start_with("offered")
        def offer(self, payload):
            self.schedule("capture", after=10)

        @during("closing", on="capture", join=True)
        def capture(self, payload): ...

        @during("closing", on="signed", join=True)
        def sign(self, payload): ...

    deal = drive(Deal)
    deal.send("offered")
    deal.wait(sent_after)
    deal.send("capture")
    deal.wait(20)
    assert [fate(row) for row in deal.rows("capture")] == fates
    deal.send("signed")
    assert deal.state() == "closed"


@pytest.mark.parametrize("repeats_itself, calls", [(False, 1), (True, 2)])
def test_a_once_only_step_that_an_outside_event_has_run_is_not_scheduled_by_another(drive, repeats_itself, calls):
    captures = []

    class Deal(Saga):
        correlate_by, finish_with = "id", "closed"
        offer = start_with("offered")(lambda self, payload: None)

        @during("closing", on="capture")
        def capture(self, payload):
            captures.append(payload)
            self.stay()
            if repeats_itself and len(captures) == 1:
                self.schedule("capture", after=5)

        @during("closing", on="signed")
        def sign(self, payload):
            self.schedule("capture", after=10)
            self.stay()

        ship = during("closing", on="shipped")(lambda self, payload: None)

    deal = drive(Deal)
    deal.send("offered", "capture", "signed")
    deal.wait(20)
    assert (len(captures), marked(deal)) == (calls, [])
    assert [fate(row) for row in deal.rows("capture")] == ["processed", "processed" if repeats_itself else "dropped"]


def test_it_waits_for_a_state_that_is_still_ahead_without_stalling(plan):
    plan.say("poked", then=lambda saga: saga.schedule("renewal", after=10))
    plan.wait(100)
    assert (plan.fate("renewal"), plan.stalled()) == ("pending", [])
    plan.say("trial_over")
    assert plan.fate("renewal") == "processed"


def test_set_deadline_moves_the_deadline_of_the_state_that_a_step_stays_in_or_leads_to(plan, script):
    plan.say("poked", then=lambda saga: saga.set_deadline(after=5000))
    plan.wait(4999)
    plan.say("poked", then=lambda saga: (saga.transition_to("paused"), saga.set_deadline(after=7)))
    assert plan.state() == "paused"
    plan.wait(7)
    assert plan.state() == "ended"


def test_each_entry_of_a_revisited_state_has_a_new_deadline_and_runs_its_entry_step_under_a_new_key(plan, script):
    keys = set()
    script.on("tell", lambda saga: keys.add(saga.idempotency_key))
    plan.say("unpaused", "trial_over", "paused", "paused")
    plan.wait(400)
    plan.say("unpaused", "paused")
    plan.wait(400)
    assert (plan.state(), len(keys), marked(plan)) == ("paused", 3, [])
    with pytest.raises(MissingEventIdError):
        plan.publish("paused")
    plan.say("poked", then=lambda saga: saga.transition_to("trial"))
    assert "revisit" in plan.row("poked").error


def test_a_join_is_empty_at_each_entry(drive):
    class Review(Saga):
        correlate_by, finish_with, revisit = "id", "approved", "reviewing"
        begin = start_with("opened")(lambda self, payload: None)
        legal = during("reviewing", on="legal", join=True)(lambda self, payload: None)
        finance = during("reviewing", on="finance", join=True)(lambda self, payload: None)
        edit = during("reviewing", on="edited")(lambda self, payload: self.transition_to("reviewing"))

    reviews = drive(Review)
    reviews.send("opened", "legal", "edited", "finance", event_id=1)
    assert reviews.state() == "reviewing"
    reviews.send("legal", event_id=2)
    assert reviews.state() == "approved"


class TestNewRuns:
    @pytest.fixture
    def member(self, drive, script):
        class Member(Saga):
            correlate_by, finish_with, retry_policy = "id", "left", NO_RETRY

            @start_with("joined", again=True, compensate="refund")
            def join(self, payload):
                self.context.setdefault("keys", []).append(self.idempotency_key)
                script("join", self)

            @on_entry("member")
            def greet(self):
                self.context["keys"].append(self.idempotency_key)

            @during("member", on="quit")
            def quit(self, payload): ...

            @during(ANY, on="tipped")
            def tip(self, payload):
                script("tip", self)

            @when_late("quit")
            def quit_again(self, payload):
                script("quit_again", self)

            @compensation(retry_policy=NO_RETRY)
            def refund(self):
                script("refund", self)

        return drive(Member)

    @pytest.mark.parametrize("prunes", [False, True])
    def test_a_new_start_opens_a_run_with_an_empty_context_and_new_keys(self, member, script, prunes):
        member.send("joined", "tipped", "quit", event_id=1)
        first = member.find().context["keys"]
        assert member.app.prune(older_than=0 if prunes else 5) == prunes
        member.send("joined", "tipped", event_id=2)
        assert member.send("joined", "tipped", "quit", event_id=1) == ["duplicate"] * 3
        second = member.find().context["keys"]
        assert (member.state(), len(second), len({*first, *second})) == ("member", 2, 4)
        assert (script.calls, len(member.rows("joined"))) == (["join", "tip"] * 2, 1 if prunes else 2)
        (status,) = member.app.operator.overview().sagas
        assert (status.total, status.active, status.states["left"]) == (1, 1, 0)

    @pytest.mark.parametrize("event", ["joined", "quit", "tipped"])
    def test_every_event_needs_an_event_id(self, member, event):
        with pytest.raises(MissingEventIdError):
            member.publish(event)

    @pytest.mark.parametrize("lags", [False, True])
    def test_a_start_before_the_end_of_a_run_is_a_conflict_however_far_workers_lag(self, member, lags):
        member.send("joined", event_id=1)
        (member.publish if lags else member.send)("joined", event_id=2)
        member.send("quit", event_id=1)
        assert (member.state(), [fate(row) for row in member.rows("joined")]) == ("left", ["processed", "conflict"])

    def test_a_start_after_the_end_of_a_run_waits_with_it_behind_a_failed_step(self, member, script):
        script.breaks("tip")
        member.send("joined", "tipped", "quit", event_id=1)
        member.send("joined", event_id=2)
        script.mend()
        member.find().resume()
        member.app.drain()
        assert (member.state(), [fate(row) for row in member.rows("joined")]) == ("member", ["processed"] * 2)

    @pytest.fixture
    def rental(self, drive, script):
        class Rental(Saga):
            correlate_by, finish_with, retry_policy = "id", "returned", NO_RETRY
            book = start_with("booked", again=True)(lambda self, payload: script("book", self))
            pay = during("unpaid", on="paid")(lambda self, payload: script("pay", self))
            track = during("out", on="tracked", repeats=True)(lambda self, payload: None)

            @during("out", on="brought_back", timeout=100, on_timeout="returned")
            def check_in(self, payload):
                script("check_in", self)

        return drive(Rental)

    def test_the_next_runs_events_wait_with_its_start_behind_a_failed_step(self, rental, script):
        script.breaks("check_in")
        rental.send("booked", "paid", "brought_back", event_id=1)
        rental.send("booked", "paid", event_id=2)
        script.mend()
        assert rental.find().resume()
        rental.app.drain()
        assert (rental.state(), script.calls[-2:], marked(rental)) == ("out", ["book", "pay"], [])

    def test_a_start_after_a_deadline_that_ends_the_run_opens_the_next_under_lag(self, rental, script, clock):
        rental.send("booked", "paid", event_id=1)
        rental.publish("tracked", event_id=1)
        clock.advance(101)
        rental.publish("booked", "paid", event_id=2)
        rental.app.drain()
        assert (rental.state(), script.calls, marked(rental)) == ("out", ["book", "pay"] * 2, [])

    def test_a_cancel_before_the_start_has_run_takes_that_start_with_it(self, member, script):
        member.publish("joined", event_id=1)
        assert member.find().cancel()
        member.app.drain()
        assert (member.state(), member.fate("joined"), script.calls) == ("cancelled", "late", [])
        member.send("joined", event_id=2)
        assert member.state() == "member"

    def test_a_backlog_gives_each_run_its_own_events(self, member, script):
        for run in (1, 2):
            member.publish("joined", "quit", event_id=run)
        member.publish("quit", event_id="stray")
        member.send("joined", event_id=3)
        assert (member.state(), script.calls, marked(member)) == ("member", ["join", "join", "quit_again", "join"], [])

    def test_what_runs_once_runs_once_in_a_run_and_a_start_meanwhile_is_a_conflict(self, member, script):
        member.send("joined", "tipped", event_id=1)
        member.send("joined", "tipped", event_id=2)
        member.send("quit", event_id=1)
        assert (member.state(), script.calls) == ("left", ["join", "tip"])
        assert sorted(marked(member)) == [("joined", "conflict"), ("tipped", "late")]

    def test_a_start_during_a_rollback_waits_for_its_end_and_each_rollback_has_its_own_keys(self, member, script):
        keys = set()
        script.on("refund", lambda saga: keys.add(saga.idempotency_key) or script.calls.count("refund") > 1 or 1 / 0)
        member.send("joined", event_id=1)
        assert member.find().cancel()
        member.app.drain()
        member.send("joined", "tipped", event_id=2)
        assert member.find().resume()
        member.app.drain()
        assert (member.state(), member.find().reason, script.calls[-2:]) == ("member", None, ["join", "tip"])
        assert member.find().cancel()
        member.app.drain()
        assert (member.state(), len(keys), marked(member)) == ("cancelled", 2, [])

    def test_a_start_that_fails_leaves_the_earlier_run_as_it_was(self, member, script):
        member.send("joined", "quit", event_id=1)
        script.breaks("join")
        member.send("joined", "tipped", event_id=2)
        assert (member.state(), member.suspended(), len(member.find().context["keys"])) == ("left", ["a"], 2)
        script.mend()
        assert member.find().resume()
        member.app.drain()
        assert (member.state(), script.calls[-1], marked(member)) == ("member", "tip", [])
