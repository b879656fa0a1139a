"""Outages, probes and RetryAfter, on the harness's clock."""

from datetime import timedelta
from itertools import pairwise

import pytest

from sagaops import (
    CHILDREN,
    FAIL,
    App,
    DefinitionError,
    Domain,
    InputError,
    RetryAfter,
    RetryPolicy,
    Saga,
    Service,
    compensation,
    during,
    on_entry,
    start_with,
    when_late,
)
from sagaops.testing import Harness

ONE_TRY = RetryPolicy(max_attempts=1)
on_both_databases = pytest.mark.parametrize("open_harness", ["sqlite", "postgres"], indirect=True)


class Gateway:
    """Records each call's order and time. `errors` has what it raises for some orders, and `error` for all others."""

    def __init__(self):
        self.calls, self.errors, self.error = [], {}, None

    def call(self, order, now=None):
        self.calls.append((order, now))
        if error := self.errors.get(order, self.error):
            raise error

    def go_down(self):
        self.error = ConnectionError("connection refused")

    def come_back(self):
        self.error = None

    @property
    def orders(self):
        return [order for order, _ in self.calls]

    @property
    def gaps(self):
        return [(later - earlier).total_seconds() for (_, earlier), (_, later) in pairwise(self.calls)]


def checkout(gateway, service, retries=None):
    class Checkout(Saga):
        correlate_by, finish_with, retry_policy = "id", "done", retries

        @start_with("placed")
        def place(self, payload):
            pass

        @on_entry("charging", uses=service, compensate="refund")
        def charge(self):
            self.context["attempt"] = self.attempt
            gateway.call(self.correlation_id, self.now)

        @during("charging", on="paid", timeout=60, on_timeout=FAIL)
        def paid(self, payload):
            if "ship_within" in payload:
                self.set_deadline(after=payload["ship_within"])

        @during("shipping", on="packed", uses=service, repeats=True)
        def label(self, payload):
            gateway.call(f"label {self.correlation_id}", self.now)

        @during("shipping", on="shipped", timeout=3600, on_timeout=FAIL)
        def shipped(self, payload):
            pass

        @when_late("paid", uses=service)
        def return_payment(self, payload):
            gateway.call(f"return {self.correlation_id}", self.now)

        @compensation(uses=service)
        def refund(self):
            gateway.call(f"refund {self.correlation_id}", self.now)

    return Checkout


@pytest.fixture
def gateway():
    return Gateway()


@pytest.fixture
def open_harness(request):
    """On SQLite, unless the test is marked `on_both_databases`."""
    opened, is_postgres = [], getattr(request, "param", None) == "postgres"
    database = request.getfixturevalue("postgres_url") if is_postgres else None

    def make(*parts, raise_on="nothing"):
        opened.append(Harness(*parts, raise_on=raise_on, database=database))
        return opened[-1]

    yield make
    for each in opened:
        each.close()


@pytest.fixture
def open_shop(open_harness, gateway):
    return lambda retries=None, **limits: open_harness(checkout(gateway, Service("stripe", **limits), retries))


def place(shop, orders):
    shop.app.publish_many([("placed", {"id": order}) for order in orders])
    shop.run()


def charged(shop):
    return "".join(sorted(each.correlation_id for each in shop.app.instances() if "attempt" in each.context))


def suspended(shop):
    return "".join(sorted(each.correlation_id for each in shop.app.instances().suspended()))


@pytest.mark.parametrize("retries", [None, ONE_TRY, RetryPolicy(max_attempts=1, then=FAIL)], ids=["3", "1", "FAIL"])
def test_an_outage_costs_no_attempt_and_no_timeout(open_shop, gateway, retries):
    shop = open_shop(retries)
    gateway.go_down()
    place(shop, "abcdefgh")
    assert gateway.orders == list("abc")
    shop.advance(120)
    assert (charged(shop), suspended(shop)) == ("", "")
    gateway.come_back()
    shop.advance(30)
    assert [(each.state, each.context["attempt"]) for each in shop.app.instances()] == [("charging", 1)] * 8


@on_both_databases
def test_probes_take_a_different_instance_each_time_at_growing_gaps(open_shop, gateway):
    shop = open_shop()
    gateway.go_down()
    place(shop, "abcdefghijklmn")
    shop.advance(85)
    assert gateway.gaps[2:] == [1, 2, 4, 8, 16, 25, 25]
    assert len(set(gateway.orders)) == len(gateway.orders)


def test_the_backlog_returns_gradually_and_oldest_first(open_shop, gateway):
    shop, orders = open_shop(), [f"{number:02}" for number in range(36)]
    gateway.go_down()
    place(shop, orders)
    gateway.come_back()
    del gateway.calls[:]
    sizes = []
    for _ in range(3):
        shop.advance(1)
        sizes.append(len(gateway.calls))
    assert sizes == [1 + 10, 1 + 10 + 20, 36]
    assert gateway.orders[1:] == sorted(gateway.orders[1:])


