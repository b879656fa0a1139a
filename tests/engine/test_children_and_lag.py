"""A parent's deadline gives the same result however far behind its children's workers are."""

from datetime import timedelta

import pytest

from sagaops import CHILDREN, FAIL, Alias, RetryPolicy, Saga, during, on_entry, start_with
from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store import children
from tests.engine.shop import Driver
from tests.engine.test_sequences import marked


def family(script):
    class Line(Saga):
        correlate_by, finish_with = "id", "labelled"
        retry_policy = RetryPolicy(max_attempts=2, base=30)

        @start_with("line_added")
        def reserve(self, payload):
            self.context["parts"] = payload.get("parts", [])
            self.alias("ticket", f"T{self.correlation_id}")

        @during("picking", on="picked", correlate_by=Alias("ticket", "ticket"))
        def pick(self, payload):
            for part in self.context["parts"]:
                self.start_child(Line, {"id": part})
            script("pick")

        @during("picking", on="scanned")
        def scan(self, payload):
            self.stay()

        @during("picking", on="sent_to_dry")
        def dry(self, payload):
            script("dry")
            if payload["then"] == "schedule":
                self.schedule("dried", after=20)
            if payload["then"] == "schedule from now":
                self.schedule("dried", at=self.now + timedelta(seconds=20))
            if payload["then"] == "publish":
                self.publish("dried", {"id": self.correlation_id})
            self.stay()

        @during("picking", on="dried")
        def take_out(self, payload): ...

        @during("assembling", on=CHILDREN)
        def assemble(self, children): ...

        @on_entry("labelling")
        def label(self):
            script("label")

    class Order(Saga):
        correlate_by, finish_with = "id", "packed"

        @start_with("placed")
        def split(self, payload):
            for line in payload["lines"]:
                self.start_child(Line, line if isinstance(line, dict) else {"id": line})
            if payload.get("limit") == "set_deadline":
                self.set_deadline(after=50)
            if payload.get("limit") == "schedule":
                self.schedule("given_up", after=50)

        @during("picking", on=CHILDREN, timeout=100, on_timeout=FAIL)
        def gather(self, children): ...

        @during("picking", on="given_up")
        def give_up(self, payload):
            self.fail("given up")

        @during("picking", on="amended")
        def amend(self, payload):
            self.start_child(Line, {"id": payload["line"]})
            self.stay()

        @during("picking", on="noted")
        def note(self, payload):
            self.context["noted"] = True
            self.stay()

    return Order, Line


def parent_of(child, timeout, then=FAIL):
    class Order(Saga):
        correlate_by, finish_with = "id", "packed"

        @start_with("placed")
        def split(self, payload):
            self.start_child(child, {"id": "x"})

        @during("picking", on=CHILDREN, timeout=timeout, on_timeout=then)
        def gather(self, children): ...

    return Order, child


class Orders(Driver):
    def pick(self, *lines):
        self.app.publish_many([("picked", {"ticket": f"T{line}"}, None) for line in lines])

    def work_on(self, saga):
        self.app.worker(sagas=[saga]).work(drain=True)

    def catch_up(self):
        """The parent's worker comes back first, which is the worse order."""
        self.work_on("Order")
        self.app.drain()
        self.wait(2)


@pytest.fixture
def orders(make_app, script, clock):
    return Orders(make_app(*family(script), clock=clock), "Order", clock)


@pytest.mark.parametrize("limit, deadline", [(None, 100), ("set_deadline", 50), ("schedule", 50)])
@pytest.mark.parametrize("margin, state", [(-1, "packed"), (1, "compensated")])
def test_the_time_of_a_childs_event_decides_and_not_when_it_ran(orders, clock, limit, deadline, margin, state):
    orders.send("placed", lines=["x", "y"], limit=limit)
    orders.pick("x")
    clock.advance(deadline + margin)
    orders.pick("y")
    clock.advance(500)
    orders.catch_up()
    assert orders.state() == state


