"""`dispatch` of a command that uses a service."""

import pytest

from sagaops import Service, ServiceUnavailableError
from tests.engine import test_services
from tests.engine.test_services import on_both_databases, wires

gateway, open_harness = test_services.gateway, test_services.open_harness


@pytest.mark.parametrize("effect", ["local", "idempotent", "once"])
def test_dispatch_keeps_to_the_limits_and_leaves_nothing_behind_if_it_cannot(open_harness, gateway, effect, caplog):
    bank = open_harness(wires(gateway, Service("swift", per_second=1), effect))
    bank.dispatch("Wire", {"id": "a"})
    with pytest.raises(ServiceUnavailableError, match="swift can take no call now, so Bank::Wire did not run"):
        bank.dispatch("Wire", {"id": "b"}, idempotency_key="b")
    bank.advance(60)
    assert gateway.orders == ["a"]
    bank.dispatch("Wire", {"id": "b"}, idempotency_key="b")
    assert gateway.orders == ["a", "b"] and "no longer this worker's" not in caplog.text


@on_both_databases
def test_dispatch_fails_at_once_while_the_service_is_down_and_may_be_the_probe(open_harness, gateway):
    bank = open_harness(wires(gateway, Service("swift"), "idempotent"))
    gateway.go_down()
    for transfer in "abc":
        with pytest.raises(ConnectionError):
            bank.dispatch("Wire", {"id": transfer})
    with pytest.raises(ServiceUnavailableError, match="swift is down"):
        bank.dispatch("Wire", {"id": "d"})
    gateway.come_back()
    bank.advance(1)
    for transfer in "ef":
        bank.dispatch("Wire", {"id": transfer})
    assert gateway.orders == list("abcef")
