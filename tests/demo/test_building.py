import sqlite3
import subprocess
import sys
import time
import tomllib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from sagaops import App, ConfigurationError, NotFoundError, Operator, check, demo
from sagaops.demo import shop
from tests.support import wait_until


@pytest.fixture(autouse=True)
def no_overrides(monkeypatch):
    for name in ("SAGAOPS_DB", "SAGAOPS_APP", "SAGAOPS_PROFILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def built_shop(tmp_path_factory):
    return demo.build("shop", tmp_path_factory.mktemp("a shop"), configuration_in_force=None, orders=150)


@pytest.fixture
def shop_copy(built_shop, tmp_path):
    file = tmp_path / built_shop.database.name
    with closing(sqlite3.connect(built_shop.database)) as ledger, closing(sqlite3.connect(file)) as copy:
        ledger.backup(copy)
    (tmp_path / "sagaops.toml").write_text(built_shop.configuration.read_text())
    return file


@pytest.fixture
def no_history(monkeypatch):
    """For tests of the files alone."""
    monkeypatch.setattr("sagaops.demo.banking.trade.MINUTES", 1)


def build_bank(folder, in_force=None):
    return demo.build("banking", folder, configuration_in_force=in_force, transfers=0)


def test_the_shop_has_some_of_everything(built_shop):
    operator = built_shop.app.operator
    found = {(each.state, each.condition) for each in operator.instances("OrderSaga")}
    assert found >= {
        ("completed", "finished"),
        ("compensated", "finished"),
        ("awaiting_shipment", "waiting"),
        ("in_review", "stalled"),
        (None, "stalled"),
        ("awaiting_payment", "suspended"),
        ("compensating", "suspended"),
    }
    assert {group.error_type for group in operator.failures()} >= {"GatewayUnavailable", "KeyError", "ChargeDisputed"}
    assert {row.reason for row in operator.rows().where("status:discarded")} >= {"late", "conflict", "unrouted"}
    assert {entry.action for entry in operator.audit().items} >= {"resume", "pause", "unpause", "ack"}
    assert check(shop.app) == []


def test_the_shops_card_tokens_are_masked_for_operators(built_shop):
    def token(operator):
        return operator.find("ORDER-42").history()[-1].payload["card_token"]

    with Operator(built_shop.database, mask=True) as masking:
        assert token(built_shop.app.operator).startswith("tok_")
        assert "tok_" not in token(masking)


def test_order_42_is_moved_on_from_the_command_line(shop_copy):
    def sagaops(*arguments):
        program = Path(sys.executable).with_name("sagaops")
        return subprocess.run([program, *arguments], cwd=shop_copy.parent, check=True, capture_output=True, text=True)

    assert "ORDER-42" in sagaops("list", "--suspended").stdout
    sagaops("resume", "ORDER-42")
    sagaops("worker", "--drain")
    with Operator(shop_copy) as operator:
        assert (operator.find("ORDER-42").state, operator.find("PARCEL-42").state) == (
            "awaiting_shipment",
            "awaiting_pickup",
        )


def test_days_later_the_suspended_orders_can_still_be_resumed_and_others_still_wait(shop_copy):
    app = App(shop_copy, shop.app.sagas, clock=lambda: time.time() + 7 * 86400)
    app.drain()
    assert app.instances().in_state("awaiting_shipment").count() > 0
    assert app.operator.find("ORDER-42").resume()
    app.drain()
    assert app.operator.find("ORDER-42").state == "awaiting_shipment"


def test_a_live_shop_takes_new_orders(built_shop, shop_copy):
    built = replace(built_shop, app=App(shop_copy, shop.app.sagas))
    orders = built.app.instances("OrderSaga")
    before = orders.count()
    with built.live():
        orders.find_by_correlation("ORDER-42").resume()
        wait_until(
            lambda: orders.count() > before and orders.find_by_correlation("ORDER-42").state != "awaiting_payment"
        )
    assert built.app.operator.overview().workers == []


def test_the_bank_has_a_doubt_a_defect_and_a_reversal(tmp_path):
    operator = build_bank(tmp_path).app.operator
    assert [row.name for row in operator.rows().where("status:in_doubt")] == ["Banking::Card.Order"]
    assert operator.rows().where("attention:defect")
    assert operator.find("TRF-42").state == "reversed"


def test_a_demo_replaces_its_own_database_and_any_demos_configuration(tmp_path, no_history):
    (tmp_path / "sagaops.toml").write_text(demo._toml("shop"))
    first = build_bank(tmp_path, tmp_path / "sagaops.toml")
    first.app.publish("left_over", {})
    first.app.close()
    bank = build_bank(tmp_path, first.configuration)
    assert "left_over" not in {row.name for row in bank.app.operator.rows()}
    settings = tomllib.loads(bank.configuration.read_text())
    assert settings == {"db": bank.database.name, "app": "sagaops.demo.banking:app"}
    assert bank.suggestions[0][0] == "sagaops status"


@pytest.mark.parametrize("place", ["sagaops.toml", "../sagaops.toml", "pyproject.toml"])
def test_another_configuration_is_left_alone(tmp_path, no_history, place):
    (folder := tmp_path / "inner").mkdir()
    (folder / place).write_text('db = "production.db"\n')
    bank = build_bank(folder, folder / place)
    assert [file.read_text() for file in tmp_path.rglob("*.toml")] == ['db = "production.db"\n']
    assert bank.suggestions[0][0] == "sagaops --db sagaops-banking.db --app sagaops.demo.banking:app status"


def test_a_database_in_the_environment_is_neither_used_nor_suggested(tmp_path, no_history, monkeypatch):
    monkeypatch.setenv("SAGAOPS_DB", str(tmp_path / "production.db"))
    assert all("--db sagaops-banking.db" in command for command, _ in build_bank(tmp_path).suggestions)
    assert not (tmp_path / "production.db").exists()


def test_a_ledger_that_only_has_the_demos_name_is_left_alone(tmp_path):
    with closing(App(tmp_path / "sagaops-banking.db")) as app:
        app.publish("mine", {})
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ConfigurationError, match="not made by a demo"):
        build_bank(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_wrong_name_or_folder_is_explained(tmp_path):
    with pytest.raises(NotFoundError, match="shop, banking, travel"):
        demo.build("bank", tmp_path, configuration_in_force=None)
    with pytest.raises(ConfigurationError, match="cannot write"):
        build_bank(tmp_path / "missing")
