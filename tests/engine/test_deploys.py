"""Stored work that meets other code than the code that stored it."""

import pytest

from sagaops import ANY, FAIL, REFUSED, Dispatch, Leg, Saga, compensation, during, start_with
from tests.engine.shop import NO_RETRY, domain_of
from tests.support import running, wait_until


@pytest.fixture
def release(drive, script):
    """Makes one release of a saga: sent, then weighed (within 100 seconds) and signed."""

    def make(state="weighing", undo="refund", insures=False, on_timeout=FAIL, last="signing", **members):
        def step(decorator, name):
            return decorator(lambda self, payload: script(name, self))

        members |= {
            "correlate_by": "id",
            "finish_with": "done",
            "retry_policy": NO_RETRY,
            "send": step(start_with("sent", compensate=undo), "send"),
            "weigh": step(during(state, on="weighed", timeout=100, on_timeout=on_timeout), "weigh"),
            "sign": step(during(last, on="signed"), "sign"),
            "lose": during(ANY, on="lost")(lambda self, payload: self.fail()),
            undo: compensation(retry_policy=NO_RETRY)(lambda self: script(undo, self)),
        }
        if insures:
            members["insure"] = step(during(ANY, on="insured"), "insure")
        return drive(type("Parcel", (Saga,), members))

    return make


def fingerprint(driver):
    return driver.app.operator.outline("Parcel").fingerprint


def test_each_attempt_records_the_fingerprint_that_it_ran_under(release, script):
    script.breaks("send")
    release().send("sent")
    before = fingerprint(release())
    script.mend()
    new = release(insures=True)
    new.find().resume()
    new.app.drain()
    assert (new.row("sent").tries[0].fingerprint, new.row("sent").fingerprint) == (before, fingerprint(new))
    assert before != fingerprint(new)


def test_a_worker_leaves_alone_a_saga_that_it_does_not_know(release, shop):
    parcels = release()
    parcels.publish("sent")
    with running(shop.app.worker()):
        shop.publish("placed")
        wait_until(shop.state)
        assert shop.app.operator.obstacle("Order") is None
        assert "worker" in shop.app.operator.obstacle("Parcel")
    assert (parcels.fate("sent"), parcels.row("sent").attempts) == ("pending", 0)


def test_an_unknown_event_waits_for_new_code_and_nothing_overtakes_it(release, script):
    old, new = release(), release(insures=True)
    new.publish("sent", "insured", "weighed")
    old.app.drain()
    old.wait(1000)
    row = old.row("insured")
    assert (script.calls, row.status, row.attempts, row.passed_because) == (["send"], "pending", 0, "the event insured")
    new.app.drain()
    assert (script.calls, new.state()) == (["send", "insure", "weigh"], "signing")


def test_an_event_that_new_code_has_parked_no_longer_shows_as_unknown(release):
    old, new = release(), release(insures=True)
    new.publish("insured")
    old.app.drain()
    new.app.drain()
    assert new.row("insured").passed_because is None


def test_an_event_that_no_code_will_know_can_be_skipped(release):
    release(insures=True).publish("sent", "insured", "weighed")
    (parcels := release()).app.drain()
    assert parcels.row("insured").skip()
    parcels.app.drain()
    assert parcels.state() == "signing"


def test_old_and_new_workers_finish_a_rolling_deploy_together(release, script):
    old = release()
    old.app.publish_many(("sent", {"id": id}) for id in range(20))
    old.app.drain()
    new = release(state="on_the_scale", insures=True, renamed={"weighing": "on_the_scale"})
    with running(old.app.worker(2)), running(new.app.worker(2)):
        for id in range(40):
            new.publish("sent", "insured", "weighed", "signed", id=id)
        wait_until(lambda: new.instances.in_state("done").count() == 40)
    assert sorted(script.calls) == sorted(["send", "insure", "weigh", "sign"] * 40)


def test_an_instance_whose_state_is_gone_is_listed_and_left_intact(release):
    old = release()
    old.send("sent")
    new = release(state="on_the_scale")
    new.send("weighed")
    new.wait(1000)
    (stranded,) = new.instances.stranded()
    assert (stranded.state, new.fate("weighed"), new.row("weighed").attempts) == ("weighing", "pending", 0)
    assert "weighing" in stranded.stranded
    old.app.drain()
    assert old.state() == "signing"


def test_an_instance_whose_state_is_gone_can_be_cancelled(release, script):
    release().send("sent")
    new = release(state="on_the_scale")
    assert new.find().cancel()
    new.app.drain()
    assert (new.state(), script.calls) == ("cancelled", ["send", "refund"])


def test_an_instance_whose_state_has_become_an_end_is_not_timed_out(release, drive, script):
    class Parcel(Saga):
        correlate_by, finish_with = "id", "weighing"

        @start_with("sent", compensate="refund")
        def send(self, payload): ...

        @compensation
        def refund(self):
            script("refund")

    release().send("sent")
    new = drive(Parcel)
    new.wait(1000)
    assert (new.state(), script.calls, new.row("timeout").passed_because) == (
        "weighing",
        ["send"],
        "a way out of weighing, which is now an end state",
    )


