"""Entry steps, joins, loops, aliases and children, in each format and under an overlay."""

import pytest

from sagaops import CHILDREN, FAIL, Alias, RetryPolicy, Saga, Service, during, on_entry, start_with, when_late
from sagaops.diagrams import counted_diagram, diagram_of, instance_diagram, render
from sagaops.diagrams.model import EdgeKind
from sagaops.testing import Harness


class Leg(Saga):
    correlate_by, finish_with = "id", "flown"

    @start_with("leg_added")
    def add(self, payload): ...


class Tour(Saga):
    correlate_by, finish_with, revisit = "id", "over", ("touring",)

    @start_with("planned", again=True)
    def plan(self, payload):
        self.alias("ticket", self.idempotency_key)

    @during("booking", on="bus", join=True)
    def bus(self, payload): ...

    @during("booking", on="inn", join=True)
    def inn(self, payload): ...

    @on_entry("paying", retry_policy=RetryPolicy(max_attempts=1, then=FAIL), uses=Service("cards", per_second=2))
    def pay(self):
        self.start_child(Leg, {"id": self.idempotency_key})
        self.schedule("stop", after=60)

    @during("flying", on=CHILDREN)
    def land(self, children): ...

    @during("touring", on="stop")
    def stop(self, payload):
        self.transition_to("touring")

    @during("touring", on="refunded", correlate_by=Alias("ticket", "ticket"))
    def refund(self, payload): ...

    @during("touring", on="home")
    def home(self, payload): ...

    @when_late("bus")
    def send_back(self, payload): ...


@pytest.fixture
def test():
    with Harness(Tour, Leg) as harness:
        yield harness


@pytest.mark.parametrize("format", ["text", "mermaid", "dot"])
def test_each_format_says_what_starts_a_step_and_what_the_step_sets_off(test, format):
    drawn = render(diagram_of(test.app.catalog.outlines, "Tour"), format).decode()
    said = ("on entry", "children finished", "waits for all 2", "starts Leg children", "schedules stop", "when late")
    said += ("uses cards",)
    more = ("binds ticket", "by alias ticket", "scheduled, enters it again", "also after an end", "a child rolls back")
    assert [each for each in (*said, *more) if each not in drawn] == []
    assert "<entry>" not in drawn


def test_a_step_that_rolls_back_when_its_tries_run_out_has_an_edge_for_that(test):
    diagram = diagram_of(test.app.catalog.outlines, "Tour")
    assert ("paying", "pay") in [(edge.source, edge.step) for edge in diagram.edges if edge.kind is EdgeKind.FAIL]


def test_the_system_links_a_saga_to_its_children_and_services(test):
    lines = [line.split()[1:] for line in render(diagram_of(test.app.catalog.outlines), "text").decode().splitlines()]
    assert ["parent", "of", "Leg"] in lines
    assert ["uses", "cards", "(service,", "2", "a", "second)"] in lines
    assert ["child", "of", "Tour"] in lines


def test_overlays_follow_the_declared_edges_and_a_path_is_that_of_the_newest_run(test):
    for number, event in enumerate(("planned", "inn", "bus")):
        test.publish(event, {"id": 1}, event_id=number)
    test.advance(60)
    for number, event in enumerate(("home", "planned"), 3):
        test.publish(event, {"id": 1}, event_id=number)
    operator = test.app.operator
    counted = {edge.step or edge.label: edge.count for edge in counted_diagram(operator, "Tour").edges if edge.count}
    assert counted == {"plan": 2, "bus": 1, "pay": 1, "land": 1, "stop": 1, "home": 1}
    assert [edge.step for edge in instance_diagram(operator, operator.find(1, Tour)).edges if edge.on_path] == ["plan"]
