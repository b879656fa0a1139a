"""`app.wait` while the database is away."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sagaops import App
from tests.engine.test_waiting import EVENTS, Order, run


def test_a_wait_outlasts_a_restart_and_a_timeout_names_the_outage(own_server):
    with own_server.database() as url, closing(App(url, [Order])) as app, ThreadPoolExecutor() as threads:
        app.migrate()
        waiting = threads.submit(app.wait, Order, 1)
        own_server.stop()
        with pytest.raises(TimeoutError, match="The database"):
            app.wait(Order, 1, timeout=0.05)
        own_server.start()
        run(app, *EVENTS)
        assert waiting.result().state == "done"
