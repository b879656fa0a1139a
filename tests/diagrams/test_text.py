import random

import pytest

from sagaops.diagrams import diagram_of, draw, workflow_diagram
from sagaops_engine.definitions.catalog import Catalog
from tests.diagrams.examples import AWKWARD_NAMES, OrderSaga, banking, chain_saga, live_counts, outline


def test_a_branch_is_drawn_beside_the_column():
    saga = chain_saga(["new", "checked"], {"new": "done"})
    counts = live_counts({"new": 1200}, {"new": 4}, moves={("new", "done", "new"): 7})
    assert draw(workflow_diagram(outline(saga), counts)).plain.splitlines() == [
        "    ╭─────────╮",
        "    │ start   │",
        "    ╰─┬───────╯",
        "      │   begun · begin ·· ↩ undo: undo",
        "    ╭─▼───────╮",
        "    │ new     │ 1,200  ✗ 4 suspended",
        "    ╰─┬───────╯",
        "╭─────┤   new · step0 → done ×7",
        "│     │   new · step0",
        "│   ╭─▼───────╮",
        "│   │ checked │",
        "│   ╰─┬───────╯",
        "│     │   checked · step1",
        "│   ╔═▼═══════╗",
        "╰──▶║ done    ║",
        "    ╚═════════╝",
    ]


@pytest.mark.parametrize("width", [78, 100])
def test_ten_states_fit_with_nothing_cut_and_every_branch_drawn(width):
    drawing = draw(workflow_diagram(outline(OrderSaga)), width)
    assert max(line.cell_len for line in drawing.lines) <= width
    assert "…" not in drawing.plain
    assert drawn_branches(drawing) == {("awaiting_payment", "picking"), ("awaiting_payment", "expired")}


def drawn_branches(drawing):
    """Follows each line that leaves the column, as a reader's eye would."""
    lines, branches = drawing.plain.splitlines(), set()
    for number, line in enumerate(lines):
        if "─┤" in line or "╌┤" in line or "─╯   " in line:
            source = [state for state, region in drawing.regions.items() if region.start < number][-1]
            column = min(line.find(sign) for sign in "╭├╰" if sign in line)
            top = next(n for n in range(number, -1, -1) if lines[n][column] == "╭")
            bottom = next(n for n in range(number, len(lines)) if lines[n][column] == "╰")
            assert all(lines[n][column] in "│╎├" for n in range(top + 1, bottom))
            (end,) = [n for n in range(top, bottom + 1) if lines[n][column] in "╭├╰" and "▶" in lines[n]]
            branches |= {(source, state) for state, region in drawing.regions.items() if end in region}
    return branches


@pytest.mark.parametrize("width", [40, 78, 200])
def test_fifty_states_with_tangled_jumps_lose_none(width):
    states, chance = [f"s{number:02}" for number in range(50)], random.Random(width)
    jumps = {state: chance.choice(states[:n] + states[n + 2 :]) for n, state in enumerate(states)}
    drawing = draw(workflow_diagram(outline(chain_saga(states, jumps))), width)
    assert max(line.cell_len for line in drawing.lines) <= width
    assert list(drawing.regions) == [None, *states, "done"]
    drawn = drawn_branches(drawing)
    assert drawn and drawn <= set(jumps.items())
    assert drawing.plain.count("─▶ s") == len(jumps) - len(drawn)


def test_names_stay_text_and_boxes_stay_square():
    drawing = draw(workflow_diagram(outline(chain_saga(AWKWARD_NAMES))))
    for name in AWKWARD_NAMES:
        top, middle, bottom = (drawing.lines[number] for number in drawing.regions[name])
        assert f"│ {name} " in middle.plain
        assert top.cell_len == middle.cell_len == bottom.cell_len


def test_a_long_name_is_cut_and_its_trouble_still_shows():
    name = "長" * 128
    drawing = draw(workflow_diagram(outline(chain_saga([name])), live_counts({name: 5}, {name: 5})), 78)
    assert max(line.cell_len for line in drawing.lines) <= 78
    assert "✗ 5 suspended" in drawing.lines[drawing.regions[name][-1]].plain


def test_the_system_lists_each_declaration_with_its_neighbours():
    drawing = draw(diagram_of(Catalog([OrderSaga], [banking()]).outlines), 78)
    assert list(drawing.regions) == ["OrderSaga", "Settlement"]
    assert "╰─▶ emits       AccountFrozen → ReviewOnFreeze\n" in drawing.plain
    assert "╰─▶ runs        Compliance::Review.Open (domain not loaded)\n" in drawing.plain
    assert draw(diagram_of({})).plain == "Nothing is declared.\n"
