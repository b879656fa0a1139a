"""The workflows of the patterns page, along the ordinary paths that the page does not show."""

import sys
from contextlib import contextmanager
from datetime import timedelta
from itertools import count, permutations
from pathlib import Path
from types import ModuleType
from unittest.mock import AsyncMock, Mock

import pytest

from sagaops import App, check
from sagaops.testing import Harness, try_every_order

DAY = timedelta(days=1)
PAGE = Path(__file__).parents[2] / "docs" / "patterns.md"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The page's definitions without its runs, from a file, so that `check` can read the steps."""
    blocks = [block.partition("```")[0] for block in PAGE.read_text().split("```python\n")[1:]]
    source = tmp_path_factory.mktemp("page") / "test_patterns_page.py"
    source.write_text("\n".join(block.partition("\nwith Harness(")[0] for block in blocks))
    module = sys.modules[source.stem] = ModuleType(source.stem)
    exec(compile(source.read_text(), source, "exec"), vars(module))
    yield module
    del sys.modules[source.stem]


def needs_nobody(test):
    rows = [row for row in test.app.operator.rows() if row.attention]
    assert (rows, list(test.app.instances().suspended())) == ([], [])


@contextmanager
def running(*sagas, **options):
    """Every path must end with nothing for an operator to do."""
    with Harness(*sagas, **options) as test:
        yield test
        needs_nobody(test)
        assert [row.name for row in test.app.operator.rows().where("status:stalled")] == []


def first_arguments(mock):
    return [call.args[0] for call in mock.call_args_list]


def test_check_finds_nothing_in_them(page):
    sagas = [page.Checkout, page.Trip, page.Subscription, page.Approval, page.Order, page.Line]
    assert check(App("never-opened.db", sagas)) == []


class TestCheckout:
    ORDER = {"order_id": 1, "total": 5}

    def test_a_request_that_is_sent_again_gets_the_same_answer_and_charges_once(self, page):
        with running(page.Checkout, deps=(shop := AsyncMock())) as test:
            assert [page.post_order(test.app, self.ORDER) for _ in range(2)] == [(201, "shipped")] * 2
        assert shop.cards.charge.call_count == 1

    def test_a_declined_card_releases_the_stock_and_refunds_nothing(self, page):
        with running(page.Checkout, deps=(shop := AsyncMock(**{"cards.charge.return_value": False}))) as test:
            assert page.post_order(test.app, self.ORDER) == (402, "card declined")
        assert [call[0] for call in shop.method_calls] == ["stock.reserve", "cards.charge", "stock.release"]

    def test_a_courier_that_stays_away_undoes_both(self, page):
        shop = AsyncMock(**{"courier.collect.side_effect": OSError("no van")})
        with running(page.Checkout, deps=shop, raise_on="nothing") as test:
            test.publish("order_placed", self.ORDER)
            test.advance(DAY)
            assert page.post_order(test.app, self.ORDER) == (402, "ship failed: OSError: no van")
        calls = [call[0] for call in shop.method_calls]
        assert calls[2:] == [*["courier.collect"] * 5, "cards.refund", "stock.release"]


class TestTrip:
    START = ("trip_requested", {"trip_id": 1})

    def confirmed(self, *parts):
        return [(f"{part}_confirmed", {"trip_id": 1, "booking": part}) for part in parts]

    def declined(self, *parts):
        return [("booking_declined", {"trip_id": 1, "reason": "full"}, part) for part in parts]

    @pytest.mark.parametrize(
        "confirming, declining, ending",
        [
            (["flight", "hotel", "car"], [], ("booked", set())),
            (["flight", "car"], ["hotel"], ("compensated", {"flight", "car"})),
            (["car"], ["hotel", "flight"], ("compensated", {"car"})),
        ],
    )
    def test_the_answers_may_come_in_any_order_twice_and_through_crashes(self, page, confirming, declining, ending):
        def outcome(test):
            found = (test.instance(1).state, set(first_arguments(providers.cancel)))
            assert found == ending
            return found

        with running(page.Trip, deps=(providers := Mock())) as test:
            test.publish(*self.START)
            answers = [*self.confirmed(*confirming), *self.declined(*declining)]
            try_every_order(test, answers, invariant=needs_nobody, reset=providers.reset_mock, outcome=outcome)

    def test_one_deadline_covers_all_and_an_answer_may_beat_the_start(self, page):
        flight, hotel, car = self.confirmed("flight", "hotel", "car")
        with running(page.Trip, deps=(providers := Mock())) as test:
            for event in (car, self.START):
                test.publish(*event)
            test.advance(DAY * 0.9)
            test.publish(*hotel)
            test.advance(DAY * 0.1)
            assert (test.instance(1).reason, first_arguments(providers.cancel)) == ("timeout", ["car", "hotel"])
            for event in (flight, flight, hotel):
                test.publish(*event)
        assert first_arguments(providers.cancel) == ["car", "hotel", "flight"]


