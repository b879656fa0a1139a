"""Parents and their children."""

from decimal import Decimal

import pytest

from sagaops import ANY, CHILDREN, FAIL, Saga, compensation, during, on_entry, start_with
from tests.engine.shop import NO_RETRY, Driver
from tests.engine.test_sequences import marked
from tests.support import running, wait_until


def family(script):
    def call(name, saga):
        script(f"{name} {saga.correlation_id}", saga)

    class Line(Saga):
        correlate_by, finish_with, retry_policy = "id", "picked", NO_RETRY

        @start_with("line_added", compensate="restock")
        def reserve(self, payload):
            self.context["sku"] = self.correlation_id
            for part in payload.get("parts", ()):
                self.start_child(Line, {"id": part})
            call("reserve", self)

        @during("picking", on="picked")
        def pick(self, payload): ...

        @during(ANY, on="missing")
        def miss(self, payload):
            self.fail("out of stock")

        @compensation(retry_policy=NO_RETRY)
        def restock(self):
            call("restock", self)

    class Order(Saga):
        correlate_by, finish_with, retry_policy = "id", "shipped", NO_RETRY

        @start_with("placed", compensate="refund")
        def split(self, payload):
            for line in payload["lines"]:
                self.start_child(Line, line if isinstance(line, dict) else {"id": line}, required=line != "gift")

        @during("picking", on=CHILDREN, compensate="unpack", timeout=100, on_timeout=FAIL)
        def gather(self, children):
            self.context["lines"] = [[each.correlation_id, each.state, each.context["sku"]] for each in children]

        @during("packed", on="shipped")
        def ship(self, payload): ...

        @compensation
        def refund(self):
            call("refund", self)

        @compensation
        def unpack(self):
            call("unpack", self)

    return Order, Line


@pytest.fixture
def orders(drive, script, clock):
    driver = drive(*family(script))
    driver.lines = Driver(driver.app, "Line", clock)
    return driver


def undone(script):
    return [call for call in script.calls if not call.startswith("reserve")]


def test_the_children_step_runs_once_all_have_finished_and_gets_them_in_order(orders):
    orders.send("placed", lines=["x", "gift", "y"])
    orders.lines.send("picked", id="y")
    orders.lines.send("missing", id="gift")
    assert orders.state() == "picking"
    orders.lines.send("picked", id="x")
    lines = [["x", "picked", "x"], ["gift", "compensated", "gift"], ["y", "picked", "y"]]
    assert (orders.state(), orders.find().context, marked(orders)) == ("packed", {"lines": lines}, [])


def test_it_runs_also_if_there_are_none(orders):
    orders.send("placed", lines=[])
    assert (orders.state(), orders.find().context) == ("packed", {"lines": []})


def test_a_required_child_that_rolls_back_takes_its_parent_and_its_finished_siblings_with_it(orders, script):
    orders.send("placed", lines=["x", "y", "z"])
    orders.lines.send("picked", id="x")
    orders.lines.send("missing", id="y")
    order = orders.find()
    assert (order.state, order.reason) == ("compensated", "its child Line 'y' rolled back: out of stock")
    assert (sorted(undone(script)[:-1]), undone(script)[-1]) == ([f"restock {id}" for id in "xyz"], "refund a")
    assert (marked(orders), [(s.total, s.active) for s in orders.app.operator.overview().sagas]) == (
        [],
        [(3, 0), (1, 0)],
    )


def test_a_rollback_undoes_children_and_grandchildren_at_their_steps_place_and_waits_for_them(orders, script):
    orders.send("placed", lines=[{"id": "x", "parts": ["bolt"]}])
    for id in ("bolt", "x"):
        orders.lines.send("picked", id=id)
    assert orders.app.prune(older_than=0) == 0
    script.breaks("restock bolt")
    assert orders.find().cancel()
    orders.app.drain()
    assert (orders.state(), orders.lines.suspended()) == ("compensating", ["bolt"])
    assert orders.lines.find("bolt").skip("done by hand")
    orders.app.drain()
    assert (orders.state(), undone(script)) == ("cancelled", ["unpack a", "restock bolt", "restock x", "refund a"])
    assert (marked(orders), orders.app.prune(older_than=0)) == ([], 3)


