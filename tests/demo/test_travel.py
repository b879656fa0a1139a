import pytest

from sagaops import check, demo
from sagaops.demo import travel
from sagaops.demo.travel import providers, trade
from tests.support import wait_until


@pytest.fixture
def agency(tmp_path):
    built = demo.build("travel", tmp_path, configuration_in_force=None, trips=60)
    yield built
    providers.cards.is_down = False
    built.app.close()


def test_it_has_trips_that_are_booked_held_up_by_a_child_and_half_joined(agency):
    operator = agency.app.operator
    assert operator.instances("Trip").in_state("booked").count() > 20
    assert [each.correlation_id for each in operator.instances().suspended()] == ["TRIP-42-2"]
    assert (operator.find("TRIP-42").state, operator.find("TRIP-43").state) == ("clearing_travellers", "booking")
    assert (check(travel.app), [row for row in operator.rows() if row.attention]) == ([], [])


def test_an_outage_begins_and_heals_with_no_operator(agency, monkeypatch):
    def is_down():
        return [each.is_down for each in agency.app.operator.overview().services] == [True]

    monkeypatch.setattr(trade, "OUTAGE", range(trade.CYCLE))
    charging = agency.app.instances("Trip").in_state("charging")
    with agency.live():
        wait_until(is_down)
        waiting = charging.page(1).items[0].correlation_id
        monkeypatch.setattr(trade, "OUTAGE", ())
        wait_until(lambda: not is_down() and agency.app.operator.find(waiting).state == "booked")
        assert agency.app.instances("Trip").suspended().count() == 0
