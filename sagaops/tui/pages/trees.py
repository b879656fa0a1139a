"""JSON documents and causes, drawn as trees."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.tui.pages.layout import VIEW_ALL, hanging
from sagaops.tui.styled_text import MUTED, words
from sagaops_engine.values.masking import MASK

Node = TypeVar("Node")
Branch = tuple[str | int, Any]

_MOST_LINES, _DEEPEST = 150, 10


def branches(nodes: Sequence[Node], children: Callable[[Node], Sequence[Node]]) -> Iterator[tuple[Text, Node]]:
    """Each node in reading order, after the guide lines that lead to it."""
    waiting = [(node, "", number == 0) for number, node in enumerate(reversed(nodes))]
    while waiting:
        node, above, is_last = waiting.pop()
        guides = above + ("╰ " if is_last else "├ ")
        yield words(guides if len(guides) <= 2 * _DEEPEST else "…" + guides[1 - 2 * _DEEPEST :], MUTED), node
        below = above + ("  " if is_last else "│ ")
        waiting += [(child, below, number == 0) for number, child in enumerate(reversed(children(node)))]


def document_tree(document: object) -> Group:
    if not _parts(document):
        return Group(_scalar(document))
    lines = list(islice(branches(_parts(document), lambda branch: _parts(branch[1])), _MOST_LINES + 1))
    rest = [Text(f"… and more. {VIEW_ALL}", MUTED)]
    return Group(*(_line(*line) for line in lines[:_MOST_LINES]), *rest[: len(lines) > _MOST_LINES])


def _parts(value: object) -> list[Branch]:
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return list(islice(pairs, _MOST_LINES + 1))


def _line(guides: Text, branch: Branch) -> RenderableType:
    key, value = branch
    name = words(f"[{key}]", MUTED) if isinstance(key, int) else words(key, "blue", 30)
    if _parts(value):
        return Text.assemble(guides, name)
    scalar, name = _scalar(value), name + words(":", MUTED)
    return Text.assemble(guides, name, " ", scalar) if len(scalar) < 24 else hanging(guides + name, scalar)


def _scalar(value: object) -> Text:
    if value == MASK:
        return words(MASK, MUTED)
    if isinstance(value, str):
        return Text.assemble(('"', "green"), words(value, "green", 500), ('"', "green"))
    return words(json.dumps(value), "magenta" if value is not None else MUTED, 5000)
