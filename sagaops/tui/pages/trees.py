"""JSON documents and causes, drawn as trees."""

import json
from functools import partial
from itertools import chain, islice
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import status_of
from sagaops.presenting.trees import branches
from sagaops.tui.pages.layout import VIEW_ALL, hanging
from sagaops.tui.places import the_row
from sagaops.tui.styled_text import MUTED, dotted, link, one_line, prose, short_name, sign, words
from sagaops_engine.operating import CauseTree, LedgerRow
from sagaops_engine.values.masking import MASK

Branch = tuple[str | int, Any]

_MOST_LINES, _MOST_CAUSES = 150, 200
_branches = partial(branches, corner="╰", deepest=10)


def document_tree(document: object) -> Group:
    if not _parts(document):
        return Group(_scalar(document))
    lines = list(islice(_branches(_parts(document), lambda branch: _parts(branch[1])), _MOST_LINES + 1))
    rest = [Text(f"… and more. {VIEW_ALL}", MUTED)]
    return Group(*(_line(*line) for line in lines[:_MOST_LINES]), *rest[: len(lines) > _MOST_LINES])


def _parts(value: object) -> list[Branch]:
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return list(islice(pairs, _MOST_LINES + 1))


def _line(guides: str, branch: Branch) -> RenderableType:
    key, value = branch
    name = words(guides, MUTED) + (words(f"[{key}]", MUTED) if isinstance(key, int) else words(key, "blue", 30))
    if _parts(value):
        return name
    scalar, name = _scalar(value), name + words(":", MUTED)
    return Text.assemble(name, " ", scalar) if len(scalar) < 24 else hanging(name, scalar)


def _scalar(value: object) -> Text:
    if value == MASK:
        return words(MASK, MUTED)
    if isinstance(value, str):
        return Text.assemble(('"', "green"), words(value, "green", 500), ('"', "green"))
    return words(json.dumps(value), "magenta" if value is not None else MUTED, 5000)


def cause_tree(tree: CauseTree, this: LedgerRow) -> RenderableType:
    nodes = chain([("", tree.root)], _branches(tree.root.effects, lambda node: node.effects))
    lines = [_cause(guides, node.row, this) for guides, node in islice(nodes, _MOST_CAUSES + 1)]
    is_cut = tree.truncated or len(lines) > _MOST_CAUSES
    return Group(*lines[:_MOST_CAUSES], *[Text("… and more. Filter by cause:ROW to go on.", MUTED)] * is_cut)


def _cause(guides: str, row: LedgerRow, this: LedgerRow) -> Text:
    status, asker = status_of(row), short_name(row.saga) if row.saga != row.name else None
    if asker and not row.event and row.correlation_id != this.correlation_id:  # A policy's ids are generated.
        asker = f"{asker} {shown_id(row.correlation_id)}"
    is_this = row.id == this.id
    name = Text.assemble(sign(status), " ", words(row.title, "bold" if is_this else ""))
    outcome = None if row.delivered else row.summary or status.replace("_", " ")
    notes = dotted(
        [Text("◀ this row", "bold blue") if is_this else None, asker, outcome and prose(outcome, MUTED, 200)]
    )
    return one_line(Text.assemble(words(guides, MUTED), link(name, the_row(row.id)), "  ", notes))
