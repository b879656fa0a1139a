"""A gateway that stays down for hours, on a fake clock."""

from itertools import pairwise

import pytest

from sagaops import RetryPolicy, Saga, start_with
from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.inline import InlineRunner
from sagaops_engine.runtime.session import WorkerSession

FAILURES, CAP = 1100, 30


@pytest.mark.parametrize("database_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True)
def test_unbounded_retries_stay_within_their_cap_past_the_point_where_doubling_overflows(make_app, clock):
    tried_at = []

    class Order(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("placed", retry_policy=RetryPolicy(max_attempts=None, base=1, cap=CAP))
        def charge(self, payload):
            tried_at.append(clock())
            if len(tried_at) <= FAILURES:
                raise ConnectionError("the gateway is down")

    app = make_app(Order, clock=clock)
    app.publish("placed", {"id": "a"})
    session = WorkerSession(app.database, app.catalog, app.settings)
    while (seconds := session.seconds_until_due()) is not None:
        clock.advance(seconds + 0.001)
        InlineRunner(JobExecutor(session)).run_all(session.claim(1).jobs)
    delays = [later - earlier for earlier, later in pairwise(tried_at)]
    assert (len(delays), app.instances().in_state("done").count()) == (FAILURES, 1)
    assert min(delays[10:]) >= CAP / 2
    assert max(delays) <= CAP + 0.002