@pytest.mark.parametrize("delay, state", [(99, "packed"), (101, "compensated")])
def test_so_it_does_if_the_children_catch_up_first_and_report_out_of_order(orders, clock, delay, state):
    orders.send("placed", lines=[{"id": "x", "parts": ["bolt"]}, "y"])
    clock.advance(10)
    orders.pick("x", "bolt")
    clock.advance(delay - 10)
    orders.pick("y")
    clock.advance(500)
    orders.work_on("Line")
    orders.app.drain()
    assert orders.state() == state


def test_grandchildren_that_start_late_because_of_the_lag_are_in_time(orders, clock):
    orders.send("placed", lines=[{"id": "x", "parts": ["bolt"]}])
    clock.advance(100)  # The very deadline.
    orders.pick("x", "bolt")
    clock.advance(500)
    orders.catch_up()
    assert (orders.state(), marked(orders)) == ("packed", [])


def test_so_is_a_child_that_the_parent_adds_while_it_waits(orders, clock):
    orders.send("placed", lines=["x"])
    orders.publish("amended", line="y")
    orders.pick("x", "y")
    clock.advance(500)
    orders.catch_up()
    assert orders.state() == "packed"


@pytest.mark.parametrize("then", ["schedule", "schedule from now", "publish"])
def test_and_an_event_that_a_lagging_child_sends_itself(orders, clock, then):
    orders.send("placed", lines=["x"])
    orders.publish("sent_to_dry", id="x", then=then)
    clock.advance(500)
    orders.catch_up()
    orders.wait(20)
    assert orders.state() == "packed"


@pytest.mark.parametrize("is_scanned", [False, True])
@pytest.mark.parametrize("seconds, state", [(95, "packed"), (105, "compensated")])
def test_a_child_that_starts_late_has_as_long_for_its_answer_as_it_would_have_had(
    orders, clock, seconds, state, is_scanned
):
    orders.publish("placed", lines=["x"])
    orders.work_on("Order")
    clock.advance(499)
    if is_scanned:
        orders.app.publish("scanned", {"id": "x"})
    clock.advance(1)
    orders.catch_up()
    orders.wait(seconds)
    orders.pick("x")
    orders.app.drain()
    assert orders.state() == state


def test_so_has_one_that_a_lagging_parent_adds(orders, clock):
    orders.send("placed", lines=["x"])
    orders.pick("x")
    clock.advance(60)
    orders.publish("amended", line="y")
    clock.advance(500)
    orders.catch_up()
    orders.wait(30)
    assert orders.state() == "picking"
    orders.wait(10)
    assert orders.find().reason == "timeout"


def test_the_lags_of_siblings_do_not_add_up(orders, clock):
    orders.send("placed", id="b", lines=["x"])
    for line in "yz":
        orders.publish("amended", id="b", line=line)
        clock.advance(20)
        orders.app.drain()
    orders.wait(79)
    assert orders.app.operator.find("b").state == "picking"
    orders.wait(2)
    assert orders.app.operator.find("b").reason == "timeout"


def test_a_child_that_asks_again_and_again_is_owed_its_lag_only_once(make_app, clock):
    class Nagger(Saga):
        correlate_by, finish_with, revisit = "id", "done", ("open",)

        @start_with("started")
        def start(self, payload): ...

        @during("open", on="answered", timeout=30, on_timeout="open")
        def answer(self, payload): ...

    orders = Orders(make_app(*parent_of(Nagger, timeout=100), clock=clock), "Order", clock)
    orders.publish("placed")
    orders.work_on("Order")
    for _ in range(10):
        orders.wait(30)
    assert orders.find().reason == "timeout"


def test_extending_an_overdue_deadline_takes_the_place_of_what_was_lost(orders, clock):
    orders.publish("placed", lines=["x"])
    orders.work_on("Order")
    clock.advance(500)
    assert orders.find().extend(by=60)
    orders.wait(0)
    orders.wait(61)
    assert orders.find().reason == "timeout"