def test_a_return_that_brings_the_service_down_again_is_followed_by_a_slower_one(open_shop, gateway):
    shop = open_shop()

    def calls_in_each_second(seconds):
        for _ in range(seconds):
            del gateway.calls[:]
            shop.advance(1)
            yield len(gateway.calls)

    gateway.go_down()
    place(shop, range(80))
    gateway.come_back()
    assert list(calls_in_each_second(1)) == [1 + 10]
    gateway.go_down()
    shop.advance(1)
    gateway.come_back()
    assert list(calls_in_each_second(3)) == [1 + 10, 10, 10]


def test_a_timeout_runs_on_after_the_wait_with_the_time_that_it_had_left(open_shop, gateway):
    shop = open_shop()
    shop.app.operator.pause("stripe")
    place(shop, "a")
    shop.advance(600)
    shop.app.operator.unpause("stripe")
    shop.advance(59)
    assert (gateway.orders, shop.instance("a").state) == (["a"], "charging")
    shop.advance(1)
    assert (gateway.orders, shop.instance("a").state) == (["a", "refund a"], "compensated")


def test_a_deadline_that_a_step_has_set_is_held_but_not_moved(open_shop, gateway):
    shop = open_shop()
    place(shop, "a")
    shop.publish("paid", {"id": "a", "ship_within": 10})
    gateway.errors["label a"] = RetryAfter(600)
    shop.publish("packed", {"id": "a"}, event_id=1)
    gateway.errors.clear()
    shop.advance(599)
    assert shop.instance("a").state == "shipping"
    shop.advance(1)
    assert gateway.orders == ["a", "label a", "label a", "refund a"]


