"""How the command line, the metrics and the console show a service."""

import time
from contextlib import closing

import pytest

from sagaops import App, RetryAfter, Service, check
from tests.cli.driving import sagaops
from tests.engine.test_services import Gateway, checkout, wires
from tests.support import FakeClock
from tests.tui.driving import opened


@pytest.fixture
def gateway():
    return Gateway()


@pytest.fixture
def open_app(database_url, monkeypatch, gateway):
    """Its clock is some seconds behind the command line's."""
    monkeypatch.setenv("SAGAOPS_DB", database_url)
    stripe, swift = Service("stripe", concurrency=1), Service("swift", concurrency=1)
    clock = FakeClock(time.time() - 330)
    with closing(App(database_url, [checkout(gateway, stripe)], [wires(gateway, swift, "once")], clock=clock)) as app:
        app.migrate()
        yield app


@pytest.fixture
def outage(open_app, gateway):
    gateway.error = ConnectionError("refused for key tok-12345678")
    open_app.publish_many([("placed", {"id": id, "api_key": "tok-12345678"}) for id in "abcde"])
    open_app.drain()
    return open_app


def test_status_why_health_and_metrics_tell_of_an_outage(outage):
    error = "ConnectionError: refused for key ***masked***"
    (line,) = [line for line in sagaops("status").out.splitlines() if "stripe" in line]
    assert line.startswith("  ✗ stripe down for 5 min") and line.endswith(f", 5 waiting, next probe is due: {error}")
    stripe, swift = sagaops("status --json").json["services"]
    assert (stripe["condition"], stripe["waiting"], stripe["last_error"], swift["condition"]) == (
        "down",
        5,
        error,
        "up",
    )
    why = sagaops("why e").out
    assert "charge has been waiting for the service stripe since" in why and error in why
    assert "It goes on by itself once stripe is back" in why
    assert sagaops("list").out.count("waits for stripe") == 5
    assert [each["awaited_service"] for each in sagaops("list --json").json] == ["stripe"] * 5
    assert "waits for the service stripe" in sagaops("resume a", code=None).err
    assert sagaops("events --where is:awaiting_service --count").out == "5\n"
    assert "charge was queued, and waits for the service stripe" in sagaops("show e").out
    metrics = sagaops("metrics").out
    assert (
        'sagaops_service_up{service="stripe"} 0' in metrics and 'sagaops_service_waiting{service="stripe"} 5' in metrics
    )

    def problems(options=""):
        return [each["kind"] for each in sagaops(f"health --json {options}", code=None).json["problems"]]

    assert problems() == ["unattended"]  # Nothing probes it without a worker.
    assert problems("--max-unattended 1h --max-down 5m") == ["service_down"]
    assert "stripe down for" in sagaops("health --max-unattended 1h").out


async def test_the_consoles_overview_has_the_line(outage):
    async with opened(outage.operator, size=(120, 30)) as console:
        await console.sees("✗ stripe down for under 1 s, 5 waiting, next probe in 1 s: ConnectionError: refused")
        await console.sees("✓ swift up, 0 waiting")


def test_pause_and_unpause_take_a_service(open_app, gateway):
    assert "Did you mean 'stripe'?" in sagaops("pause strip", code=None).err
    assert "stripe is neither paused nor down" in sagaops("unpause stripe", code=None).err
    sagaops("pause stripe --wait --reason maintenance")
    open_app.publish("placed", {"id": "a"})
    open_app.drain()
    assert "! stripe paused for" in sagaops("status").out
    assert (gateway.orders, sagaops("why a").commands[0]) == ([], "sagaops unpause stripe")
    sagaops("unpause stripe")
    open_app.drain()
    assert gateway.orders == ["a"]
    assert [(each.action, each.target) for each in open_app.operator.audit().items] == [
        ("unpause", "stripe"),
        ("pause", "stripe"),
    ]


def test_health_fails_for_a_service_that_has_been_paused_for_long_while_work_waits(open_app):
    open_app.operator.pause("stripe")
    assert sagaops("health --max-paused 5m --json").json["healthy"]
    open_app.publish("placed", {"id": "a"})
    open_app.drain()
    assert sagaops("health --json").json["healthy"]
    (problem,) = sagaops("health --max-paused 5m --json", code=6).json["problems"]
    assert (problem["kind"], problem["command"]) == ("service_paused", "sagaops unpause stripe")
    open_app.settings.clock.advance(3600)
    assert [each.kind for each in open_app.operator.health()] == ["service_paused"]


def test_health_names_what_it_puts_up_with_and_still_exits_0(open_app):
    open_app.publish_many([("shipped", {"id": "a"}), ("misspelt", {})])
    open_app.drain()
    open_app.operator.pause("Checkout")
    assert [each["kind"] for each in sagaops("health --json").json["tolerated"]] == ["stalled", "unrouted", "paused"]
    out = sagaops("health").out
    assert out.startswith("✓ Healthy: nothing is past its threshold.")
    assert "! Checkout has 1 instance stalled." in out and "1 unrouted" in out
    report = sagaops("health --json --max-stalled 0", code=6).json
    assert ([each["kind"] for each in report["problems"]], len(report["tolerated"])) == (["stalled"], 2)


def test_a_service_that_only_once_commands_wait_for_asks_for_an_operator(open_app, gateway):
    assert [each.key for each in check(open_app) if "service" in each.key] == ["unprobed-service:swift"]
    gateway.go_down()
    open_app.publish_many([("requested", {"id": id}) for id in "abcd"])
    open_app.drain()
    (problem,) = [each for each in open_app.operator.health() if each.kind == "service_down"]
    assert problem.command == "sagaops unpause swift"
    assert "1 waiting, all once commands, so it gets no probe" in problem.message


def test_a_resumed_row_that_waits_for_its_service_has_not_failed_again(open_app, gateway):
    gateway.error = KeyError("sku")
    open_app.publish("placed", {"id": "a"})
    open_app.drain()
    open_app.operator.pause("stripe")
    result = open_app.operator.find("a").resume()
    open_app.drain()
    assert [each.outcome for each in open_app.operator.outcomes(result.operation_id)] == ["pending"]


def test_why_tells_of_a_retry_after_with_no_service(make_app, clock, gateway):
    app, gateway.error = make_app(checkout(gateway, None), clock=clock), RetryAfter(90)
    app.publish("placed", {"id": "a"})
    app.drain()
    headline = app.operator.find("a").why().headline
    assert "charge raised RetryAfter. It runs again at" in headline and "(in 1 min 30 s)" in headline
    assert app.operator.find("a").resume()
    app.drain()
    assert gateway.orders == ["a", "a"]