@pytest.mark.parametrize("limit", ["set_deadline", "schedule"])
def test_but_a_time_that_the_parent_has_set_stays(orders, clock, limit):
    orders.publish("placed", lines=["x"], limit=limit)
    orders.work_on("Order")
    clock.advance(500)
    orders.catch_up()
    assert orders.state() == "compensated"


def test_a_parent_can_be_called_off_while_its_children_are_paused(orders):
    assert orders.app.operator.pause("Line")
    orders.send("placed", lines=["x"])
    assert "Line is paused, so that child cannot move." in orders.find().why().sentences
    orders.wait(10)
    orders.send("given_up")
    assert orders.find().reason == "given up"


def test_a_parent_that_knows_of_a_failed_child_does_not_go_on_by_its_timeout(make_app, clock):
    class Doomed(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("started")
        def start(self, payload): ...

        @during("open", on="refused")
        def refuse(self, payload):
            self.fail("refused")

    orders = Orders(make_app(*parent_of(Doomed, timeout=100, then="packed"), clock=clock), "Order", clock)
    orders.send("placed")
    clock.advance(101)
    orders.publish("refused", id="x")
    orders.work_on("Doomed")
    orders.app.drain()
    assert (orders.state(), marked(orders)) == ("compensated", [])


def test_lag_from_before_the_timeout_began_gives_children_no_more_time(orders, script, clock):
    orders.publish("placed", lines=["x"])
    orders.pick("x")
    script.on("pick", lambda: clock.advance(150))
    clock.advance(500)
    orders.catch_up()
    assert orders.find().reason == "timeout"


def test_a_child_that_has_no_worker_holds_the_timer_and_why_says_so(orders, clock):
    orders.publish("placed", lines=["x"])
    orders.pick("x")
    for _ in range(3):
        orders.work_on("Order")
        clock.advance(500)
    sentences = " ".join(orders.find().why().sentences)
    assert "may yet finish in time" in sentences and "Line 'x'" in sentences
    orders.app.drain()
    assert orders.state() == "packed"


def test_a_pause_of_the_childs_saga_counts_as_lag(orders):
    orders.send("placed", lines=["x"])
    assert orders.app.operator.pause("Line")
    orders.pick("x")
    orders.wait(500)
    assert orders.app.operator.unpause("Line")
    orders.app.drain()
    assert orders.state() == "packed"


def test_the_timer_fires_once_children_have_caught_up_without_finishing(orders, clock):
    orders.send("placed", lines=["x"])
    orders.app.publish("scanned", {"id": "x"})
    clock.advance(86_400)
    orders.catch_up()
    assert (orders.find().reason, marked(orders)) == ("timeout", [])


@pytest.mark.parametrize("seconds, state", [(80, "packed"), (95, "compensated")])
def test_the_time_that_a_childs_steps_take_counts(orders, script, clock, seconds, state):
    orders.send("placed", lines=["x"])
    script.on("pick", lambda: clock.advance(seconds))
    clock.advance(10)
    orders.pick("x")
    clock.advance(500)
    orders.work_on("Line")
    orders.app.drain()
    assert orders.state() == state


def test_also_for_an_event_that_waits_behind_such_a_step(orders, script, clock):
    orders.send("placed", lines=["x"])
    script.on("dry", lambda: clock.advance(200))
    orders.publish("sent_to_dry", "dried", id="x", then=None)
    orders.work_on("Line")
    orders.app.drain()
    assert orders.find().reason == "timeout"


@pytest.mark.parametrize("delay, state", [(60, "packed"), (90, "compensated")])
def test_so_does_the_backoff_before_a_retry(orders, script, clock, delay, state):
    orders.send("placed", lines=["x"])
    script.breaks("label")
    clock.advance(delay)
    orders.pick("x")
    clock.advance(500)
    orders.catch_up()
    script.mend()
    orders.wait(30)
    assert orders.state() == state


def test_a_child_that_loops_is_late_even_if_its_steps_take_no_time(make_app, clock):
    class Spinner(Saga):
        correlate_by, finish_with, revisit = "id", "done", ("spinning",)

        @start_with("started")
        def start(self, payload): ...

        @on_entry("spinning")
        def spin(self):
            self.transition_to("spinning")

    app = make_app(*parent_of(Spinner, timeout=1), clock=clock)
    app.publish("placed", {"id": "a"})
    session = WorkerSession(app.database, app.catalog, app.settings)
    executor, jobs = JobExecutor(session), []
    for _ in range(100):  # As a real worker does, it takes a moment over each commit.
        results = [executor.execute(job, print) for job in jobs + session.claim(10).jobs]
        clock.advance(0.05)
        jobs = session.commit(results)
    assert app.operator.find("a").reason == "timeout"


def test_a_child_whose_timeout_would_have_ended_it_in_time_may_take_a_later_answer(make_app, clock):
    class Question(Saga):
        correlate_by, finish_with = "id", "closed"

        @start_with("asked")
        def ask(self, payload): ...

        @during("open", on="answered", timeout=50, on_timeout="closed")
        def answer(self, payload): ...

    orders = Orders(make_app(*parent_of(Question, timeout=100), clock=clock), "Order", clock)
    orders.publish("placed")
    orders.work_on("Order")
    orders.wait(500)
    orders.wait(10)
    orders.send("answered", id="x")
    assert orders.state() == "packed"


def test_a_suspended_child_does_not_hold_the_timer(orders, script):
    orders.send("placed", lines=["x"])
    script.breaks("label")
    orders.pick("x")
    for seconds in (0, 30, 70):
        orders.wait(seconds)
    assert orders.find().reason == "timeout"


def test_nor_is_it_in_time_if_an_operator_frees_it_after_the_deadline(orders, script, clock):
    orders.send("placed", lines=["x"])
    script.breaks("label")
    orders.pick("x")
    for seconds in (0, 30):
        orders.wait(seconds)
    clock.advance(100)
    assert orders.app.instances("Line").find_by_correlation("x").skip()
    orders.work_on("Line")
    orders.app.drain()
    assert orders.find().reason == "timeout"


def test_extending_a_deadline_that_waits_lets_the_events_behind_it_run(orders, clock):
    orders.publish("placed", lines=["x"])
    orders.work_on("Order")
    clock.advance(200)
    orders.publish("noted")
    orders.work_on("Order")
    assert orders.find().context == {}
    assert orders.find().extend(by=3600)
    orders.work_on("Order")
    assert orders.find().context == {"noted": True}


def test_a_long_wait_reads_the_children_ever_more_rarely(orders, clock, monkeypatch):
    orders.publish("placed", lines=["x"])
    orders.work_on("Order")
    looks, places = [], children.places
    monkeypatch.setattr(children, "places", lambda *arguments: looks.append(1) or places(*arguments))
    for _ in range(100):
        clock.advance(100)
        orders.work_on("Order")
    assert 0 < len(looks) < 40


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("reading", ["places", "stored"])
def test_a_child_that_finishes_while_its_parent_looks_is_in_time(orders, clock, monkeypatch, reading):
    orders.send("placed", lines=[{"id": "x", "parts": ["bolt"]}])
    orders.pick("bolt")
    orders.work_on("Line")
    orders.app.publish("picked", {"ticket": "Tx"})
    clock.advance(500)
    read = getattr(children, reading)

    def read_and_be_overtaken(*arguments):
        monkeypatch.setattr(children, reading, read)
        found = read(*arguments)
        orders.work_on("Line")
        return found

    monkeypatch.setattr(children, reading, read_and_be_overtaken)
    orders.work_on("Order")
    assert (getattr(children, reading), orders.state()) == (read, "packed")
