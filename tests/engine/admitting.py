"""Sagas that call a service, and a worker that admits their calls when a test says so."""

from sagaops import Saga, on_entry, start_with
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.runtime.admission import Admitter
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.runtime.session import WorkerSession


def caller(service, name="Caller", call=None):
    call = call or (lambda self: None)
    members = {"open": start_with(name)(lambda self, payload: None), "call": on_entry("calling", uses=service)(call)}
    return type(name, (Saga,), {"correlate_by": "id", "finish_with": "done", **members})


class Member:
    """A worker that a test drives by hand."""

    def __init__(self, app, service):
        self.session, self._service = WorkerSession(app.database, app.catalog, app.settings), service
        self.admitter = Admitter(self.session)
        self.admitter.look()

    def admit(self, limit=100):
        return self.admitter.admit(self._service, limit).jobs

    def finish(self, jobs):
        return self.session.commit([Result(job, Done([])) for job in jobs])

    def queue_up(self, app, events):
        app.publish_many([(name, {"id": id}) for name, id in events])
        while jobs := self.session.claim(100).jobs:
            assert self.finish(jobs) == []
