"""An instance that a worker takes from step to step is out of the indexes, and operators see it all the same."""

import psycopg
import pytest

from sagaops import Saga, during, on_entry, start_with
from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.session import WorkerSession
from tests.support import wait_until


class Checkout(Saga):
    correlate_by, finish_with = "id", "shipped"

    @start_with("placed")
    def place(self, payload): ...

    @on_entry("reserving")
    def reserve(self): ...

    @on_entry("charging")
    def charge(self): ...

    @during("packed", on="collected")
    def ship(self, payload): ...


@pytest.fixture
def app(make_app, clock):
    return make_app(Checkout, clock=clock)


def start(app, key, steps):
    """Leaves the instance leased, after that many steps."""
    app.publish("placed", {"id": key})
    session = WorkerSession(app.database, app.catalog, app.settings)
    jobs = session.claim(1).jobs
    for _ in range(steps):
        jobs = session.commit([JobExecutor(session).execute(job, print) for job in jobs])


@pytest.fixture
def checkouts(app, clock):
    """Only those that are `packed` have come to rest."""
    for key, steps in {"packed1": 3, "charging": 2, "packed2": 3, "reserving": 1, "unstarted": 0}.items():
        clock.advance(1)
        start(app, key, steps)
    return app.instances(Checkout)


def names(instances):
    return [each.correlation_id for each in instances]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("state:charging", ["charging"]),
        ("state:packed,reserving", ["reserving", "packed2", "packed1"]),
        ("is:unstarted", ["unstarted"]),
        ("is:active", ["unstarted", "reserving", "packed2", "charging", "packed1"]),
        ("is:finished", []),
    ],
)
def test_filters_find_them(checkouts, terms, expected):
    assert (names(checkouts.where(terms)), checkouts.where(terms).count()) == (expected, len(expected))


@pytest.mark.parametrize("most_to_sort", [1, 100])
def test_they_have_their_place_among_the_idle(checkouts, most_to_sort, monkeypatch):
    monkeypatch.setattr("sagaops_engine.store.operating.searching._MOST_TO_SORT", most_to_sort)
    listed = checkouts.sorted_by("idle")
    everything = list(listed)
    assert names(everything) == ["packed1", "charging", "packed2", "reserving", "unstarted"]
    assert names(listed.page(2, older_than=listed.cursor_of(everything[1])).items) == ["packed2", "reserving"]
    assert names(listed.page(2, newer_than=listed.cursor_of(everything[3])).items) == ["charging", "packed2"]


@pytest.mark.usefixtures("checkouts")
def test_the_overview_counts_one_whose_start_is_running(app):
    (saga,) = app.operator.overview().sagas
    assert saga.unstarted == 1


@pytest.mark.usefixtures("checkouts")
def test_a_deploy_that_drops_its_state_strands_it(make_app, clock):
    class Checkout(Saga):
        correlate_by, finish_with = "id", "shipped"

        @start_with("placed")
        def place(self, payload): ...

        @on_entry("reserving")
        def reserve(self): ...

        @during("packed", on="collected")
        def ship(self, payload): ...

    deployed = make_app(Checkout, clock=clock)
    deployed.worker().work(drain=True, wait_for_others=False)
    assert names(deployed.instances(Checkout).where("is:stranded")) == ["charging"]


class TestOnPostgres:
    @pytest.fixture
    def database_url(self, postgres_url):
        return postgres_url

    def test_only_the_step_that_brings_it_to_rest_adds_index_entries(self, app, postgres_url):
        start(app, "packed", 3)
        app.close()  # A session reports its counts as it ends.
        counts = "SELECT n_tup_hot_upd FROM pg_stat_user_tables WHERE relname = 'sagaops_instances' AND n_tup_upd = 3"
        with psycopg.connect(postgres_url, autocommit=True) as admin:
            assert wait_until(lambda: admin.execute(counts).fetchone()) == (2,)
