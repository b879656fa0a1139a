"""A worker bounds the bytes that it holds, and leaves its host's garbage collector as it was."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagaops import Saga, start_with
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.runtime import memory
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.values.contexts import StoredContext
from tests.engine.shop import listener

LARGE = "x" * 100_000


@pytest.fixture
def app(make_app, monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", 500_000)
    monkeypatch.setattr(memory, "_BATCH", 250_000)
    made = make_app(listener("large", [], "Large"), listener("small", [], "Small"))
    made.publish_many(("large", {"id": number, "text": LARGE}) for number in range(12))
    return made


def test_claims_stop_at_the_budget_for_large_instances_and_go_on_for_small_ones(app):
    session = WorkerSession(app.database, app.catalog, app.settings)
    claims = [session.claim(50).jobs for _ in range(3)]
    assert [len(jobs) for jobs in claims] == [3, 2, 0]
    app.publish("small", {"id": 1})
    assert [job.row.saga for job in session.claim(50).jobs] == ["Small"]
    session.commit([Result(job, Done([])) for job in claims[1]])
    assert len(session.claim(50).jobs) == 2


def test_a_worker_finishes_more_than_it_can_hold(app):
    app.drain()
    assert [each.finished for each in app.instances("Large")] == [True] * 12


def test_large_results_are_committed_a_few_at_a_time(app):
    results = [Result(None, Done([], StoredContext(LARGE, None))) for _ in range(7)]
    assert [len(batch) for batch in memory.in_batches(results)] == [3, 3, 1]


@pytest.mark.parametrize("has_main_thread", [True, False])
def test_a_drain_spaces_out_collections_only_while_it_has_the_main_thread(make_app, has_main_thread):
    class Probe(Saga):
        correlate_by = "id"
        finish_with = "done"

        @start_with("probed")
        def look(self, payload):
            self.context["threshold"] = gc.get_threshold()[0]

    app, before = make_app(Probe), gc.get_threshold()
    app.publish("probed", {"id": 1})
    if has_main_thread:
        app.drain()
    else:
        with ThreadPoolExecutor() as threads:
            threads.submit(app.drain).result()
    assert (app.wait(Probe, 1, timeout=5).context["threshold"] > before[0]) == has_main_thread
    assert gc.get_threshold() == before
