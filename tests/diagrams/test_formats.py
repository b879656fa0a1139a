import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sagaops import ConfigurationError, Domain, InputError, NotFoundError
from sagaops.diagrams import diagram_of, render, workflow_diagram
from sagaops.diagrams.mermaid import to_mermaid
from sagaops.diagrams.overlays import Trail
from sagaops_engine.definitions.catalog import Catalog
from tests.diagrams.examples import AWKWARD_NAMES, OrderSaga, banking, chain_saga, live_counts, outline
from tests.support import require

MERMAID = Path(__file__).parent / "mermaid"
OUTLINES = Catalog([OrderSaga], [banking()]).outlines
START = (None, "awaiting_payment", "order_placed")


def awkward_system():
    domains = [Domain(name) for name in AWKWARD_NAMES]
    for domain in domains:
        domain.command(domain.name, effect="local", emits=[domain.name])(lambda command: None)
    return Catalog([], domains).outlines


DIAGRAMS = {
    "order": diagram_of(OUTLINES, "OrderSaga"),
    "settlement": diagram_of(OUTLINES, "Settlement"),
    "system": diagram_of(OUTLINES),
    "counts": workflow_diagram(
        outline(OrderSaga), live_counts({"picking": 1200}, {"picking": 4}, {None: 1}, {START: 1200})
    ),
    "path": workflow_diagram(outline(OrderSaga), Trail('<a> "b"\x1b\n\uffff', "awaiting_payment", [START])),
    "awkward": workflow_diagram(outline(chain_saga(AWKWARD_NAMES))),
    "awkward system": diagram_of(awkward_system()),
}


@pytest.fixture(scope="module")
def parsed():
    require(shutil.which("node") and (MERMAID / "node_modules").exists(), f"Mermaid (npm install, in {MERMAID})")
    sources = json.dumps([to_mermaid(diagram) for diagram in DIAGRAMS.values()])
    output = subprocess.check_output(["node", MERMAID / "parse.mjs"], input=sources.encode())
    return dict(zip(DIAGRAMS, json.loads(output), strict=True))


def test_mermaid_finds_exactly_the_nodes_and_edges_of_each_diagram(parsed):
    for name, diagram in DIAGRAMS.items():
        labels = {key: node.label for key, node in diagram.nodes.items()}
        arrows = [edge for edge in diagram.edges if edge.source != edge.target]
        edges = [[labels[e.source], labels[e.target], [text for text, _ in e.captions]] for e in arrows]
        assert parsed[name]["edges"] == edges
        assert sorted(lines[0] for lines in parsed[name]["nodes"]) == sorted(labels.values())
    assert parsed["awkward system"]["groups"] == sorted(AWKWARD_NAMES)
    assert ["packing", "↺ parcel_packed · pack (repeats)"] in parsed["order"]["nodes"]
    assert ["picking", "1,200", "✗ 4 suspended"] in parsed["counts"]["nodes"]


def edges(name):
    diagram = DIAGRAMS[name]
    return {
        f"{diagram.nodes[e.source].label} > {diagram.nodes[e.target].label}: {' / '.join(t for t, _ in e.captions)}"
        for e in diagram.edges
    }


def test_a_saga_shows_its_chain_jumps_failures_timeouts_and_compensations():
    assert edges("order") == {
        "start > awaiting_payment: order_placed / charge / undo: refund",
        "awaiting_payment > fraud_screening: payment_settled / reserve_stock / undo: release_stock",
        "awaiting_payment > picking: payment_settled / reserve_stock / undo: release_stock",
        "awaiting_payment > compensating: payment_failed / decline (fails)",
        "awaiting_payment > expired: after 30 min",
        "fraud_screening > manual_review: screening_done / screen",
        "fraud_screening > computed target: screening_done / screen",
        "manual_review > picking: review_done / review",
        "manual_review > compensating: review_done / review (fails)",
        "manual_review > compensating: after 2 d",
        "picking > packing: items_picked / pick / undo: restock",
        "packing > packing: parcel_packed / pack (repeats)",
        "packing > awaiting_shipment: parcel_packed / pack",
        "awaiting_shipment > in_transit: shipment_dispatched / ship / undo: recall_parcel / publishes order_shipped",
        "in_transit > return_window: parcel_delivered / deliver",
        "return_window > completed: customer_confirmed / close",
        "return_window > completed: after 14 d",
        "any state > compensating: order_withdrawn / withdraw (fails)",
        "compensating > compensated: undo, newest first / then apologise",
    }


def test_a_process_manager_shows_its_legs_commands_and_undos():
    assert edges("settlement") == {
        "start > requested: TransferRequested / runs Account.Debit / undo: Account.Credit",
        "requested > compensating: first command refused",
        "requested > crediting: AccountDebited / runs Account.Credit",
        "crediting > settling: AccountCredited / runs Transfer.Settle",
        "crediting > reversed: REFUSED / (undoes first) / runs Transfer.Reverse",
        "any state > ended: TransferSettled",
        "compensating > compensated: undo, newest first",
    }


def test_the_system_joins_commands_events_policies_and_sagas():
    assert edges("system") >= {
        "FreezeOnSuspension > Account.Freeze: runs, for each row",
        "Account.Freeze > AccountFrozen: emits",
        "AccountFrozen > ReviewOnFreeze: (from Account.*)",
        "ReviewOnFreeze > Review.Open: runs",
        "Settlement > Account.Credit: undoes with",
        "order_placed > OrderSaga: starts on",
        "OrderSaga > order_shipped: publishes",
    }
    assert DIAGRAMS["system"].nodes["Compliance::Review.Open"].note == "domain not loaded"


@pytest.mark.parametrize("name", ["awkward", "awkward system", "path"])
def test_graphviz_draws_every_name_as_it_is(name):
    require(shutil.which("dot"), "Graphviz")
    svg = ElementTree.fromstring(render(DIAGRAMS[name], "svg"))
    texts = {text.text.replace("\xa0", " ") for text in svg.findall(".//{*}text")}
    assert texts >= ({'OrderSaga <a> "b"\\x1b\\n\\uffff', "◀ here"} if name == "path" else set(AWKWARD_NAMES))
    assert len(svg.findall(".//{*}g[@class='edge']")) == len(DIAGRAMS[name].arrows)


def test_png():
    require(shutil.which("dot"), "Graphviz")
    assert render(DIAGRAMS["settlement"], "png").startswith(b"\x89PNG")


def test_without_dot_a_picture_says_how_to_get_it_and_source_still_works(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match="apt install graphviz"):
        render(DIAGRAMS["order"], "svg")
    assert OrderSaga.to_dot().startswith("digraph {")
    assert OrderSaga.to_mermaid() == to_mermaid(DIAGRAMS["order"])


def test_wrong_names_are_explained():
    with pytest.raises(NotFoundError, match="Did you mean 'OrderSaga'"):
        diagram_of(OUTLINES, "Ordersaga")
    with pytest.raises(InputError, match="is a policy, which has no states"):
        diagram_of(OUTLINES, "ReviewOnFreeze")
    with pytest.raises(InputError, match="Did you mean 'svg'"):
        render(DIAGRAMS["order"], "svgz")
