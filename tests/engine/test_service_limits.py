"""A service's limits among several workers, and what its waiting rows cost other work."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagaops import App, Service
from sagaops_engine.decisions.outcomes import Done, Raised
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.store import registry, services
from sagaops_engine.values.contexts import StoredContext
from tests.effort import Meter, analyze, clone
from tests.engine.admitting import Member, caller
from tests.engine.shop import listener
from tests.support import running, wait_until


def ids(jobs):
    return sorted(job.row.correlation_id for job in jobs)


def test_the_limit_is_shared_by_all_workers_and_sagas_and_the_oldest_go_first(make_app, clock):
    service = Service("stripe", concurrency=3)
    app = make_app(caller(service, "A"), caller(service, "B"), clock=clock)
    first, second = Member(app, service), Member(app, service)
    for saga, id in zip("ABBABA", "uvwxyz", strict=True):
        first.queue_up(app, [(saga, id)])
    held = first.admit(2)
    assert (ids(held), ids(second.admit()), first.admit()) == (["u", "v"], ["w"], [])
    first.finish(held[:1])
    assert ids(second.admit()) == ["x"]


def test_a_dead_workers_places_come_back_with_its_leases_but_its_calls_still_count_for_the_rate(make_app, clock):
    service = Service("stripe", concurrency=1, per_second=0.1)
    app = make_app(caller(service), clock=clock)
    dead, alive = Member(app, service), Member(app, service)
    alive.queue_up(app, [("Caller", id) for id in "ab"])
    assert ids(dead.admit()) == ["a"]
    with app.database.write() as connection:
        registry.deregister(dead.session.database, connection, dead.session.id)
    assert (alive.session.claim(10).jobs, alive.admit()) == ([], [])
    clock.advance(10)
    assert ids(alive.admit()) == ["a"]


def test_a_probe_costs_no_attempt_though_its_worker_was_taken_for_dead_before_it_committed(make_app, clock):
    app = make_app(caller(service := Service("stripe")), clock=clock)
    frozen, alive = Member(app, service), Member(app, service)
    alive.queue_up(app, [("Caller", id) for id in "abc"])

    def fail(member, jobs):
        member.session.commit([Result(job, Raised(ConnectionError(), retries=job.retries)) for job in jobs])

    fail(alive, alive.admit())
    assert alive.admit() == []
    clock.advance(1)
    probes = frozen.admit()
    with app.database.write() as connection:
        registry.deregister(frozen.session.database, connection, frozen.session.id)
    alive.admit(0)
    fail(frozen, probes)
    alive.admit(0)
    assert len(probes) == 1
    assert [row.attempts for row in app.operator.rows().where("is:awaiting_service")] == [0, 0, 0]


def test_a_review_keeps_a_report_that_is_committed_after_it_has_read_the_calls(postgres_url, clock):
    app = App(postgres_url, [caller(service := Service("stripe"))], clock=clock)
    app.migrate()
    member, database = Member(app, service), app.database
    member.queue_up(app, [("Caller", "a")])
    jobs = member.admit()
    with database.write() as reviewing, ThreadPoolExecutor(1) as thread:
        stored = services.send_for_service(database, reviewing, "stripe")()
        thread.submit(member.finish, jobs).result()
        services.write(database, reviewing, "stripe", stored.state, stored.calls)
    with database.autocommit() as connection:
        (call,) = services.send_for_service(database, connection, "stripe")().calls
    assert call.report.ending == "answered"
    app.close()


def test_a_service_with_no_concurrency_starts_with_64_calls_and_widens_as_they_succeed(make_app, clock):
    service = Service("stripe")
    app = make_app(caller(service), clock=clock)
    member = Member(app, service)
    member.queue_up(app, [("Caller", number) for number in range(200)])
    first = member.admit(1000)
    member.finish(first)
    assert (len(first), len(member.admit(1000))) == (64, 128)


@pytest.mark.parametrize("limits", [{"concurrency": 1}, {"per_second": 1}])
def test_one_of_many_workers_that_race_for_the_last_permit_gets_it(postgres_url, clock, limits):
    service = Service("stripe", **limits)
    app = App(postgres_url, [caller(service)], clock=clock)
    app.migrate()
    members, together = [Member(app, service) for _ in range(8)], threading.Barrier(8)
    members[0].queue_up(app, [("Caller", number) for number in range(30)])

    def race(member):
        together.wait(30)
        return [job for _ in range(3) for job in member.admit()]

    with ThreadPoolExecutor(8) as threads:
        for number in range(10):
            winners = [(member, jobs) for member, jobs in zip(members, threads.map(race, members), strict=True) if jobs]
            assert [len(jobs) for _, jobs in winners] == [1], f"in round {number}"
            winners[0][0].finish(winners[0][1])
            clock.advance(1)
    app.close()


def test_nothing_waits_for_a_transaction_that_holds_a_services_lock(postgres_url, clock):
    service, heard = Service("stripe", concurrency=2), []
    app = App(postgres_url, [caller(service), listener("other", heard)], clock=clock)
    app.migrate()
    member = Member(app, service)
    member.queue_up(app, [("Caller", id) for id in "ab"])
    held = member.admit(1)
    with app.database.write() as frozen:
        assert services.lock(app.database, frozen, "stripe")
        app.publish("other", {"id": "x"})
        member.finish(held + member.session.claim(10).jobs)
        assert member.admit() == []
        assert [app.operator.find(id).state for id in "ax"] == ["done", "done"]
    assert ids(member.admit()) == ["b"]
    app.close()


@pytest.mark.parametrize("is_async", [False, True])
def test_real_workers_fill_the_limit_and_never_pass_it(make_app, is_async):
    lock, counts, full = threading.Lock(), [0], threading.Barrier(3)

    def call(self):
        with lock:
            counts.append(counts[-1] + 1)
        full.wait(30)
        with lock:
            counts.append(counts[-1] - 1)

    async def call_async(self):
        await asyncio.to_thread(call, self)

    app = make_app(caller(Service("stripe", concurrency=3, per_second=200), call=call_async if is_async else call))
    app.publish_many([("Caller", {"id": number}) for number in range(12)])
    with running(app.worker(2)), running(app.worker(2)):
        wait_until(lambda: app.instances().where("state:done").count() == 12)
    assert (max(counts), len(counts)) == (3, 25)


def test_a_worker_that_admits_ahead_still_runs_the_oldest_first(make_app):
    calls = []

    def call(self):
        calls.append(int(self.correlation_id))
        time.sleep(0.003)  # Long enough for the next ones to queue up behind it.

    app = make_app(caller(service := Service("stripe"), call=call))
    Member(app, service).queue_up(app, [("Caller", number) for number in range(60)])
    app.worker(1).run(drain=True)
    assert calls == list(range(60))


def test_a_worker_admits_no_more_large_instances_than_its_memory_allows(make_app, clock):
    app = make_app(caller(service := Service("stripe")), clock=clock)
    member = Member(app, service)
    app.publish_many([("Caller", {"id": number}) for number in range(6)])
    large = StoredContext(json.dumps({"text": "x" * 3 * 2**20}), None)
    member.session.commit([Result(job, Done([], large)) for job in member.session.claim(6).jobs])
    assert len(member.admit()) == 3


def test_a_drain_waits_for_the_rate_but_not_for_a_paused_service(make_app):
    app = make_app(caller(Service("stripe", per_second=50)))
    app.operator.pause("stripe")
    app.publish_many([("Caller", {"id": number}) for number in range(10)])
    app.drain()
    assert {each.state for each in app.instances()} == {"calling"}
    app.operator.unpause("stripe")
    app.drain()
    assert {each.state for each in app.instances()} == {"done"}


def test_neither_claims_nor_admissions_read_more_as_more_rows_wait(make_app, clock):
    service = Service("stripe", concurrency=1)
    app = make_app(caller(service), listener("other", []), clock=clock)
    member = Member(app, service)
    member.queue_up(app, [("Caller", "model")])
    clone(app, "model", range(20))
    analyze(app)
    meter = Meter(app.database)

    def one_round(id):
        app.publish("other", {"id": id})
        member.session.seconds_until_due()
        member.admitter.look()
        jobs = member.session.claim(10).jobs + member.admit()
        assert len(jobs) == 2
        member.finish(jobs)

    one_round("a")
    few = meter.effort_of(lambda: one_round("b"))
    clone(app, "model-19", range(3000))
    assert meter.effort_of(lambda: one_round("c")) < few + 100
