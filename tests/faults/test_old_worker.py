"""An event for the new release, while only the old release's worker runs."""

from sagaops import ANY, Saga, during, start_with
from tests.cli.driving import sagaops
from tests.support import running, wait_until


def parcel_saga(insures):
    class Parcel(Saga):
        correlate_by, finish_with = "id", "delivered"

        @start_with("sent")
        def send(self, payload): ...

        @during("under_way", on="received")
        def receive(self, payload): ...

        if insures:

            @during(ANY, on="insured")
            def insure(self, payload): ...

    return Parcel


def test_the_event_waits_for_free_and_status_says_what_the_code_lacks(make_app, database_url):
    old, new = make_app(parcel_saga(insures=False)), make_app(parcel_saga(insures=True))

    def insured():
        return new.operator.find(1).history()[-1]

    with running(old.worker()):
        new.publish_many([("sent", {"id": 1}), ("insured", {"id": 1})])
        wait_until(lambda: insured().passed_because)
        assert "lacks the event insured" in sagaops("status --db", database_url).out
        assert (insured().status, insured().attempts) == ("pending", 0)
        new.drain()
    assert (insured().status, insured().attempts) == ("processed", 1)
    assert "lacks" not in sagaops("status --db", database_url).out