def test_a_child_that_has_not_begun_when_its_parent_rolls_back_never_does(orders, script):
    assert orders.app.operator.pause("Line")
    orders.send("placed", lines=["x"])
    assert orders.find().compensate()
    orders.app.drain()
    assert orders.app.operator.unpause("Line")
    orders.app.drain()
    assert (orders.state(), orders.lines.state("x"), script.calls) == ("compensated", "compensated", ["refund a"])
    assert marked(orders) == []


@pytest.mark.parametrize("delay, state", [(99, "packed"), (101, "compensated")])
def test_children_that_finish_in_time_beat_the_deadline_however_late_the_parents_worker_is(orders, clock, delay, state):
    orders.send("placed", lines=["x"])
    clock.advance(delay)
    orders.lines.publish("picked", id="x")
    orders.app.worker(sagas=["Line"]).work(drain=True)
    orders.wait(500)
    assert orders.state() == state


@pytest.mark.parametrize("taken_by", ["a start", "a cancel"])
def test_an_id_that_is_taken_suspends_the_parent_and_its_rollback_leaves_that_instance_alone(orders, script, taken_by):
    orders.lines.send("line_added" if taken_by == "a start" else "picked", id="x")
    if taken_by == "a cancel":
        assert orders.lines.find("x").cancel()
        orders.app.drain()
    before = orders.lines.state("x")
    orders.send("placed", lines=["x", "y"])
    assert "Line 'x' exists already" in orders.find().error
    assert orders.find().cancel()
    orders.app.drain()
    assert (orders.state(), orders.lines.state("x"), undone(script)) == ("cancelled", before, ["restock y", "refund a"])


def test_a_parent_goes_on_without_a_child_whose_taken_id_is_skipped(orders):
    orders.lines.send("line_added", id="x")
    orders.send("placed", lines=["x"])
    assert orders.find().skip()
    orders.app.drain()
    assert orders.find().context == {"lines": []}


@pytest.mark.parametrize(
    "lines, advice", [(["x", "x"], "started Line 'x' already"), ([{}], "finds no id"), (range(10_001), "10,000")]
)
def test_a_mistake_fails_the_step_and_starts_no_child(orders, lines, advice):
    orders.send("placed", lines=list(lines))
    assert (advice in orders.find().error, list(orders.lines.instances)) == (True, [])


def test_a_child_that_fails_after_its_parent_has_finished_needs_attention(orders):
    orders.lines.send("line_added", id="x", parts=["bolt"])
    orders.lines.send("picked", id="x")
    orders.lines.send("missing", id="bolt")
    assert (orders.lines.state("x"), marked(orders)) == ("picked", [("child_rolled_back", "child")])


def test_workers_that_race_finish_or_undo_every_family(make_app, script):
    apps = [make_app(*family(script)) for _ in range(2)]
    with running(apps[0].worker(4)), running(apps[1].worker(4)):
        for order in range(20):
            lines = [f"{order}-{line}" for line in range(8)]
            apps[0].publish_many([("placed", {"id": order, "lines": lines}), ("shipped", {"id": order})])
            for line in lines:
                apps[1].publish("missing" if order % 2 and line.endswith("-5") else "picked", {"id": line})
        wait_until(lambda: not apps[0].instances().active())
    assert apps[0].instances("Order").in_state("shipped").count() == 10
    reserved = {call.split()[1] for call in script.calls if call.startswith("reserve")}
    owed = sorted(f"restock {line}" for line in reserved if int(line.split("-")[0]) % 2)
    assert sorted(call for call in script.calls if call.startswith("restock")) == owed


