import json
import logging
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sagaops import App, ConfigurationError, Operator, SchemaError
from sagaops.integrations.json_log import JsonFormatter
from sagaops.integrations.prometheus import metrics_text, serving_metrics
from tests.integrations.sagas import break_on_bad, one_step

Job = one_step("Job", break_on_bad)


def samples(text):
    return {
        (sample.name.removeprefix("sagaops_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(port):
    return samples(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).raise_for_status().text)


def test_the_text_tells_what_the_ledger_holds(make_app, clock):
    app = make_app(Job, clock=clock)
    app.publish_many([("job", {"id": id}) for id in ("a", "b", "bad")] + [("unheard", {})])
    app.drain()
    app.publish("job", {"id": "waiting"})
    clock.advance(90)
    expected = {
        ("ledger_up",): 1,
        ("workers",): 0,
        ("unrouted",): 1,
        ("instances", "Job", "done"): 2,
        ("suspended", "Job"): 1,
        ("due", "Job"): 1,
        ("lag_seconds", "Job"): 90,
        ("paused", "Job"): 0,
    }
    assert samples(metrics_text(app.operator)).items() >= expected.items()
    app.operator.pause("Job")
    assert samples(metrics_text(app.operator))["paused", "Job"] == 1


def test_a_workers_server_counts_and_times_its_steps(sqlite_url):
    app = App(sqlite_url, [Job])
    app.publish_many([("job", {"id": id}) for id in ("a", "b", "bad")])
    worker = app.worker()
    with serving_metrics(app.operator, worker, 0) as port:
        worker.work(drain=True)
        found = scrape(port)
    assert (found["steps_total", "returned", "Job", "job"], found["steps_total", "raised", "Job", "job"]) == (2, 1)
    assert (found["step_duration_seconds_count", "Job", "job"], found["suspended", "Job"]) == (3, 1)
    assert found["step_duration_seconds_sum", "Job", "job"] > 0
    with pytest.raises(httpx.ConnectError):
        scrape(port)


def test_a_scrape_that_cannot_read_the_ledger_says_so_and_the_next_one_works(sqlite_url):
    app, operator = App(sqlite_url, [Job]), Operator(sqlite_url)
    with pytest.raises(SchemaError):
        metrics_text(operator)
    with serving_metrics(operator, app.worker(), 0) as port:
        assert scrape(port) == {("ledger_up",): 0}
        app.migrate()
        assert scrape(port).items() >= {("ledger_up",): 1, ("suspended", "Job"): 0}.items()


def test_the_server_listens_on_loopback_alone(sqlite_url, monkeypatch):
    bound, bind = [], socket.socket.bind
    monkeypatch.setattr(socket.socket, "bind", lambda self, address: (bound.append(address[0]), bind(self, address)))
    app = App(sqlite_url)
    with serving_metrics(app.operator, app.worker(), 0):
        assert bound == ["127.0.0.1"]


def test_a_port_that_cannot_be_had_is_explained(sqlite_url):
    app = App(sqlite_url)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port, cause in {taken.getsockname()[1]: "in use", 70_000: "65535"}.items():
            with pytest.raises(ConfigurationError, match=cause), serving_metrics(app.operator, app.worker(), port):
                pytest.fail("it is being served")


def test_the_json_log_has_one_line_for_each_record_whatever_its_text(sqlite_url, caplog):
    def broken_hook(attempt):
        raise RuntimeError("the tracker is down")

    caplog.set_level(logging.WARNING, "sagaops")
    app, id = App(sqlite_url, [Job], on_failure=broken_hook), 'bad "\x1b[2J\u2028\né'
    app.publish("job", {"id": id})
    app.drain()
    lines = [JsonFormatter().format(record) for record in caplog.records]
    failure, hook = map(json.loads, lines)
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert failure.items() >= {"level": "error", "saga": "Job", "correlation_id": id, "event": "job"}.items()
    assert failure["time"].endswith("+00:00")
    assert hook["traceback"].endswith("RuntimeError: the tracker is down")
