"""A worker that starts while its database is away."""

from sagaops import App
from sagaops.integrations.asgi import running_worker
from tests.engine.shop import listener
from tests.support import running, wait_until


async def test_a_worker_that_starts_during_an_outage_says_so_and_waits_or_stops(own_server, caplog):
    def make_app():
        return App(own_server.url(), [listener("go", heard)])

    heard = []
    earlier = make_app()
    earlier.migrate()
    earlier.publish("go", {"id": 1})
    earlier.close()
    own_server.stop()
    with running(make_app().worker()):
        wait_until(lambda: "Waiting for the database" in caplog.text)
    async with running_worker(make_app()):
        pass
    caplog.clear()
    with running(make_app().worker()):
        wait_until(lambda: "Waiting for the database" in caplog.text)
        own_server.start()
        wait_until(lambda: heard)
