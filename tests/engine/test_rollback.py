"""What is undone, in which order, and what happens when undoing fails."""

from sagaops import ANY, RetryPolicy, Saga, compensation, during, start_with
from tests.engine.shop import DEADLINE, fate, listener
from tests.support import running, wait_until


def test_every_cause_undoes_the_committed_steps_and_records_its_reason(shop, script):
    def undone(id, cause):
        shop.send("placed", "noted", id=id)
        script.calls.clear()
        cause(id)
        shop.app.drain()
        assert script.calls == ["unnote", "refund", "apologise"]
        return shop.state(id), shop.find(id).reason

    assert undone("a", lambda id: shop.publish("withdrawn", id=id)) == ("compensated", "withdrawn")
    assert undone("b", lambda id: shop.clock.advance(DEADLINE + 1)) == ("compensated", "timeout")
    assert undone("c", lambda id: shop.find(id).compensate(reason="mistake")) == ("compensated", "mistake")
    assert undone("d", lambda id: shop.find(id).cancel(reason="fraud")) == ("cancelled", "fraud")


def test_the_newest_commit_is_undone_first_whatever_arrived_last(shop, script):
    shop.send("shipped", "paid", "placed")
    shop.send("withdrawn")
    assert script.calls == ["charge", "reserve", "ship", "recall", "release", "refund", "apologise"]


