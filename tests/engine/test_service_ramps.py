"""How many calls a service gets at once while its backlog returns."""

from itertools import count, islice

import pytest

from sagaops import Domain, Service
from sagaops_engine.decisions.services.ramp import Ramp, new_ramp
from sagaops_engine.decisions.services.state import CallEnding, CallReport, ServiceCall, ServiceState, review
from sagaops_engine.values.times import MINUTE, SECOND
from tests.engine.admitting import Member, caller


class Traffic:
    """Orders for a service whose calls take a second each."""

    def __init__(self, make_app, clock, service):
        billing = Domain("Billing")

        @billing.command("Charge", effect="idempotent", uses=service)
        def charge(run):
            pass

        self.app, self._clock, self._numbers = make_app(caller(service), domains=[billing], clock=clock), clock, count()
        self.worker = Member(self.app, service)

    def place(self, orders):
        self.worker.queue_up(self.app, [("Caller", number) for number in islice(self._numbers, orders)])

    def hold_up(self, orders):
        self.app.operator.pause("stripe")
        self.place(orders)
        self.app.operator.unpause("stripe")

    def calls_at_once(self, seconds, arriving=0):
        sizes = []
        for _ in range(seconds):
            self.place(arriving)
            sizes.append(len(jobs := self.worker.admit()))
            self._clock.advance(1)
            self.worker.finish(jobs)
        return sizes


@pytest.fixture
def open_traffic(make_app, clock):
    return lambda **limits: Traffic(make_app, clock, Service("stripe", **limits))


def test_a_service_of_unknown_strength_gets_eight_calls_at_once_for_as_long_as_that_will_do(open_traffic):
    traffic = open_traffic()
    traffic.hold_up(250)
    assert traffic.calls_at_once(25, arriving=1) == [1, 2, 4, *[8] * 22]
    assert traffic.app.operator.overview().services[0].condition == "recovering"


def test_it_gets_half_of_the_most_that_it_has_answered_at_once(open_traffic):
    traffic = open_traffic()
    traffic.place(40)
    assert traffic.calls_at_once(2) == [40, 0]
    traffic.hold_up(100)
    assert traffic.calls_at_once(7) == [1, 2, 4, 8, 16, 20, 20]


def test_it_gets_more_only_until_the_backlog_shrinks(open_traffic):
    traffic = open_traffic()
    traffic.hold_up(150)
    assert traffic.calls_at_once(45, arriving=11)[5::10] == [8, 10, 12, 12]


def test_a_declared_concurrency_is_trusted(open_traffic):
    traffic = open_traffic(concurrency=30)
    traffic.hold_up(100)
    assert traffic.calls_at_once(6) == [1, 2, 4, 8, 16, 30]


def test_the_ceiling_goes_with_the_backlog(open_traffic):
    traffic = open_traffic()
    traffic.hold_up(100)
    traffic.calls_at_once(22, arriving=1)
    traffic.place(50)
    assert traffic.calls_at_once(1) == [50]


def test_a_caller_of_dispatch_does_not_wait_under_the_ceiling(open_traffic):
    traffic = open_traffic()
    traffic.hold_up(100)
    traffic.calls_at_once(5)
    assert (len(traffic.worker.admit()), traffic.worker.admit()) == (8, [])
    assert not traffic.app.dispatch("Billing::Charge", {}).duplicate


@pytest.mark.parametrize(
    ("outage", "wait_until", "most_calls", "ceiling"),
    [(0, 0, 8, 10), (60 * MINUTE, 0, 8, 8), (0, SECOND, 8, 8), (0, 0, 7, 8)],
    ids=["too slow", "a long outage has longer", "it asked for a pause", "the workers are the limit"],
)
def test_the_ceiling_rises_only_if_it_is_why_the_return_is_late(outage, wait_until, most_calls, ceiling):
    ramp = new_ramp(0, outage, 0, has_collapsed=False)
    ramp.most_calls = most_calls
    ramp.note_backlog(10_000, 0, 0)
    ramp.note_backlog(9_900, 10 * SECOND, wait_until)
    assert ramp.ceiling == ceiling


def test_after_a_collapse_the_ceiling_may_be_lower_than_at_first():
    assert [new_ramp(0, 0, 6, has_collapsed=each).ceiling for each in (False, True)] == [8, 4]


def test_the_slower_return_after_a_collapse_speeds_up_again_once_its_hold_is_over():
    state = ServiceState(up_since=0, ramp=Ramp(0, 0), safe_level=2, hold=MINUTE)
    levels = []
    for now in range(SECOND, 70 * SECOND, SECOND):
        review(state, [ServiceCall(1, 1, 1, now, report=CallReport(CallEnding.ANSWERED, now))], True, now)
        levels.append(state.ramp and state.ramp.level)
    assert (levels, state.hold) == ([1, *[2] * 58, *range(3, 10), None, None, None], 0)
