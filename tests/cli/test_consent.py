"""Commands that could do great harm by a slip say what they would do, and ask."""

import os
import time

from sagaops import App
from tests.cli import shop
from tests.cli.driving import Terminal, drain, ids, sagaops, send


def test_unpause_counts_the_deadlines_that_have_passed_and_asks(ledger):
    an_hour_ago = App(os.environ["SAGAOPS_DB"], shop.app.sagas, clock=lambda: time.time() - 3600)
    an_hour_ago.publish_many(("placed", {"id": key}) for key in "ab")
    an_hour_ago.drain()
    an_hour_ago.operator.pause("OrderSaga")
    an_hour_ago.close()
    assert "2 instances will time out" in sagaops("unpause OrderSaga --dry-run").err
    assert "--yes" in sagaops("unpause OrderSaga", code=2).err
    drain()
    assert ids("list --state compensated") == []
    sagaops("unpause OrderSaga --yes")
    drain()
    assert ids("list --state compensated") == ["a", "b"]


def test_pruning_below_the_retention_is_previewed_asked_for_and_recorded(ledger):
    send(["a", "b"], "placed", "paid", "packed", "shipped")
    assert "would prune 2 instances" in sagaops("prune --older-than 0s", code=2).err
    assert (ids("list"), sagaops("audit --json").json[0]["action"]) == (["a", "b"], "publish")
    with Terminal("prune --older-than 0s --reason 'disk full'") as terminal:
        terminal.wait_for("type 2:")
        terminal.type("2\n")
        assert terminal.finish() == 0
    sagaops("prune --older-than 0s --yes")
    assert ids("list") == []
    assert [(each["action"], each["reason"]) for each in sagaops("audit --json").json] == [
        ("prune", None),
        ("prune", "disk full"),
    ]


def test_pruning_above_the_retention_does_not_ask(ledger):
    assert "Pruned 0 instances" in sagaops("prune --older-than 100d").out


def test_a_misspelt_path_is_named_whether_it_matches_everything_or_nothing(ledger):
    send(["a", "b"], "placed")
    for term in ("-context.custmer_id:7", "context.custmer_id:7"):
        ran = sagaops(f"cancel --where={term} --dry-run")
        assert "has the path context.custmer_id" in " ".join((ran.out + ran.err).split())
