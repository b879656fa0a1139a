"""Steps with their own correlation rule, and events that know an instance only by another id."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sagaops import ANY, FAIL, NOT_MINE, Alias, Saga, Service, during, on_entry, start_with, when_late
from tests.engine.shop import NO_RETRY, fate, ledger
from tests.engine.test_sequences import marked
from tests.support import running, wait_until

WEEK = 7 * 86400


def payment_saga(script, service=None):
    class Payment(Saga):
        correlate_by, finish_with, retry_policy = "id", "paid", NO_RETRY

        @start_with("requested")
        def request(self, payload):
            self.context["intent"] = payload.get("intent", f"pi_{self.correlation_id}")

        @on_entry("paying", timeout=100, on_timeout=FAIL, uses=service)
        def create_intent(self):
            self.alias("intent", self.context["intent"])
            script("create_intent", self)

        @during("paying", on="succeeded", correlate_by=Alias("intent", "data.id"))
        def succeed(self, payload): ...

        @during(ANY, on="noted", correlate_by="note.about")
        def note(self, payload): ...

        @during(ANY, on="audited", correlate_by=lambda payload, event: payload.get("payment", NOT_MINE))
        def audit(self, payload): ...

    return Payment


@pytest.fixture
def payments(drive, script):
    driver = drive(payment_saga(script))
    driver.webhook = lambda intent="pi_a": driver.app.publish("succeeded", {"data": {"id": intent}})[0]
    return driver


def test_a_steps_rule_wins_over_its_sagas_and_a_function_may_decline(payments):
    payments.send("requested")
    assert payments.app.publish("noted", {"id": "x", "note": {"about": "a"}})[0].correlation_id == "a"
    assert payments.app.publish("audited", {"payment": "a"})[0].correlation_id == "a"
    assert (payments.app.publish("audited", {"id": "a"}), fate(ledger(payments.app)[-1])) == ([], "ignored")


def test_an_event_finds_the_instance_that_has_bound_its_alias(payments, make_app, clock):
    payments.send("requested")
    receipt = make_app(clock=clock).publish("succeeded", {"data": {"id": "pi_a"}})[0]
    assert (receipt.correlation_id, receipt.outcome, payments.webhook().outcome) == ("a", "accepted", "duplicate")
    payments.app.drain()
    assert payments.state() == "paid"


@pytest.mark.parametrize("is_parked", [False, True])
def test_an_event_that_beats_its_alias_waits_in_sight_and_keeps_its_time(payments, script, clock, is_parked):
    sent_at = clock()
    if is_parked:
        assert [payments.webhook().outcome for _ in range(2)] == ["accepted", "duplicate"]
        payments.wait(15 * 60)
        assert [row.name for row in payments.app.operator.rows().where("status:stalled")] == ["succeeded"]
        assert list(payments.instances) == []
    else:
        script.on("create_intent", lambda saga: ThreadPoolExecutor(1).submit(payments.webhook).result())
    payments.send("requested")
    assert (payments.state(), payments.row("succeeded").recorded_at.timestamp()) == ("paid", sent_at)


def test_an_event_that_was_skipped_while_it_waited_is_a_duplicate_once_its_alias_is_bound(payments):
    payments.webhook()
    payments.wait(15 * 60)
    (waiting,) = payments.app.operator.rows().where("status:stalled")
    assert waiting.skip("a forgery")
    payments.send("requested")
    assert payments.webhook().outcome == "duplicate"
    payments.app.drain()
    assert payments.state() == "paying"


def test_an_event_that_nobody_claims_for_a_week_becomes_unrouted_and_can_be_replayed_or_pruned(payments):
    for intent in ("pi_a", "pi_b"):
        payments.webhook(intent)
    payments.wait(WEEK - 1)
    assert payments.app.operator.overview().unrouted.value == 0
    payments.wait(1)
    payments.send("requested")
    first, _ = unrouted = [row for row in ledger(payments.app) if fate(row) == "unrouted"]
    assert first.replay()
    payments.app.drain()
    assert (payments.state(), len(unrouted)) == ("paid", 2)
    assert (payments.app.prune(older_than=0), ledger(payments.app)) == (1, [])
    assert payments.webhook().correlation_id == ""


@pytest.mark.parametrize("hindrance", ["stripe", "Payment", "a bug"])
def test_an_event_waits_past_its_week_for_work_that_is_held_up_and_may_bind_its_alias(drive, script, hindrance):
    payments = drive(payment_saga(script, Service("stripe")))
    operator = payments.app.operator
    payments.app.publish_many(("succeeded", {"data": {"id": intent}}) for intent in ("pi_a", "of nobody"))
    payments.wait(60)
    if hindrance == "a bug":
        script.breaks("create_intent", KeyError())
    else:
        assert operator.pause(hindrance)
    payments.send("requested")
    payments.wait(2 * WEEK)
    assert operator.overview().unrouted.value == 0
    script.mend()
    assert payments.find().resume() if hindrance == "a bug" else operator.unpause(hindrance)
    payments.app.worker().run(drain=True)
    payments.wait(60)
    assert (payments.state(), operator.overview().unrouted.value) == ("paid", 1)


@pytest.mark.parametrize("first_came", ["after the binding", "before it", "unseen by any worker"])
@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_redelivery_goes_to_the_instance_that_first_had_it_and_not_to_the_next_holder(
    payments, script, first_came, is_pruned
):
    def webhook(event_id):
        (receipt,) = payments.app.publish("succeeded", {"data": {"id": "same"}}, event_id=event_id)
        return receipt.correlation_id, receipt.outcome

    if first_came == "before it":
        webhook("first")
        payments.app.drain()
    elif first_came == "unseen by any worker":
        script.on("create_intent", lambda saga: ThreadPoolExecutor(1).submit(webhook, "first").result())
    payments.send("requested", intent="same")
    script.mend()
    if first_came == "after the binding":
        webhook("first")
    payments.app.drain()
    if is_pruned:
        assert payments.app.prune(older_than=0) == 1
        assert webhook("first") == ("a", "duplicate")
    payments.send("requested", id="b", intent="same")
    assert webhook("first") == ("a", "duplicate")
    payments.app.drain()
    assert (payments.state("b"), webhook("second")) == ("paying", ("b", "accepted"))
    assert payments.app.operator.erase("a", "Payment")
    assert webhook("first") == ("(erased)", "erased")


def test_a_skipped_event_does_not_run_at_the_next_holder_once_an_erase_has_deleted_it(payments):
    forgery = ("succeeded", {"data": {"id": "same"}}, "forged")
    payments.app.publish_many([forgery])
    payments.wait(15 * 60)
    (waiting,) = payments.app.operator.rows().where("status:stalled")
    assert waiting.skip("a forgery")
    payments.send("requested", intent="same")
    payments.webhook("same")
    payments.app.drain()
    payments.send("requested", id="b", intent="same")
    assert payments.app.operator.erase("a", "Payment")
    assert [each.outcome for each in payments.app.publish_many([forgery])] == ["erased"]


def test_a_value_that_an_open_instance_holds_fails_the_step_and_one_of_a_finished_instance_is_free(payments):
    payments.app.publish_many(("requested", {"id": id, "intent": "same"}) for id in "ab")
    payments.app.drain()
    (loser,) = payments.instances.suspended()
    winner = ({"a", "b"} - {loser.correlation_id}).pop()
    assert f"alias of {winner!r}" in loser.error
    assert payments.webhook("same").correlation_id == winner
    payments.app.drain()
    assert loser.resume()
    payments.app.drain()
    assert payments.webhook("same").correlation_id == loser.correlation_id


def test_a_step_that_fails_binds_nothing(payments, script):
    script.on("create_intent", lambda saga: saga.transition_to("nowhere"))
    payments.send("requested")
    assert payments.webhook().correlation_id == ""


def test_every_event_arrives_however_it_races_with_the_commit_that_binds_its_alias(make_app, script):
    apps = [make_app(payment_saga(script)) for _ in range(3)]

    def send(number):
        events = [("requested", {"id": number}), ("succeeded", {"data": {"id": f"pi_{number}"}})]
        for event in events[:: 1 if number % 3 else -1]:
            apps[0].publish(*event)

    with running(apps[1].worker(4)), running(apps[2].worker(4)), ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(200)))
        wait_until(lambda: apps[0].instances().in_state("paid").count() == 200)


@pytest.mark.parametrize(
    ("second_intent", "state", "its_fate"), [("pi_2", "paying", "late"), ("pi_1", "paid", "processed")]
)
@pytest.mark.parametrize("lags", [False, True])
def test_an_alias_belongs_to_the_run_that_bound_it(drive, second_intent, state, its_fate, lags):
    class Renewal(Saga):
        correlate_by, finish_with = "id", "paid"

        @start_with("requested", again=True)
        def request(self, payload):
            self.context["intent"] = payload["intent"]

        @on_entry("paying", timeout=100, on_timeout=FAIL)
        def create_intent(self):
            self.alias("intent", self.context["intent"])

        @during("paying", on="succeeded", correlate_by=Alias("intent", "intent"))
        def succeed(self, payload): ...

    renewals = drive(Renewal)
    renewals.send("requested", event_id=1, intent="pi_1")
    renewals.wait(100)
    (renewals.publish if lags else renewals.send)("requested", event_id=2, intent=second_intent)
    renewals.send("succeeded", event_id=3, intent="pi_1")
    assert (renewals.state(), renewals.fate("succeeded")) == (state, its_fate)


@pytest.fixture
def restarted_charge(drive):
    """Its first run bound pi_1 and timed out. Its second has bound pi_2."""

    def restart(refunds=None):
        intents = iter(["pi_1", "pi_2", "pi_3"])

        class Charge(Saga):
            correlate_by, finish_with = "id", "paid"

            @start_with("requested")
            def request(self, payload): ...

            @on_entry("paying", timeout=100, on_timeout=FAIL)
            def create_intent(self):
                self.alias("intent", next(intents))

            @during("paying", on="succeeded", correlate_by=Alias("intent", "intent"))
            def succeed(self, payload):
                self.context["paid_by"] = payload["intent"]

            if refunds is not None:

                @when_late("succeeded")
                def refund(self, payload):
                    refunds.append(payload["intent"])

        charges = drive(Charge)
        charges.send("requested")
        charges.wait(100)
        assert charges.find().restart()
        charges.wait(1)
        return charges

    return restart


@pytest.mark.parametrize("order", [("pi_1", "pi_2"), ("pi_2", "pi_1")])
def test_after_a_restart_an_event_for_the_old_alias_is_late_and_leaves_room_for_the_new_one(restarted_charge, order):
    refunds = []
    charges = restarted_charge(refunds)
    assert "pi_1" not in str(charges.find().why())
    for intent in order * 2:
        charges.publish("succeeded", event_id=intent, intent=intent)
    charges.wait(1)
    assert (charges.find().context, refunds, len(charges.rows("succeeded"))) == ({"paid_by": "pi_2"}, ["pi_1"], 2)


@pytest.mark.parametrize("answered", [("pi_2", "pi_1"), ("pi_1", "pi_2")])
def test_a_second_restart_replays_the_event_for_the_newest_alias(restarted_charge, answered):
    charges = restarted_charge()
    charges.wait(100)
    for intent in answered:
        charges.send("succeeded", event_id=intent, intent=intent)
    assert charges.find().restart(replay=["succeeded"])
    charges.wait(1)
    assert charges.find().context == {"paid_by": "pi_2"}


def test_a_restart_replays_no_event_of_an_earlier_piece_of_business(drive):
    class Renewal(Saga):
        correlate_by, finish_with = "id", "paid"

        @start_with("requested", again=True)
        def request(self, payload):
            self.alias("intent", payload["intent"])

        @during("paying", on="succeeded", correlate_by=Alias("intent", "intent"), timeout=100, on_timeout=FAIL)
        def succeed(self, payload): ...

    renewals = drive(Renewal)
    for intent in ("pi_1", "pi_2"):
        renewals.send("requested", event_id=intent, intent=intent)
        renewals.wait(100)
    renewals.send("succeeded", event_id="late", intent="pi_1")
    assert renewals.find().restart(replay=["succeeded"])
    renewals.wait(1)
    assert (renewals.state(), marked(renewals)) == ("paying", [("succeeded", "late")])


def test_a_run_that_binds_an_earlier_runs_alias_takes_over_its_events_however_many_wait(drive):
    class Meter(Saga):
        correlate_by, finish_with = "id", "removed"

        @start_with("installed", again=True)
        def install(self, payload):
            if payload.get("is_slow") and self.attempt == 1:
                raise ConnectionError  # The readings wait behind it.
            self.alias("serial", "s")
            self.context["readings"] = 0

        @during("metering", on="read", repeats=True, correlate_by=Alias("serial", "serial"))
        def read(self, payload):
            self.context["readings"] += 1

    meters = drive(Meter)
    meters.send("installed", event_id="first")
    meters.find().cancel()
    meters.wait(1)
    meters.send("installed", event_id="second", is_slow=True)
    meters.app.publish_many(("read", {"serial": "s"}, number) for number in range(40))
    meters.app.drain()
    meters.wait(3600)
    assert meters.find().context["readings"] == 40


def test_an_event_that_comes_while_a_new_run_binds_its_alias_again_is_that_runs(drive, script):
    class Payment(payment_saga(script)):
        @start_with("requested", again=True)
        def request(self, payload):
            self.context["intent"] = "pi_a"

    payments = drive(Payment)
    payments.send("requested", event_id=1)
    payments.wait(100)
    webhook = ("succeeded", {"data": {"id": "pi_a"}}, "paid")
    script.on("create_intent", lambda saga: ThreadPoolExecutor(1).submit(payments.app.publish_many, [webhook]).result())
    payments.send("requested", event_id=2)
    assert payments.state() == "paid"


def test_stalled_events_can_be_offered_again_once_a_new_runs_start_was_skipped(drive, script):
    class Payment(payment_saga(script)):
        @start_with("requested", again=True)
        def request(self, payload):
            self.context["intent"] = payload["intent"]

    payments = drive(Payment)
    payments.send("requested", event_id=1, intent="pi_a")
    payments.wait(100)
    payments.send("requested", event_id=2)
    payments.send("noted", event_id=3, note={"about": "a"})
    payments.wait(3600)
    assert payments.row("noted").status == "stalled"
    assert payments.rows("requested")[-1].skip("it has no intent")
    assert payments.find().retry_stalled()