def test_steps_that_share_a_compensation_owe_one_run_at_the_place_of_the_first(drive, script):
    class Stay(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("booked", compensate="refund")
        def book(self, payload): ...

        @during("booking", on="assigned", compensate="vacate")
        def assign(self, payload): ...

        @during("staying", on="extended", compensate="refund")
        def extend(self, payload): ...

        @during("leaving", on="evicted")
        def evict(self, payload):
            self.fail()

        @compensation
        def refund(self):
            script("refund")

        @compensation
        def vacate(self):
            script("vacate")

    drive(Stay).send("booked", "assigned", "extended", "evicted")
    assert script.calls == ["vacate", "refund"]


def test_a_rollback_with_nothing_owed_still_ends_with_its_reason(shop, script):
    script.on("charge", lambda saga: saga.fail("declined"))
    shop.send("placed")
    assert (shop.state(), shop.find().reason, script.calls) == ("compensated", "declined", ["charge", "apologise"])


def test_fail_keeps_the_context_and_owes_nothing(shop, script):
    script.on("reserve", lambda saga: (saga.context.update(short=3), saga.fail("no stock")))
    script.on("refund", lambda saga: saga.context.update(refunded_for=saga.context["short"]))
    shop.send("placed", "paid")
    assert script.calls == ["charge", "reserve", "refund", "apologise"]
    assert shop.find().context == {"short": 3, "refunded_for": 3}


def test_raising_drops_the_context_and_owes_nothing(shop, script):
    script.on("reserve", lambda saga: (saga.context.update(short=3), 1 / 0))
    shop.send("placed", "paid")
    shop.find().compensate()
    shop.app.drain()
    assert (script.calls, shop.find().context) == (["charge", "reserve", "refund", "apologise"], {})


def test_a_deploy_cannot_change_what_a_step_owes(drive, script):
    def release(undo):
        class Loan(Saga):
            correlate_by, finish_with = "id", "done"

            @start_with("lent", compensate=undo)
            def lend(self, payload): ...

            @during("out", on="recalled")
            def recall(self, payload):
                self.fail()

            @compensation
            def old_way(self):
                script("old_way")

            @compensation
            def new_way(self):
                script("new_way")

        return drive(Loan)

    release("old_way").send("lent")
    release("new_way").send("recalled")
    assert script.calls == ["old_way"]


def test_each_compensation_is_on_disk_before_the_next_starts(shop, script):
    seen = []
    script.on("refund", lambda saga: seen.append((shop.state(), shop.fate("release"), shop.fate("refund"))))
    shop.send("placed", "paid", "withdrawn")
    assert seen == [("compensating", "processed", "running")]


def test_a_failed_compensation_suspends_the_rollback_until_it_is_resumed(shop, script):
    script.breaks("release")
    shop.send("placed", "paid", "shipped", "withdrawn")
    assert (shop.state(), shop.suspended()) == ("compensating", ["a"])
    assert [shop.fate(name) for name in ("recall", "release", "refund")] == ["processed", "failed", "pending"]
    script.mend()
    script.calls.clear()
    assert shop.find().resume()
    shop.app.drain()
    assert (shop.state(), script.calls) == ("compensated", ["release", "refund", "apologise"])


def test_skip_records_that_a_compensation_was_done_by_hand(shop, script):
    script.breaks("release")
    shop.send("placed", "paid", "withdrawn")
    assert shop.find().skip(reason="released by hand")
    shop.app.drain()
    assert (shop.state(), shop.fate("release"), shop.fate("refund")) == ("compensated", "skipped", "processed")


def test_after_rollback_is_owed_like_a_compensation(shop, script):
    script.breaks("apologise")
    for id in "ab":
        shop.send("placed", id=id)
        shop.find(id).cancel()
    shop.app.drain()
    assert (shop.suspended(), shop.state()) == (["a", "b"], "compensating")
    script.mend()
    assert shop.find("a").resume()
    assert shop.find("b").skip("by hand")
    shop.app.drain()
    assert shop.state("a") == shop.state("b") == "cancelled"


def test_compensations_and_after_rollback_may_publish(make_shop, script):
    for name in ("refund", "apologise"):
        script.on(name, lambda saga, name=name: saga.publish("told", {"id": name}))
    make_shop(listener("told", heard := [])).send("placed", "withdrawn")
    assert sorted(payload["id"] for payload in heard) == ["apologise", "refund"]


def test_a_compensation_cannot_fail_or_move_the_saga(make_shop, script):
    shop = make_shop(retries=None)
    for id, verb in enumerate([lambda saga: saga.fail(), lambda saga: saga.transition_to("completed")]):
        script.on("refund", verb)
        shop.send("placed", "withdrawn", id=id)
        assert (shop.state(id), shop.fate("refund", id)) == ("compensating", "failed")


def cancel_during(shop, gate):
    with running(shop.app.worker()):
        gate.wait_for_arrival()
        assert shop.find().cancel(reason="fraud")
        gate.open()
        wait_until(lambda: shop.state() in ("cancelled", "compensated", "completed"))


def test_cancel_waits_for_a_running_step_and_undoes_it_too(shop, script):
    shop.publish("placed", "paid", "shipped")
    cancel_during(shop, script.hold("reserve"))
    assert script.calls == ["charge", "reserve", "release", "refund", "apologise"]
    assert (shop.state(), shop.fate("shipped")) == ("cancelled", "late")


def test_cancel_waits_for_a_running_start(shop, script):
    shop.publish("placed")
    cancel_during(shop, script.hold("charge"))
    assert (shop.state(), script.calls) == ("cancelled", ["charge", "refund", "apologise"])


def test_cancel_is_too_late_if_the_running_step_finishes_the_saga(shop, script):
    shop.publish("placed", "paid", "shipped", "delivered")
    cancel_during(shop, script.hold("close"))
    assert (shop.state(), shop.fate("cancel"), shop.row("cancel").attention) == ("completed", "late", "late")
    assert "refund" not in script.calls


def test_cancel_does_not_start_a_second_rollback(shop, script):
    shop.publish("placed", "paid")
    cancel_during(shop, script.hold("reserve", then=lambda saga: saga.fail("no stock")))
    assert (shop.state(), shop.fate("cancel"), script.calls.count("refund")) == ("compensated", "late", 1)


def test_cancel_goes_before_pending_retrying_and_failed_rows(make_shop, script):
    shop = make_shop(retries=RetryPolicy(retry_on=[OSError]))
    for id, error in {"retrying": OSError(), "failed": KeyError()}.items():
        script.breaks("reserve", error)
        shop.send("placed", "paid", id=id)
    shop.send("placed", id="pending")
    shop.publish("paid", id="pending")
    ids = ("retrying", "failed", "pending")
    assert all(shop.find(id).cancel() for id in ids)
    script.calls.clear()
    shop.app.drain()
    assert sorted(script.calls) == ["apologise"] * 3 + ["refund"] * 3
    assert [(shop.state(id), shop.row("paid", id).status) for id in ids] == [("cancelled", "discarded")] * 3
    assert [shop.row("paid", id).attention for id in ids] == ["uncommitted", "uncommitted", "late"]


def test_cancel_before_any_worker_has_seen_the_start_runs_nothing(shop, script):
    shop.publish("placed")
    assert shop.find().cancel()
    shop.app.drain()
    assert (shop.state(), script.calls) == ("cancelled", [])


def test_rolling_back_past_a_tried_step_warns_and_leaves_a_mark(shop, script):
    script.breaks("reserve")
    shop.send("placed", "paid")
    shop.send("placed", id="b")
    assert "resum" in " ".join(shop.find().compensate().warnings).lower()
    assert not any("resum" in warning.lower() for warning in shop.find("b").compensate().warnings)
    shop.app.drain()
    assert (shop.state(), shop.row("paid").attention) == ("compensated", "uncommitted")
    assert "the gateway is down" in shop.row("paid").error


def test_a_saga_that_ends_well_undoes_nothing(drive, script):
    class Errand(Saga):
        correlate_by, finish_with = "id", ("done", "dropped")

        @start_with("asked", compensate="undo")
        def ask(self, payload): ...

        @during("going", on="went")
        def go(self, payload): ...

        @during(ANY, on="dropped")
        def drop(self, payload):
            self.transition_to("dropped")

        @compensation
        def undo(self):
            script("undo")

    errand = drive(Errand)
    errand.send("asked", "dropped")
    assert (errand.state(), script.calls) == ("dropped", [])
    assert [fate(row) for row in errand.find().history()] == ["processed", "processed"]