def family(gateway, service):
    """An order has 100 seconds for its parts. A part calls the service, has parts of its own, and awaits `checked`."""

    class Part(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("part_added")
        def add(self, payload):
            for part in payload.get("parts", ()):
                self.start_child(Part, part)
            self.transition_to("gathering" if "parts" in payload else "calling")

        @on_entry("calling", uses=service)
        def call(self):
            gateway.call(self.correlation_id)

        @during("gathering", on=CHILDREN)
        def gather(self, children): ...

        @during("checking", on="checked")
        def check(self, payload): ...

    class Order(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("placed")
        def place(self, payload):
            for part in payload["parts"]:
                self.start_child(Part, part)
            if "within" in payload:
                self.set_deadline(after=payload["within"])

        @during("assembling", on=CHILDREN, timeout=100, on_timeout=FAIL)
        def gather(self, children): ...

    return Order, Part


@on_both_databases
@pytest.mark.parametrize("depth", [1, 2])
def test_an_outage_that_holds_up_children_does_not_time_their_parent_out(open_harness, gateway, depth):
    shop, parts = open_harness(*family(gateway, Service("stripe"))), [{"id": id} for id in "xyz"]
    gateway.go_down()
    shop.publish("placed", {"id": "a", "parts": parts if depth == 1 else [{"id": "w", "parts": parts}]})
    shop.advance(320)
    gateway.come_back()
    shop.advance(30)
    for id in "xyzw"[: 2 + depth]:
        shop.publish("checked", {"id": id})
    assert shop.instance("a", "Order").state == "done"


def test_a_parents_timeout_moves_by_the_time_in_which_any_child_waited_and_no_more(open_harness, gateway):
    shop = open_harness(*family(gateway, Service("stripe")))
    shop.app.operator.pause("stripe")
    shop.publish("placed", {"id": "a", "parts": [{"id": id} for id in "xyz"]})
    shop.advance(650)
    assert "its children lose to a service" in " ".join(shop.instance("a", "Order").why().sentences)
    shop.app.operator.unpause("stripe")
    shop.advance(99)
    assert shop.instance("a", "Order").state == "assembling"
    shop.advance(1)
    assert shop.instance("a", "Order").reason == "timeout"


def test_a_parents_deadline_that_a_step_has_set_does_not_wait_for_its_childrens_service(open_harness, gateway):
    shop = open_harness(*family(gateway, Service("stripe")))
    shop.app.operator.pause("stripe")
    shop.publish("placed", {"id": "a", "parts": [{"id": "x"}], "within": 50})
    shop.advance(50)
    assert shop.instance("a", "Order").reason == "timeout"


def test_a_row_that_fails_while_others_succeed_follows_its_retry_policy(open_shop, gateway):
    shop = open_shop()
    gateway.errors = dict.fromkeys("bdfh", ConnectionError("this card's bank hangs up"))
    place(shop, "abcdefghi")
    shop.advance(50)
    assert (charged(shop), suspended(shop)) == ("acegi", "bdfh")
    assert gateway.orders.count("b") == 3


def test_bad_rows_at_the_front_cannot_keep_a_healthy_service_down(open_shop, gateway):
    shop = open_shop()
    gateway.errors = dict.fromkeys("abc", TimeoutError())
    place(shop, "abcdefgh")
    shop.advance(55)
    assert (charged(shop), suspended(shop)) == ("defgh", "abc")


def test_an_unrelated_bug_is_suspended_and_says_nothing_about_the_service(open_shop, gateway):
    shop = open_shop(ONE_TRY)
    gateway.go_down()
    gateway.errors = dict.fromkeys("be", KeyError("sku"))
    place(shop, "abcdefg")
    assert gateway.orders == list("abcd")
    shop.advance(60)
    gateway.come_back()
    shop.advance(30)
    assert (charged(shop), suspended(shop)) == ("acdfg", "be")


def test_a_run_of_bugs_at_one_end_of_the_queue_does_not_delay_the_return(open_shop, gateway):
    shop = open_shop(ONE_TRY)
    gateway.go_down()
    gateway.errors = dict.fromkeys("ghijklmn", KeyError("sku"))
    place(shop, "abcdefghijklmn")
    shop.advance(1)
    gateway.come_back()
    shop.advance(4)
    assert charged(shop) == "abcdef"


@on_both_databases
def test_orders_that_a_slow_start_of_an_outage_suspended_are_taken_up_again(open_shop, gateway):
    shop = open_shop()
    gateway.go_down()
    for order in "ab":
        place(shop, order)
        shop.advance(100)
    assert suspended(shop) == "ab"
    place(shop, "c")
    assert suspended(shop) == ""
    gateway.come_back()
    shop.advance(30)
    assert charged(shop) == "abc"


def test_a_lone_row_with_then_fail_rolls_back_and_the_hook_hears_of_it(open_shop, gateway):
    shop = open_shop(RetryPolicy(max_attempts=1, then=FAIL))
    gateway.go_down()
    place(shop, "a")
    shop.advance(2)
    assert shop.instance("a").state == "compensated"
    assert [each.will_retry for each in shop.failures] == [True, False]


def test_an_error_counts_if_a_down_on_error_caused_it():
    class ClientError(Exception):
        pass

    wrapped = ClientError()
    wrapped.__context__ = ConnectionRefusedError()
    assert Service("stripe").is_down_error(wrapped)
    assert Service("stripe").is_down_error(ExceptionGroup("", [KeyError(), wrapped]))
    assert not Service("stripe").is_down_error(ClientError())
    assert not Service("stripe", down_on=[KeyError]).is_down_error(wrapped)


@pytest.mark.parametrize(("per_second", "gap"), [(10, 0.1), (0.25, 4)])
def test_calls_are_evenly_spaced_and_an_idle_time_saves_up_no_burst(open_shop, gateway, per_second, gap):
    shop = open_shop(per_second=per_second)
    shop.advance(100)
    place(shop, "abcde")
    shop.advance(4 * gap)
    assert (gateway.orders, gateway.gaps) == (list("abcde"), [gap] * 4)


def test_retry_after_has_the_whole_service_wait_at_no_cost_in_attempts(open_harness, gateway):
    shop = open_harness(checkout(gateway, Service("stripe"), ONE_TRY), raise_on="error")
    gateway.error = RetryAfter(timedelta(seconds=30))
    place(shop, "abc")
    shop.advance(60)
    gateway.come_back()
    shop.advance(30)
    assert (gateway.orders, gateway.gaps) == (list("aaaabc"), [30, 30, 30, 0, 0])
    assert shop.instance("a").context["attempt"] == 1


def test_retry_after_without_a_service_delays_only_its_row_which_keeps_its_turn(open_harness, gateway):
    shop = open_harness(checkout(gateway, None, ONE_TRY), raise_on="error")
    place(shop, "a")
    shop.publish("paid", {"id": "a"})
    gateway.errors["label a"] = RetryAfter(30)
    shop.publish("packed", {"id": "a"}, event_id=1)
    shop.publish("shipped", {"id": "a"})
    place(shop, "b")
    gateway.errors.clear()
    shop.advance(29)
    assert (gateway.orders, shop.instance("a").state) == (["a", "label a", "b"], "shipping")
    shop.advance(1)
    assert (gateway.orders[3:], shop.instance("a").state) == (["label a"], "done")


@on_both_databases
def test_a_cancel_does_not_wait_for_the_service_but_its_compensation_and_stragglers_do(open_shop, gateway):
    shop = open_shop(per_second=0.1)
    place(shop, "ab")
    shop.publish("paid", {"id": "b"})
    shop.publish("paid", {"id": "a"})
    shop.publish("packed", {"id": "a"}, event_id=1)
    for order in "ab":
        assert shop.instance(order).cancel()
    shop.run()
    assert [shop.instance(order).state for order in "ab"] == ["compensating", "cancelled"]
    shop.advance(20)
    assert (gateway.orders, gateway.gaps) == (["a", "return b", "refund a"], [10, 10])
    assert [row.attention for row in shop.instance("a").history() if row.name == "packed"] == ["late"]


def wires(gateway, service, effect):
    bank = Domain("Bank")
    bank.command("Wire", effect=effect, uses=service)(lambda command, id: gateway.call(id))
    bank.policy("WireOnRequest", on="requested", trigger="Wire")
    return bank


def request(bank, transfers):
    bank.app.publish_many([("requested", {"id": each}) for each in transfers])
    bank.run()


def statuses(bank):
    return [row.status for row in bank.app.operator.rows()][::-1]


@pytest.mark.parametrize("effect", ["local", "idempotent"])
@on_both_databases
def test_commands_wait_out_an_outage_too(open_harness, gateway, effect):
    bank = open_harness(wires(gateway, Service("swift"), effect))
    gateway.go_down()
    request(bank, "abcde")
    bank.advance(100)
    gateway.come_back()
    bank.advance(30)
    assert statuses(bank) == ["processed"] * 5


@on_both_databases
def test_once_commands_that_raised_are_in_doubt_and_the_rest_wait_for_an_operator(open_harness, gateway):
    bank = open_harness(wires(gateway, Service("swift"), "once"))
    gateway.go_down()
    request(bank, "abcde")
    gateway.come_back()
    bank.advance(3600)
    assert statuses(bank) == ["in_doubt"] * 3 + ["pending"] * 2
    assert bank.app.operator.unpause("swift")
    bank.run()
    assert (gateway.orders, statuses(bank)[3:]) == (list("abcde"), ["processed"] * 2)


def test_a_once_command_that_raises_retry_after_is_in_doubt_and_the_service_waits(open_harness, gateway):
    bank = open_harness(wires(gateway, Service("swift"), "once"))
    gateway.errors["a"] = RetryAfter(30)
    request(bank, "ab")
    assert statuses(bank) == ["in_doubt", "pending"]
    bank.advance(30)
    assert gateway.orders == ["a", "b"]


def test_a_failure_is_reported_once_although_debug_logs_each_change(make_app, clock, gateway, caplog):
    caplog.set_level("DEBUG", "sagaops")
    reported, gateway.error = [], ValueError("a bug")
    app = make_app(checkout(gateway, Service("stripe")), clock=clock, on_failure=reported.append)
    app.publish("placed", {"id": "a"})
    app.drain()
    gateway.come_back()
    clock.advance(60)
    app.drain()
    assert ([type(each.error) for each in reported], gateway.orders.count("a")) == ([ValueError], 2)


def test_rows_stop_waiting_for_a_service_that_a_deploy_has_dropped(make_app, clock, gateway):
    old = make_app(checkout(gateway, Service("stripe", per_second=0.001)), clock=clock)
    old.publish_many([("placed", {"id": order}) for order in "abc"])
    old.drain()
    assert gateway.orders == ["a"]
    clock.advance(1)
    make_app(checkout(gateway, None), clock=clock).drain()
    assert sorted(gateway.orders) == list("abc")


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Service(""), "a service's name is a string"),
        (lambda: Service("s", concurrency=0), "Service 's': concurrency is a whole number from 1 up"),
        (lambda: Service("s", per_second=float("nan")), "per_second is a number"),
        (lambda: Service("s", per_second="10"), "per_second is a number"),
        (lambda: Service("s", down_on=OSError), "down_on is a list of exception classes"),
        (lambda: checkout(None, "stripe"), "Checkout.charge: uses takes one Service"),
        (lambda: wires(None, [Service("s")], "once"), "Bank::Wire: uses takes one Service"),
        (lambda: App("unused.db", [checkout(None, Service("Checkout"))]), "Checkout is also a service's name"),
        (
            lambda: App(
                "unused.db", [checkout(None, Service("s"))], [wires(None, Service("s", concurrency=1), "once")]
            ),
            "two different services are named 's'",
        ),
    ],
)
def test_a_mistake_in_a_declaration_is_named(declare, message):
    with pytest.raises(DefinitionError, match=message):
        declare()


@pytest.mark.parametrize("delay", ["30", None, float("nan"), float("inf")])
def test_retry_after_takes_only_a_length_of_time(delay):
    with pytest.raises(InputError, match="RetryAfter takes seconds or a timedelta"):
        RetryAfter(delay)