class TestSubscription:
    @pytest.fixture
    def test(self, page):
        def start_charge(customer, key):
            test.charged_on.append((test.now - began).days)
            return f"ch_{len(test.charged_on)}"

        def tell(event, **fields):
            test.publish(event, {"customer_id": 7, **fields}, event_id=next(numbers))

        def answer(verdict, charge=None):
            charge = f"ch_{charge or len(test.charged_on)}"
            for _ in range(2):
                test.publish(f"charge.{verdict}", {"data": {"id": charge}}, event_id=f"evt_{charge}")

        with running(page.Subscription, deps=Mock(start_charge=start_charge)) as test:
            began, numbers = test.now, count()
            test.charged_on, test.tell, test.answer = [], tell, answer
            tell("subscribed")
            yield test

    def test_an_extended_trial_is_followed_by_a_year_of_renewals_in_one_instance(self, test):
        for days in (20, 30):
            test.tell("trial_extended", until=test.now + days * DAY)
        for _ in range(12):
            test.advance(30 * DAY)
            test.answer("succeeded")
        assert (test.charged_on, test.app.instances().count()) == (list(range(30, 361, 30)), 1)

    def test_a_failed_charge_is_tried_on_days_1_3_and_7_and_the_customer_can_come_back(self, test):
        for days in (14, 1, 2, 4):
            test.advance(days * DAY)
            test.answer("failed")
        assert (test.charged_on, test.instance(7).state) == ([14, 15, 17, 21], "ended")
        test.tell("unsubscribed")
        test.tell("subscribed")
        test.advance(14 * DAY)
        test.answer("failed", charge=4)
        assert test.instance(7).state == "charging"
        test.answer("succeeded")
        assert test.instance(7).state == "active"

    def test_a_retry_that_succeeds_clears_the_slate(self, test):
        for days, verdict in ((14, "failed"), (1, "succeeded"), (30, "failed"), (1, "succeeded")):
            test.advance(days * DAY)
            test.answer(verdict)
        assert (test.charged_on, test.instance(7).state) == ([14, 15, 45, 46], "active")

    def test_an_extension_after_the_trial_is_refused(self, test):
        test.advance(14 * DAY)
        test.tell("trial_extended", until=test.now + DAY)
        assert (test.instance(7).state, test.app.settings.deps.mail.call_count) == ("charging", 1)

    def test_a_webhook_may_beat_the_step_that_caused_it(self, test):
        test.answer("succeeded", charge=1)
        test.advance(DAY)
        test.tell("trial_extended", until=test.now)
        assert test.instance(7).state == "active"

    def test_leaving_during_a_charge_waits_for_its_answer_and_stops_the_renewals(self, test):
        test.advance(14 * DAY)
        test.tell("unsubscribed")
        test.answer("succeeded")
        test.advance(90 * DAY)
        assert (test.charged_on, test.instance(7).state) == ([14], "ended")


class TestApproval:
    @pytest.fixture
    def test(self, page):
        def mail(to, text):
            test.mails.append(((test.now - began).days, to))

        def tell(event, by="author", **fields):
            event_id = next(numbers)
            for _ in range(2):
                test.publish(event, {"request_id": 3, "by": by, **fields}, event_id=event_id)

        with running(page.Approval, deps=Mock(mail=mail)) as test:
            began, numbers = test.now, count()
            test.mails, test.tell = [], tell
            tell("submitted")
            yield test

    def test_silence_brings_a_reminder_an_escalation_and_the_end(self, test):
        test.advance(30 * DAY)
        test.tell("decided", by="director", revision=1, verdict="approve")
        assert test.mails == [(0, "manager"), (2, "manager"), (5, "director"), (30, "director")]
        assert test.instance(3).state == "expired"

    @pytest.mark.parametrize("days", [0, 3, 20])
    def test_nobody_is_chased_during_changes_and_each_revision_starts_the_clocks_anew(self, test, days):
        test.advance(DAY)
        test.tell("decided", by="manager", revision=1, verdict="send back")
        test.advance(days * DAY)
        test.tell("resubmitted")
        test.advance(4 * DAY)
        test.tell("decided", by="manager", revision=2, verdict="reject")
        test.advance(30 * DAY)
        assert (test.mails[1:], test.instance(3).state) == ([(1 + days, "manager"), (3 + days, "manager")], "rejected")

    @pytest.mark.parametrize("order", list(permutations(["opinion", "revision"])))
    def test_a_second_opinion_on_the_old_text_decides_nothing(self, test, order):
        test.tell("decided", by="manager", revision=1, verdict="send back")
        for each in order:
            if each == "opinion":
                test.tell("decided", by="director", revision=1, verdict="approve")
            else:
                test.tell("resubmitted")
        assert (test.instance(3).state, (0, "director") in test.mails) == ("reviewing", True)


class TestOrder:
    START = ("order_received", {"order_id": 9, "skus": ["tea", "cups"]})

    def picked(self, line):
        return ("line_picked", {"line_id": f"9-{line}", "tote": f"tote {line}"})

    def test_lines_are_picked_in_any_order_twice_and_through_crashes(self, page):
        def packs_in_the_order_of_the_lines(test):
            needs_nobody(test)
            assert all(totes == ["tote 1", "tote 2"] for totes in first_arguments(warehouse.pack))

        with running(page.Order, page.Line, deps=(warehouse := Mock())) as test:
            events = [self.START, self.picked(1), self.picked(2)]
            try_every_order(test, events, invariant=packs_in_the_order_of_the_lines)
        assert warehouse.pack.called

    def test_a_line_that_is_out_of_stock_undoes_the_others(self, page):
        warehouse = Mock(reserve=lambda line, sku: sku == "tea")
        with running(page.Order, page.Line, deps=warehouse) as test:
            test.publish(*self.START)
            test.publish(*self.picked(1))
            assert test.instance(9).reason == "its child Line '9-2' rolled back: no cups in stock"
        assert (first_arguments(warehouse.release), first_arguments(warehouse.put_back)) == (["9-1"], ["tote 1"])

    def test_a_line_that_times_out_undoes_one_that_has_finished(self, page):
        with running(page.Order, page.Line, deps=(warehouse := Mock())) as test:
            test.publish(*self.START)
            test.publish(*self.picked(1))
            test.advance(2 * DAY)
            assert {each.state for each in test.app.instances()} == {"compensated"}
        assert (first_arguments(warehouse.release), warehouse.pack.called) == (["9-2", "9-1"], False)
