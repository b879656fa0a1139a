"""How often each operation waits for PostgreSQL, as a proxy counts it."""

import pytest
from sqlalchemy import text

from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store.dialects import postgres_sessions
from tests.delaying import delaying
from tests.engine.shop import domain_of


@pytest.fixture
def proxy(postgres, monkeypatch):
    # On a slow machine, the tests of an idle connection and of the ledger's format would add to the counts.
    monkeypatch.setattr(postgres_sessions, "_TRUSTED_SECONDS", 600)
    monkeypatch.setattr("sagaops_engine.store.database._FORMAT_CHECK_SECONDS", 600)
    monkeypatch.setattr("sagaops_engine.runtime.leases.beat_seconds", lambda _: 600)
    with delaying(postgres.port) as proxy:
        yield proxy


@pytest.fixture
def database_url(proxy, postgres_url):
    return proxy.url_for(postgres_url)


@pytest.mark.parametrize("size", [1, 50])
def test_a_publish_takes_one_round_trip_a_claim_four_and_a_commit_two(shop, proxy, size):
    app = shop.app
    session, jobs = WorkerSession(app.database, app.catalog, app.settings), []
    shop.publish("told")
    session.claim(1)
    publish = proxy.round_trips_of(lambda: app.publish_many(("placed", {"id": each}) for each in range(size)))
    look = proxy.round_trips_of(session.seconds_until_due)
    claim = proxy.round_trips_of(lambda: jobs.extend(session.claim(size).jobs))
    results = [JobExecutor(session).execute(job, print) for job in jobs]
    commit = proxy.round_trips_of(lambda: session.commit(results))
    assert (publish, look, claim, commit) == (1, 1, 4, 2)
    assert shop.instances.in_state("awaiting_payment").count() == size


@pytest.mark.parametrize(("events", "round_trips"), [([], 6), (["Debited"], 7)])
def test_the_dispatch_of_a_local_command_of_one_statement(make_app, script, proxy, events, round_trips):
    script.on("Debit", lambda command, _: command.connection.execute(text("SELECT 1")))
    app = make_app(domains=[domain_of(script, {"Debit": events})])
    app.dispatch("Debit")
    assert proxy.round_trips_of(lambda: app.dispatch("Debit")) == round_trips
    assert (script.calls, app.operator.overview().workers) == (["Debit"] * 2, [])