def test_a_rollback_whose_compensation_is_gone_never_reads_as_finished(release, script):
    release().send("sent")
    new = release(undo="repay")
    assert "refund" in new.find().stranded
    new.send("lost")
    (stranded,) = new.instances.stranded()
    assert (stranded.state, new.fate("refund")) == ("compensating", "pending")
    release(undo="repay", renamed={"refund": "repay"}).app.drain()
    assert (new.state(), script.calls) == ("compensated", ["send", "repay"])


def test_renamed_carries_over_states_debts_and_timers(release, script):
    old = release(on_timeout="signing")
    for id in ("weighed", "lost", "timed_out"):
        old.send("sent", id=id)
    names = {"weighing": "on_the_scale", "refund": "repay", "signing": "at_the_door"}
    new = release("on_the_scale", "repay", on_timeout="at_the_door", last="at_the_door", renamed=names)
    assert (new.instances.in_state("on_the_scale").count(), new.instances.stranded().count()) == (3, 0)
    for id in ("weighed", "lost"):
        new.send(id, id=id)
    new.wait(101)
    assert [new.state(id) for id in ("weighed", "lost", "timed_out")] == ["at_the_door", "compensated", "at_the_door"]
    assert script.calls[-1] == "repay"


def test_a_renamed_state_still_counts_as_visited(release, script):
    release().send("sent", "weighed")
    new = release(state="on_the_scale", renamed={"weighing": "on_the_scale"})
    script.on("sign", lambda saga: saga.transition_to("on_the_scale"))
    new.send("signed")
    assert "ForwardOnlyError" in new.row("signed").error


def test_old_code_does_not_go_back_to_a_state_that_new_code_left_under_another_name(release, script):
    old, new = release(), release(state="on_the_scale", renamed={"weighing": "on_the_scale"})
    script.on("sign", lambda saga: saga.transition_to("weighing"))
    for id, first in {"a": old, "b": new}.items():
        first.send("sent", id=id)
        new.send("weighed", id=id)
        old.send("signed", id=id)
        assert "ForwardOnlyError" in old.row("signed", id).error


def test_old_and_new_code_together_owe_a_renamed_compensation_once(drive, script):
    def deploy(undo, renamed):
        members = {
            "correlate_by": "id",
            "finish_with": "done",
            "renamed": renamed,
            "book": start_with("booked", compensate=undo)(lambda self, payload: None),
            "extend": during("staying", on="extended", compensate=undo)(lambda self, payload: None),
            "evict": during("leaving", on="evicted")(lambda self, payload: self.fail()),
            undo: compensation(lambda self: script(undo)),
        }
        return drive(type("Stay", (Saga,), members))

    old, new = deploy("refund", {}), deploy("repay", {"refund": "repay"})
    new.send("booked")
    old.send("extended", "evicted")
    new.app.drain()
    assert (new.state(), script.calls) == ("compensated", ["repay"])


def test_a_renamed_compensation_keeps_its_idempotency_key(release, script):
    keys = []
    for name in ("refund", "repay"):
        script.on(name, lambda saga: keys.append(saga.idempotency_key) or 1 / 0)
    release().send("sent", "lost")
    new = release(undo="repay", renamed={"refund": "repay"})
    new.find().resume()
    new.app.drain()
    assert keys == [keys[0]] * 2


def test_compensations_that_are_renamed_into_one_owe_one_run(shop, drive, script):
    class Order(Saga):
        correlate_by, finish_with = "id", "completed"
        renamed = {"refund": "undo_all", "release": "undo_all"}

        @start_with("placed", compensate="undo_all")
        def charge(self, payload): ...

        @during("awaiting_shipment", on="withdrawn")
        def withdraw(self, payload):
            self.fail()

        @compensation
        def undo_all(self):
            script("undo_all")

    shop.send("placed", "paid")
    drive(Order).send("withdrawn")
    assert script.calls == ["charge", "reserve", "undo_all"]


def test_a_process_managers_states_can_be_renamed_and_its_stored_undos_stand(manage, script):
    def deploy(state, undo, **options):
        return manage(
            domain_of(script, {"Debit": [], "Credit": [], "Refund": [], "Repay": []}),
            Leg("Opened", source="new", target=state, dispatch=[Dispatch("Debit", undo=Dispatch(undo))]),
            Leg("Cleared", source=state, target=state, dispatch=[Dispatch("Credit")]),
            Leg(REFUSED, source=state, target="reversed"),
            **options,
        )

    script.refuses("Credit")
    deploy("held", "Refund").send("Opened")
    flow = deploy("holding", "Repay", renamed={"held": "holding"})
    flow.send("Cleared")
    assert (flow.state(), script.calls) == ("reversed", ["Debit", "Credit", "Refund"])