def test_a_grandchild_is_kept_for_an_open_parent_although_the_topmost_has_finished(drive, script, clock):
    _, line = family(script)

    class Brief(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("begun")
        def begin(self, payload):
            self.start_child(line, {"id": "kit", "parts": ["bolt"]})

    briefs = drive(Brief, line)
    briefs.send("begun")
    briefs.send("picked", id="bolt")
    clock.advance(400 * 86400)
    briefs.app.prune()
    briefs.send("missing", id="kit")
    assert undone(script) == ["restock bolt", "restock kit"]


def test_old_code_leaves_a_childs_report_to_the_code_that_knows_the_parents_state(drive, script):
    order, line = family(script)

    class Order(order):
        renamed = {"picking": "collecting"}

        @during("collecting", on=CHILDREN)
        def gather(self, children): ...

    old, new = drive(order, line), drive(Order, line)
    new.send("placed", lines=["x"])
    old.send("picked", id="x")
    new.app.drain()
    assert new.state() == "packed"


def test_a_child_is_gathered_as_it_ended_although_it_has_had_new_runs_since(make_app, clock):
    class Seat(Saga):
        correlate_by, finish_with = "id", "freed"

        @start_with("taken", again=True)
        def take(self, payload):
            self.context["price"] = Decimal(payload["price"])

        @during("held", on="left")
        def leave(self, payload): ...

    class Party(Saga):
        correlate_by, finish_with = "id", "billed"

        @start_with("arrived")
        def seat(self, payload):
            for seat in "xy":
                self.start_child(Seat, {"id": seat, "price": "1.50"})

        @during("dining", on=CHILDREN)
        def bill(self, children):
            self.context["seats"] = [[each.correlation_id, each.state, each.context["price"]] for each in children]

    app = make_app(Seat, Party, clock=clock)
    for number, event in enumerate(["arrived a", "left x", "taken x", "left x", "taken x", "left x"]):
        name, id = event.split()
        app.publish(name, {"id": id, "price": "9"}, event_id=number)
        app.drain()
    assert app.operator.find("x").run == 3
    assert app.operator.find("a").count_children().counts == {"active": 1, "finished": 1}
    clock.advance(400 * 86400)
    app.prune()
    app.publish("left", {"id": "y"}, event_id="last")
    app.drain()
    assert app.operator.find("a").context["seats"] == [[seat, "freed", Decimal("1.50")] for seat in "xy"]


def test_an_instance_that_had_the_id_is_not_taken_for_a_child_with_a_new_run(drive):
    class Seat(Saga):
        correlate_by, finish_with = "id", "freed"

        @start_with("taken", again=True)
        def take(self, payload): ...

    class Party(Saga):
        correlate_by, finish_with = "id", "left"

        @start_with("arrived")
        def seat(self, payload):
            self.start_child(Seat, {"id": "x"})

        @during("dining", on=CHILDREN)
        def bill(self, children): ...

    party = drive(Party, Seat)
    for run in (1, 2):
        party.send("taken", id="x", event_id=run)
    party.send("arrived")
    assert party.find().cancel()
    party.wait(1)
    assert (party.state(), marked(party)) == ("cancelled", [])


def test_children_whose_gathering_was_skipped_do_not_reach_the_next_one(make_app):
    gathered = []

    class Task(Saga):
        correlate_by, finish_with = "name", "done"

        @start_with("assigned")
        def work(self, payload): ...

    class Project(Saga):
        correlate_by, finish_with, retry_policy = "id", "done", NO_RETRY

        @start_with("begun")
        def begin(self, payload):
            self.start_child(Task, {"name": "pick"})

        @during("picking", on=CHILDREN)
        def picked(self, children):
            raise ValueError

        @on_entry("packing")
        def pack(self):
            self.start_child(Task, {"name": "ship"})

        @during("shipping", on=CHILDREN)
        def shipped(self, children):
            gathered.extend(child.correlation_id for child in children)

    app = make_app(Project, Task)
    app.publish("begun", {"id": "a"})
    app.drain()
    app.operator.find("a").skip(reason="counted by hand")
    app.drain()
    assert gathered == ["ship"]
